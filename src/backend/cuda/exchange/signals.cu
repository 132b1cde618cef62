// Publishing boxes and waiting for them. Each is one block, with a thread for each box.

#include "backend/cuda/exchange/turn.cuh"
#include "backend/cuda/target/device.cuh"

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

struct Finding {
  uint64_t fault = 0;
  int count = 0;
};

// Of a box whose signal has come, `late` turns after the one that is awaited.
__device__ Finding open_box(const AwaitArgs& args, const Box& box, uint64_t late) {
  const uint64_t fault = load_fresh(fault_of(box.signal));
  const auto contents = std::bit_cast<Contents>(load_fresh(contents_of(box.signal)));
  if (fault != 0) return {fault};
  if (late > 0) return {make_fault(args.turn, Fault::Kind::kStale, box.writer)};
  if (!within(contents.count, box.capacity + 1) ||
      (contents.count > 0 && contents.record_bytes != args.record_bytes)) {
    return {make_fault(args.turn, Fault::Kind::kDamaged, box.writer)};
  }
  return {.count = contents.count};
}

// Returns when every box has been signalled, or some thread has found a fault.
__device__ Finding watch_box(const AwaitArgs& args, const Box& box) {
  __shared__ unsigned first_silent;
  const auto own_fault = [&] { return load_fresh(reinterpret_cast<const uint64_t*>(args.turn.fault)); };
  const uint64_t awaited = make_stamp(load_fresh(args.turn.step), args.turn.index);
  const int64_t start = global_time_ns();
  Finding found = {own_fault()};
  bool waiting = box.signal != nullptr;
  for (unsigned poll = 1;; ++poll) {
    const bool looks = poll % kPollsPerLook == 0;
    bool stopped = false;
    bool overdue = false;
    if (looks && box.signal != nullptr) {
      stopped = load_fresh(args.stop) != 0;
      overdue = global_time_ns() - start > args.timeout_ns;
      // A rank that is silent may be waiting for one that another has blamed since it signalled.
      const uint64_t own = own_fault();
      found.fault = own != 0 ? own : load_fresh(fault_of(box.signal));
    }
    if (waiting && found.fault == 0) {
      if (const uint64_t stamp = load_acquire(&box.signal->stamp); stamp >= awaited) {
        waiting = false;
        found = open_box(args, box, stamp - awaited);
      }
    }
    if (threadIdx.x == 0) first_silent = Layout::kMaxRanks;
    if (__syncthreads_or(found.fault != 0) != 0 || __syncthreads_or(waiting) == 0) return found;
    if (!looks) continue;

    if (waiting) atomicMin(&first_silent, threadIdx.x);
    __syncthreads();
    if (threadIdx.x == first_silent && (stopped || overdue))
      found.fault = make_fault(args.turn, stopped ? Fault::Kind::kStopped : Fault::Kind::kSilent, box.writer);
    if (__syncthreads_or(found.fault != 0) != 0) return found;
  }
}

// It polls while the earlier kernels end, as none of them writes the step or the list of boxes. The next
// kernel may not start meanwhile: its blocks would sit on multiprocessors that the awaited ranks, or a link's
// kernels, may need.
__global__ void __launch_bounds__(Layout::kMaxRanks) await_boxes(const __grid_constant__ AwaitArgs args) {
  const bool listed = threadIdx.x < args.box_count;
  const Finding found = watch_box(args, listed ? args.boxes[threadIdx.x] : Box{});
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (found.fault != 0) record_fault(args.turn, found.fault);
  if (listed && args.counts != nullptr) args.counts[threadIdx.x] = found.count;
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
