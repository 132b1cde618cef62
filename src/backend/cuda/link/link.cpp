#include "backend/cuda/link/link.h"

#include <thread>
#include <vector>

#include "backend/cuda/link/nccl.h"
#include "backend/cuda/runtime/device.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Each block takes a multiprocessor from the rank, and the links of all ranks on a GPU must fit at once.
constexpr int kMostBlocks = 4;

// Its blocks go ahead of those that a rank has waiting.
OwnedStream make_urgent_stream(int gpu) {
  use_gpu(gpu);
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "reading stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), "creating a stream");
  return OwnedStream(stream);
}

// No call of a non-blocking communicator waits for a peer, so every wait is here and has a deadline.
class NcclLink final : public DeviceLink {
 public:
  NcclLink(int gpu, std::chrono::duration<double> timeout)
      : gpu_(gpu), timeout_(timeout), stream_(make_urgent_stream(gpu)) {}

  // No CUDA call may come first: it could wait for a link that waits for this one's kernel to end.
  ~NcclLink() override {
    if (communicator_ != nullptr) nccl_.abort(communicator_);
  }

  void join(const LinkMeeting& meeting) {
    Nccl::Id id{};
    if (meeting.node == 0) check(nccl_.make_id(&id));
    meeting.broadcast(id);
    interrupted_ = meeting.interrupted;
    started_ = Clock::now();
    Nccl::Config config{.blocking = 0, .cluster_blocks = 0, .fewest_blocks = 1, .most_blocks = kMostBlocks};
    check(nccl_.join(&communicator_, meeting.nodes, id, meeting.node, &config));
  }

  void end_meeting() { interrupted_ = nullptr; }

  void start(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    use_gpu(gpu_);
    wait_until(&NcclLink::ready);
    started_ = Clock::now();
    check(nccl_.start_group());
    // The end of a group reports the first failure in it.
    for (const auto& [node, memory] : sends)
      nccl_.send(memory.data(), memory.size(), Nccl::kBytes, node, communicator_, stream_.get());
    for (const auto& [node, memory] : receives)
      nccl_.receive(memory.data(), memory.size(), Nccl::kBytes, node, communicator_, stream_.get());
    check(nccl_.end_group());
  }

  bool finished() override {
    use_gpu(gpu_);
    if (!ready()) return false;
    const cudaError_t status = cudaStreamQuery(stream_.get());
    if (status == cudaErrorNotReady) return keep_waiting();
    cuda::check(status, "moving rows between nodes");
    return ready();  // a kernel that lost its peer may end too
  }

  void wait_until(bool (NcclLink::*done)()) {
    while (!(this->*done)()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

 private:
  // Whether NCCL has put all that it was asked for on the stream.
  bool ready() {
    Nccl::Result state{};
    check(nccl_.read_state(communicator_, &state));
    check(state);
    return state == Nccl::Result::kSuccess || keep_waiting();
  }

  bool keep_waiting() const {
    require(!interrupted_ || !interrupted_(), "NCCL on GPU {} was stopped while it waited for another node",
            gpu_);
    require(Clock::now() - started_ < timeout_,
            "NCCL on GPU {} has waited {:g} s for another node; NCCL_DEBUG=INFO shows how it connects", gpu_,
            timeout_.count());
    return false;
  }

  void check(Nccl::Result result) const {
    if (result == Nccl::Result::kSuccess || result == Nccl::Result::kInProgress) return;
    fail("NCCL failed on GPU {}: {}. {}", gpu_, nccl_.meaning(result), nccl_.last_warning(communicator_));
  }

  Nccl nccl_;
  int gpu_;
  std::chrono::duration<double> timeout_;
  OwnedStream stream_;
  Nccl::Communicator* communicator_ = nullptr;
  Clock::time_point started_;
  std::function<bool()> interrupted_;  // only during the meeting
};

std::unique_ptr<DeviceLink> connect(DeviceMemory& memory, const LinkMeeting& meeting) {
  constexpr size_t kGreetingBytes = 16;
  const Buffer greetings = memory.allocate((meeting.nodes + 1) * kGreetingBytes);
  auto link = std::make_unique<NcclLink>(memory.gpu(), meeting.timeout);
  link->join(meeting);

  // A first transfer connects, allocates and enlarges the kernels' stacks, none of which can be done beside a
  // kernel that awaits it.
  const auto greeting = [&](int i) {
    return std::span(greetings.get() + i * kGreetingBytes, kGreetingBytes);
  };
  std::vector<DeviceLink::Transfer> sends;
  std::vector<DeviceLink::Transfer> receives;
  for (int node = 0; node < meeting.nodes; ++node) {
    if (node == meeting.node) continue;
    sends.push_back({node, greeting(meeting.nodes)});
    receives.push_back({node, greeting(node)});
  }
  link->start(sends, receives);
  link->wait_until(&NcclLink::finished);
  link->end_meeting();
  return link;
}

}  // namespace

struct Links::Bundle {
  ~Bundle() {
    std::vector<std::jthread> closers;
    for (std::unique_ptr<DeviceLink>& link : links) closers.emplace_back([&link] { link.reset(); });
  }

  std::vector<std::unique_ptr<DeviceLink>> links;
};

std::shared_ptr<DeviceLink> Links::open(DeviceMemory& memory, const LinkMeeting& meeting) {
  require_prepared_for_waiting_kernels();
  std::unique_ptr<DeviceLink> link = connect(memory, meeting);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Bundle> bundle = bundle_.lock();
  if (!bundle) bundle_ = bundle = std::make_shared<Bundle>();
  return {bundle, bundle->links.emplace_back(std::move(link)).get()};
}

}  // namespace baleen::cuda
