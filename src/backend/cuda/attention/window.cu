#include "backend/cuda/attention/window.h"

#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kThreads = 288;  // whole entries of every shape

// A block takes a few slots of one key head, with a thread for each chunk.
__global__ void __launch_bounds__(kThreads)
    gather_kernel(const Cache cache, const __grid_constant__ Pass pass, const Rows entries) {
  let_next_kernel_start();
  const int slot = blockIdx.x * blockDim.y + threadIdx.y;
  const int kv_head = blockIdx.y;
  const int entry_width = blockDim.x * kChunkWidth;
  const int channel = threadIdx.x * kChunkWidth;
  const Piece& piece = pass.find<&Piece::first_slot>(slot);
  wait_for_earlier_kernels();
  if (slot >= pass.slots) return;
  const Cache::Place place = cache.find(piece.segment.first_page, piece.first_key + slot - piece.first_slot);
  const int offset = kv_head * entry_width + channel;
  Chunk& to = Chunk::at(entries[slot] + offset);
  if (cache.fp8) {
    const Fp8Entry entry = cache.fp8_entry(place, kv_head, entry_width / kCacheGroup);
    const auto codes = *reinterpret_cast<const uint2*>(entry.code(channel));
    to = widen(codes.x, codes.y, entry.scales[channel / kCacheGroup]);
  } else {
    to = Chunk::at(cache.bf16_token(place) + offset);
  }
}

}  // namespace

Window Window::in(const Scratch& scratch, const WindowShape& shape, const RowLayout& layout, int rows) {
  const size_t offset = shape.carried_bytes(rows - layout.generated_rows);
  require_scratch(scratch, offset + kPrefillKeys * shape.slot_bytes());
  const int slots = shape.slots_within(scratch.size() - offset);
  const Rows entries = {reinterpret_cast<Bf16*>(scratch.data() + offset), shape.entry_width};
  return {.slots = slots,
          .entries = entries,
          .expanded = {entries[slots], shape.expanded_width},
          .carried = reinterpret_cast<Carried*>(scratch.data()),
          .first_prompt_row = layout.generated_rows};
}

void gather(Queue& queue, const Cache& cache, int kv_heads, const Pass& pass, const Window& window) {
  const int chunks = cache.width / kv_heads / kChunkWidth;
  const int slots = kThreads / chunks;
  queue.launch("attention gather", gather_kernel,
               {.grid = dim3(ceil_div(pass.slots, slots), kv_heads), .block = dim3(chunks, slots)}, cache,
               pass, window.entries);
}

}  // namespace baleen::cuda::attention
