// Three operations behind a C interface. python/baleen_torch/_library.py mirrors the declarations, and its
// callers check every shape. Each function returns null, or why it failed.

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "audit/audit.h"
#include "backend/cpu/cpu.h"
#include "core/error.h"
#include "ops/arena.h"
#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen {

// Where a call runs. One that needs more scratch than it was given only raises `scratch_bytes`.
struct Site {
  int64_t gpu;  // negative for the CPU
  int64_t threads;
  void* stream;
  std::byte* scratch;
  size_t scratch_bytes;
};

namespace {

constexpr DType kActivation = DType::kBf16;

struct Device {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Stream> stream = backend->make_stream();
};

std::unique_ptr<Backend> open_backend(const Site& site) {
  if (site.gpu < 0) return make_cpu_backend(static_cast<int>(site.threads));
#ifdef BALEEN_HAS_CUDA
  std::unique_ptr<Backend> gpu = make_cuda_backend(static_cast<int>(site.gpu));
  if (!has_been_tested(gpu->traits()))
    require_passed(run_audit(*gpu, *make_cpu_backend(static_cast<int>(site.threads)), Audit::Length::kShort));
  return gpu;
#else
  fail("this package was built without CUDA; install it again with BALEEN_CUDA=ON");
#endif
}

const char* on_device(const Site& site, const std::function<void(Device&)>& work) noexcept {
  static const pid_t kOwner = getpid();
  static std::mutex mutex;
  // Never destroyed, as packed weights may be released while the process exits.
  static auto& devices = *new std::map<int64_t, Device>;
  thread_local std::string failure;
  try {
    require(getpid() == kOwner, "the operators do not survive a fork; start processes with 'spawn'");
    const std::scoped_lock lock(mutex);
    if (!devices.contains(site.gpu)) devices.emplace(site.gpu, Device{open_backend(site)});
    Device& device = devices.at(site.gpu);
#ifdef BALEEN_HAS_CUDA
    if (site.gpu >= 0) borrow_cuda_stream(*device.stream, site.stream);
#endif
    work(device);
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}

Arena arena_in(const Site& site) {
  const auto address = reinterpret_cast<uintptr_t>(site.scratch);
  return Arena(site.scratch + (round_up(address, Arena::kAlignment) - address));
}

bool has_room(Site& site, const Arena& arena) {
  const size_t needed = arena.used_bytes() + Arena::kAlignment;
  return std::exchange(site.scratch_bytes, needed) >= needed;
}

Matrix dense(void* data, DType dtype, int rows, int cols) { return {data, dtype, rows, cols, cols}; }

// Weight `index` of a contiguous run in host memory. They are FP8 if they have scales.
WeightSource host_weight(const std::byte* values, const float* scales, int rows, int cols, size_t index) {
  const WeightShape shape{scales != nullptr ? DType::kFp8 : DType::kBf16, rows, cols};
  return {shape,
          [=](int first, int count, void* out) {
            std::memcpy(out, values + (index * rows + first) * shape.row_bytes(), count * shape.row_bytes());
          },
          [=](int first_row, int count, int first_col, int width, float* out) {
            for (int row = 0; row < count; ++row) {
              const size_t first =
                  (index * shape.scale_rows() + first_row + row) * shape.scale_cols() + first_col;
              out = std::copy_n(scales + first, width, out);
            }
          }};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* baleen_route(Site* site, float* logits, const float* bias, const int32_t* zeros, ExpertId* picks,
                         float* weights, int rows, int experts, int picks_per_row, int groups,
                         int kept_groups, int sigmoid, int normalize, float scale) {
  using Rule = RoutingRule;
  const Rule rule{.experts = experts,
                  .picks = picks_per_row,
                  .score = sigmoid != 0 ? Rule::Score::kSigmoid : Rule::Score::kSoftmax,
                  .groups = groups,
                  .kept_groups = kept_groups,
                  .group_score = bias != nullptr ? Rule::GroupScore::kSumOfBestTwo : Rule::GroupScore::kBest,
                  .normalize = normalize != 0,
                  .scale = scale};
  return on_device(*site, [&](Device& device) {
    device.stream->route({rule, dense(logits, DType::kF32, rows, experts), bias, zeros, picks, weights});
  });
}

const char* baleen_pack_experts(Site* site, const std::byte* gate_up, const float* gate_up_scales,
                                const std::byte* down, const float* down_scales, Packed** packed, int experts,
                                int hidden, int width) {
  return on_device(*site, [&](Device& device) {
    std::vector<MlpSource> sources;
    for (size_t expert = 0; std::cmp_less(expert, experts); ++expert) {
      sources.push_back({host_weight(gate_up, gate_up_scales, width, hidden, 2 * expert),
                         host_weight(gate_up, gate_up_scales, width, hidden, 2 * expert + 1),
                         host_weight(down, down_scales, hidden, width, expert)});
    }
    *packed = device.backend->pack_mlps(sources).release();
  });
}

const char* baleen_experts(Site* site, const Packed* packed, void* input, const ExpertId* picks,
                           const float* weights, void* out, int rows, int picks_per_row, int quantize) {
  return on_device(*site, [&](Device& device) {
    const auto& mlps = dynamic_cast<const PackedMlps&>(*packed);
    const int hidden = mlps.shape.hidden;
    Arena arena = arena_in(*site);
    Operand operand{dense(input, kActivation, rows, hidden)};
    if (quantize != 0) {
      operand.codes = arena.matrix(DType::kFp8, rows, hidden);
      operand.scales = arena.matrix(DType::kF32, rows, ceil_div(hidden, kFp8Block));
    }
    const Matrix outputs = arena.matrix(kActivation, rows * picks_per_row, hidden);
    const Scratch scratch =
        arena.bytes(device.backend->experts_scratch_bytes(mlps.shape, rows, picks_per_row));
    if (!has_room(*site, arena)) return;
    if (quantize != 0) device.stream->quantize(operand);
    device.stream->experts({operand, &mlps, picks, picks_per_row, outputs, scratch});
    device.stream->combine({outputs,
                            picks,
                            weights,
                            picks_per_row,
                            RoutingRule{mlps.shape.count}.sum_group_size(),
                            {},
                            dense(out, kActivation, rows, hidden)});
  });
}

const char* baleen_pack_latent(Site* site, const std::byte* values, const float* scales, Packed** packed,
                               int heads) {
  return on_device(*site, [&](Device& device) {
    const LatentShape shape{heads, scales != nullptr ? DType::kFp8 : DType::kBf16};
    const WeightShape weight = shape.up_projection();
    *packed = device.backend->pack_latent(shape, host_weight(values, scales, weight.rows, weight.cols, 0))
                  .release();
  });
}

const char* baleen_attend(Site* site, const Packed* packed, void* queries, void* latents, void* cache,
                          const PageId* pages, const int32_t* first_pages, const int32_t* positions,
                          const float* norm_weight, const float* frequencies, void* out, int rows,
                          int page_size, int page_count, int fp8_cache, float norm_eps, float magnitude,
                          float softmax_scale) {
  return on_device(*site, [&](Device& device) {
    const auto& weights = dynamic_cast<const PackedLatent&>(*packed);
    const int heads = weights.shape.heads;
    Arena arena = arena_in(*site);
    const Scratch scratch = arena.bytes(
        device.backend->attention_scratch_bytes(weights.shape, {.rows = rows, .generated_rows = rows}));
    if (!has_room(*site, arena)) return;
    device.stream->latent_attention(
        {.queries =
             dense(queries, kActivation, rows, heads * (LatentShape::kUnrotated + LatentShape::kRotary)),
         .latents = dense(latents, kActivation, rows, LatentShape::cache_width()),
         .norm_weight = norm_weight,
         .norm_eps = norm_eps,
         .weights = &weights,
         .rotary = {frequencies, magnitude},
         .softmax_scale = softmax_scale,
         .layout = {rows, positions, first_pages, pages},
         .cache = {cache, page_size, page_count, fp8_cache != 0},
         .out = dense(out, kActivation, rows, heads * LatentShape::kValue),
         .scratch = scratch});
  });
}

// It takes no lock, since Python's collector may call it at any time.
void baleen_release(Packed* packed) { const std::unique_ptr<Packed> owner(packed); }
}
#pragma GCC visibility pop

}  // namespace baleen
