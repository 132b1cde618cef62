// Publishing boxes and waiting for them. Each is one block, with a thread for each box.

#include "backend/cuda/exchange/turn.cuh"
#include "backend/cuda/ptx/system.cuh"

namespace baleen::cuda {
namespace {

// A look at the stop flag, which lies across the bus, holds up the polling for a microsecond or two.
constexpr unsigned kPollsPerLook = 256;

struct alignas(8) Contents {
  int32_t count;
  int32_t record_bytes;
};

__device__ uint64_t* fault_of(Signal* signal) { return reinterpret_cast<uint64_t*>(&signal->fault); }
__device__ uint64_t* contents_of(Signal* signal) { return reinterpret_cast<uint64_t*>(&signal->count); }

__global__ void __launch_bounds__(Layout::kMaxRanks) signal_boxes(const __grid_constant__ SignalArgs args) {
  let_next_kernel_start();
  const Now now(args.turn);
  const int index = threadIdx.x;
  Signal* signal = args.boxes[index].signal;
  const int count = args.counts != nullptr ? args.counts[index] : args.count;
  if (args.counts != nullptr) args.counts[index] = 0;
  if (signal == nullptr) return;
  if (now.fault() != 0) {
    store_whole(fault_of(signal), now.fault());
  } else {
    store_whole(contents_of(signal), std::bit_cast<uint64_t>(Contents{count, args.record_bytes}));
  }
  store_release(&signal->stamp, now.stamp());
}

// The count of a box whose signal has come, or a negative number after a fault.
__device__ int open_box(const Now& now, const Box& box, uint64_t stamp, int record_bytes) {
  const uint64_t fault = load_fresh(fault_of(box.signal));
  const auto contents = std::bit_cast<Contents>(load_fresh(contents_of(box.signal)));
  if (fault != 0) {
    now.adopt(fault);
  } else if (stamp != now.stamp()) {
    now.report(Fault::Kind::kStale, box.writer);
  } else if (!within(contents.count, box.capacity + 1) ||
             (contents.count > 0 && contents.record_bytes != record_bytes)) {
    now.report(Fault::Kind::kDamaged, box.writer);
  } else {
    return contents.count;
  }
  return -1;
}

// It never lets the next kernel start early: those blocks would sit on multiprocessors that the ranks being
// waited for, or a link's kernels, may need.
__global__ void __launch_bounds__(Layout::kMaxRanks) await_boxes(const __grid_constant__ AwaitArgs args) {
  __shared__ unsigned first_silent;
  if (threadIdx.x == 0) first_silent = Layout::kMaxRanks;
  const Now now(args.turn);
  const bool listed = threadIdx.x < args.box_count;
  const Box box = listed ? args.boxes[threadIdx.x] : Box{};
  const int64_t start = global_time_ns();
  bool waiting = box.signal != nullptr;
  int count = 0;
  bool failed = now.faulted();
  for (unsigned poll = 1; !failed; ++poll) {
    bool stopped = false;
    bool late = false;
    if (poll % kPollsPerLook == 0 && box.signal != nullptr) {
      stopped = load_fresh(args.stop) != 0;
      late = global_time_ns() - start > args.timeout_ns;
      // A rank that is silent may be waiting for one that another has blamed since it signalled.
      if (const uint64_t fault = load_fresh(fault_of(box.signal)); fault != 0) {
        now.adopt(fault);
        count = -1;
      }
    }
    if (waiting) {
      if (const uint64_t stamp = load_acquire(&box.signal->stamp); stamp >= now.stamp()) {
        waiting = false;
        count = open_box(now, box, stamp, args.record_bytes);
      }
    }
    failed = __syncthreads_or(count < 0) != 0;
    if (failed || __syncthreads_or(waiting) == 0) break;
    if (poll % kPollsPerLook != 0) continue;

    if (waiting) atomicMin(&first_silent, threadIdx.x);
    __syncthreads();
    failed = threadIdx.x == first_silent && (stopped || late);
    if (failed) now.report(stopped ? Fault::Kind::kStopped : Fault::Kind::kSilent, box.writer);
    failed = __syncthreads_or(failed) != 0;
    if (threadIdx.x == 0) first_silent = Layout::kMaxRanks;
  }
  if (listed && args.counts != nullptr) args.counts[threadIdx.x] = failed ? 0 : count;
}

}  // namespace

void launch(Queue& queue, const SignalArgs& args) {
  if (args.box_count == 0) return;
  queue.launch("signal_boxes", signal_boxes, {.grid = 1, .block = args.box_count}, args);
}

void launch(Queue& queue, const AwaitArgs& args) {
  if (args.box_count == 0) return;
  queue.launch("await_boxes", await_boxes, {.grid = 1, .block = round_up(args.box_count, kWarp)}, args);
}

}  // namespace baleen::cuda
