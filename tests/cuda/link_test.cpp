#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <thread>

#include "backend/cuda/link/nccl.h"
#include "core/error.h"
#include "core/units.h"
#include "ops/device_link.h"
#include "ops/exchange.h"
#include "ops/host_signal.h"
#include "support/backends.h"
#include "support/ranks.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

using Declared = baleen::cuda::Nccl;
static_assert(sizeof(Declared::Id) == sizeof(ncclUniqueId) && Declared::kBytes == ncclUint8 &&
              static_cast<int>(Declared::Result::kInProgress) == ncclInProgress);
static_assert(offsetof(Declared::Config, blocking) == offsetof(ncclConfig_t, blocking) &&
              offsetof(Declared::Config, most_blocks) == offsetof(ncclConfig_t, maxCTAs) &&
              offsetof(Declared::Config, split_shares) == offsetof(ncclConfig_t, splitShare));
#endif

namespace baleen::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Nccl, AMissingLibraryNamesTheRemedy) {
  EXPECT_THAT(
      [] { cuda::Nccl("libnccl.so.absent"); },
      ThrowsMessage<Error>(AllOf(HasSubstr("libnccl.so.absent"), HasSubstr("--deepep-mode low_latency"))));
  EXPECT_THAT([] { cuda::Nccl("libm.so.6"); }, ThrowsMessage<Error>(HasSubstr("has no ncclGetVersion")));
}

// Each rank's kernel awaits a signal that the host gives only when the link has delivered.
void swap_beside_an_await(Backend& backend, DeviceLink& link, int node, int local) {
  struct Board {
    Signal signal;
    Box box;
    uint64_t step;
    Fault fault;
    uint32_t stop;
  };
  constexpr size_t kMostBytes = 4 * kMiB;
  const std::unique_ptr<Stream> stream = backend.make_stream();
  const Buffer out = backend.allocate(kMostBytes);
  const Buffer in = backend.allocate(kMostBytes);
  const Buffer got = backend.allocate_host(kMostBytes);
  const Buffer host = backend.allocate_host(sizeof(Board));
  Board& board = *new (host.get()) Board{};
  board.box.signal = &board.signal;
  const auto mark = [&](int writer) { return static_cast<std::byte>(board.step * 16 + writer * 8 + local); };

  for (const size_t bytes : {size_t{16}, kMostBytes, size_t{7200}}) {
    ++board.step;
    stream->fill(out.get(), mark(node), bytes);
    stream->synchronize();
    stream->exchange({AwaitArgs{.turn = {.step = &board.step, .fault = &board.fault},
                                .boxes = &board.box,
                                .box_count = 1,
                                .timeout_ns = std::chrono::nanoseconds(5s).count(),
                                .stop = &board.stop}});
    stream->download(got.get(), in.get(), bytes);
    const DeviceLink::Transfer send{1 - node, {out.get(), bytes}};
    const DeviceLink::Transfer receive{1 - node, {in.get(), bytes}};
    link.start({&send, 1}, {&receive, 1});
    while (!link.finished()) std::this_thread::sleep_for(100us);
    publish(board.signal, {.stamp = make_stamp(board.step, 0)});
    stream->synchronize();
    ASSERT_EQ(board.fault.kind, Fault::Kind::kNone);
    EXPECT_EQ(static_cast<size_t>(std::count(got.get(), got.get() + bytes, mark(1 - node))), bytes);
  }
}

// Node 0 writes to the pipe, and node 1 reads it.
void be_node(int node, int pipe) {
  constexpr int kRanks = 4;
  const auto broadcast = [&](std::span<std::byte> bytes) {
    const ssize_t moved =
        node == 0 ? write(pipe, bytes.data(), bytes.size()) : read(pipe, bytes.data(), bytes.size());
    require(moved == std::ssize(bytes), "the other node has gone");
  };
  const std::vector<std::unique_ptr<Backend>> backends = open_ranks("cuda", kRanks, node * kRanks);
  const Buffer unanswered = backends[0]->allocate(kMiB);
  std::vector<std::shared_ptr<DeviceLink>> links;
  for (const auto& backend : backends) links.push_back(backend->open_link({node, 2, broadcast, 20s}));
  on_ranks(kRanks, [&](int local) { swap_beside_an_await(*backends[local], *links[local], node, local); });

  // Closing the links abandons what the other node never sends.
  const DeviceLink::Transfer receive{1 - node, {unanswered.get(), kMiB}};
  for (const auto& link : links) link->start({}, {&receive, 1});
  std::this_thread::sleep_for(20ms);
  links.clear();
}

using Link = BackendTest;

// The test runs itself twice. NCCL takes two processes on one GPU only if it believes them to be two hosts.
TEST_P(Link, TwoProcessesSwapRowsWhileTheirKernelsAwaitThem) {
  if (const char* node = std::getenv("BALEEN_LINK_NODE"))
    return be_node(std::stoi(node), std::stoi(std::getenv("BALEEN_LINK_PIPE")));

  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const auto run_node = [&](int node) {
    const std::string command = fmt::format(
        "BALEEN_LINK_NODE={0} BALEEN_LINK_PIPE={1} NCCL_HOSTID=node{0} NCCL_SOCKET_IFNAME=lo "
        "NCCL_IB_DISABLE=1 "
        "NCCL_RAS_ENABLE=0 timeout 60 '{2}' --gtest_brief=1 --gtest_filter='Link.TwoProcesses*'",
        node, ends[1 - node], std::filesystem::read_symlink("/proc/self/exe").string());
    return std::system(command.c_str());
  };
  std::future<int> second = std::async(std::launch::async, run_node, 1);
  EXPECT_EQ(run_node(0), 0);
  EXPECT_EQ(second.get(), 0);
  for (const int end : ends) close(end);
}

TEST_P(Link, ANodeThatNeverComesIsAnError) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_RAS_ENABLE", "0", 1);
  const LinkMeeting meeting{.nodes = 2, .broadcast = [](std::span<std::byte>) {}, .timeout = 500ms};
  EXPECT_THAT([&] { backend().open_link(meeting); }, ThrowsMessage<Error>(HasSubstr("has waited 0.5 s")));
}

BALEEN_ON_BACKENDS(Link, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
