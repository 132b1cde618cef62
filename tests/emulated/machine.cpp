#include "emulated/machine.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace baleen::cuda {
// What target/shared.cuh declares.
alignas(1024) thread_local std::byte portable_shared[emulated::kSharedBytes];
}  // namespace baleen::cuda

// Leaves this stack's pointer in `*from`, and goes on where `to` left off. swapcontext would make a system
// call each time.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
switch_stacks:
  .irp saved, rbp, rbx, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
  pop %\saved
  .endr
  ret
  .popsection
)");

namespace baleen::emulated {
namespace {

constexpr int kSavedRegisters = 6;
constexpr int kMostThreads = 1024;
// Not a power of two, or all the stacks would share a few sets of the cache.
constexpr size_t kStackWords = 8 * 1024 + 40;
constexpr std::byte kPoison{0xFF};

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "emulated GPU: %s\n", why);
  std::abort();
}

struct Fibre {
  Position position;
  void* stack = nullptr;
  uint64_t awaited = 0;  // lanes
  const Share* share = nullptr;
  void (*instruction)(const Shares&) = nullptr;
};

struct Wavefront {
  uint64_t alive = 0;
  uint64_t waiting = 0;
};

class Block;
thread_local Block* running = nullptr;

class Block {
 public:
  Block(const Body& body, dim3 grid, dim3 size, void** stacks)
      : body_(body),
        stacks_(stacks),
        fibres_(size.x * size.y * size.z),
        wavefronts_((fibres_.size() + kLanes - 1) / kLanes) {
    for (unsigned i = 0; i < fibres_.size(); ++i)
      fibres_[i].position = {{i % size.x, i / size.x % size.y, i / size.x / size.y},
                             {},
                             size,
                             grid,
                             static_cast<int>(i % kLanes)};
  }

  void run(dim3 index) {
    alive_ = fibres_.size();
    for (size_t i = 0; i < fibres_.size(); ++i) {
      void** entry = stacks_ + (i + 1) * kStackWords - 2;
      *entry = reinterpret_cast<void*>(+[] { running->live(); });
      fibres_[i].stack = entry - kSavedRegisters;
      fibres_[i].position.block = index;
      wavefronts_[i / kLanes].alive |= uint64_t{1} << i % kLanes;
      ready_.push_back(&fibres_[i]);
    }
    pass_on(&host_stack_);
    if (alive_ > 0) die("threads wait at different barriers, or for lanes that never come");
  }

  const Position& position() const { return current_->position; }

  void join_lanes(uint64_t lanes, const Share& share, void (*instruction)(const Shares&)) {
    current_->awaited = lanes;
    current_->share = &share;
    current_->instruction = instruction;
    wavefront().waiting |= uint64_t{1} << position().lane;
    try_lanes(*current_);
    pass_on(&current_->stack);
  }

  void join_block() {
    at_barrier_.push_back(current_);
    try_barrier();
    pass_on(&current_->stack);
  }

 private:
  Wavefront& wavefront() { return wavefronts_[(current_ - fibres_.data()) / kLanes]; }
  Fibre& mate(int lane) { return current_[lane - position().lane]; }

  void live() {
    body_();
    --alive_;
    wavefront().alive &= ~(uint64_t{1} << position().lane);
    for (int lane = 0; wavefront().waiting != 0 && lane < kLanes; ++lane) {
      if ((wavefront().waiting >> lane & 1) != 0) try_lanes(mate(lane));
    }
    try_barrier();
    pass_on(&current_->stack);
  }

  void try_lanes(const Fibre& waiter) {
    const uint64_t lanes = waiter.awaited & wavefront().alive;
    if ((wavefront().waiting & lanes) != lanes) return;
    Shares shares{};
    for (uint64_t left = lanes; left != 0; left &= left - 1) {
      const Fibre& other = mate(std::countr_zero(left));
      if (other.awaited != waiter.awaited) return;
      if (other.instruction != waiter.instruction) die("lanes meet in different instructions");
      shares[other.position.lane] = other.share;
    }
    waiter.instruction(shares);
    wavefront().waiting &= ~lanes;
    // At the front, so that one wavefront runs as far ahead of the others as it may.
    for (uint64_t left = lanes; left != 0; left &= left - 1) ready_.push_front(&mate(std::countr_zero(left)));
  }

  void try_barrier() {
    if (at_barrier_.size() < alive_) return;
    ready_.assign(at_barrier_.rbegin(), at_barrier_.rend());
    at_barrier_.clear();
  }

  void pass_on(void** from) {
    if (ready_.empty()) return switch_stacks(from, host_stack_);
    current_ = ready_.front();
    ready_.pop_front();
    if (from != &current_->stack) switch_stacks(from, current_->stack);
  }

  const Body& body_;
  void** stacks_;
  std::vector<Fibre> fibres_;
  std::vector<Wavefront> wavefronts_;
  std::deque<Fibre*> ready_;
  std::vector<Fibre*> at_barrier_;
  size_t alive_ = 0;
  Fibre* current_ = nullptr;
  void* host_stack_ = nullptr;
};

}  // namespace

const void* register_kernel(const void* address, Binder binder) {
  static std::mutex mutex;
  static std::map<const void*, Binder> binders;
  const std::scoped_lock lock(mutex);
  return &binders.try_emplace(address, std::move(binder)).first->second;
}

void run_kernel(const Body& body, dim3 grid, dim3 size, size_t shared_bytes) {
  thread_local const auto stacks = std::make_unique_for_overwrite<void*[]>(kMostThreads * kStackWords);
  if (size.x * size.y * size.z > kMostThreads || shared_bytes > kSharedBytes) die("a block is too large");
  Block block(body, grid, size, stacks.get());
  running = &block;
  std::byte* shared = cuda::portable_shared;
  std::fill(shared + shared_bytes, shared + kSharedBytes, kPoison);
  for (unsigned i = 0; i < grid.x * grid.y * grid.z; ++i) {
    std::fill_n(shared, shared_bytes, kPoison);
    block.run({i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y});
  }
  running = nullptr;
  if (std::any_of(shared + shared_bytes, shared + kSharedBytes, [](std::byte b) { return b != kPoison; }))
    die("a kernel wrote past its shared memory");
}

const Position& position() { return running->position(); }
void join_lanes(uint64_t lanes, const Share& share, void (*instruction)(const Shares&)) {
  running->join_lanes(lanes, share, instruction);
}
void join_block() { running->join_block(); }

}  // namespace baleen::emulated
