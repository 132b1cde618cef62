// Ranks on one device never hold up the rank that they wait for.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "core/units.h"
#include "ops/exchange.h"
#include "support/backends.h"
#include "support/random.h"
#include "support/ranks.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using namespace std::chrono_literals;

// Every rank tells every other a number, as the count of a box.
class RollCall {
 public:
  RollCall(const std::string& name, int ranks) : backends_(open_ranks(name, ranks)), members_(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      Backend& backend = *backends_[rank];
      members_[rank] = {backend.make_stream(), backend.allocate(sizeof(Desk)),
                        backend.allocate_host(sizeof(Desk))};
    }
    for (int rank = 0; rank < ranks; ++rank) {
      Desk& desk = *new (members_[rank].host.get()) Desk{};
      for (int set = 0; set < 2; ++set) {
        for (int other = 0; other < ranks; ++other)
          desk.boxes[set][other] = {
              .signal = &device(other).signals[set], .capacity = 1 << 20, .writer = other};
      }
      stream(rank).upload(&device(rank), &desk, sizeof(Desk));
      stream(rank).synchronize();
    }
  }

  int ranks() const { return static_cast<int>(members_.size()); }
  Backend& backend(int rank) { return *backends_[rank]; }
  Stream& stream(int rank) { return *members_[rank].stream; }

  void begin(int rank) {
    Desk::Input& input = host(rank).input;
    ++input.step;
    input.number = number_of(rank, input.step);
    stream(rank).upload(&device(rank).input, &input, sizeof(input));
  }

  // The second turn keeps the first's signal until everyone has read it.
  void call(int rank, std::chrono::nanoseconds timeout = 5s) {
    Desk& desk = device(rank);
    for (const uint16_t set : {0, 1}) {
      const Turn turn{.rank = rank, .index = set, .step = &desk.input.step, .fault = &desk.output.fault};
      stream(rank).exchange({SignalArgs{turn, &desk.boxes[set][rank], 1, 16, &desk.input.number}});
      stream(rank).exchange({AwaitArgs{turn,
                                       desk.boxes[set],
                                       ranks(),
                                       16,
                                       set == 0 ? desk.output.numbers : nullptr,
                                       timeout.count(),
                                       &host(rank).stop,
                                       {0, ranks()}}});
    }
  }

  Fault end(int rank, bool pageable = false) {
    Desk::Output local;
    Desk::Output& output = pageable ? local : host(rank).output;
    stream(rank).download(&output, &device(rank).output, sizeof(output));
    stream(rank).synchronize();
    for (int other = 0; other < ranks() && output.fault.kind == Fault::Kind::kNone; ++other)
      EXPECT_EQ(output.numbers[other], number_of(other, host(rank).input.step));
    return output.fault;
  }

  void stop(int rank) { std::atomic_ref(host(rank).stop).store(1); }

 private:
  static constexpr int kMostRanks = 32;

  struct Desk {
    struct Input {
      uint64_t step;
      int32_t number;
    } input;
    struct Output {
      Fault fault;
      int32_t numbers[kMostRanks];
    } output;
    uint32_t stop;
    Signal signals[2];
    Box boxes[2][kMostRanks];
  };
  struct Member {
    std::unique_ptr<Stream> stream;
    Buffer device;
    Buffer host;
  };

  static int number_of(int rank, uint64_t step) { return static_cast<int>(step) * kMostRanks + rank; }
  Desk& device(int rank) { return *reinterpret_cast<Desk*>(members_[rank].device.get()); }
  Desk& host(int rank) { return *reinterpret_cast<Desk*>(members_[rank].host.get()); }

  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<Member> members_;
};

using Sharing = BackendTest;

TEST_P(Sharing, RanksHearEachOtherEagerlyAndInGraphs) {
  for (const int ranks : {2, 5, 8, 32}) {
    SCOPED_TRACE(testing::Message() << ranks << " ranks");
    RollCall roll(GetParam(), ranks);
    on_ranks(ranks, [&](int rank) {
      std::unique_ptr<Graph> graph;
      for (int step = 0; step < 40; ++step) {
        if (step == 5 && roll.backend(rank).traits().graphs)
          graph = roll.stream(rank).capture([&] { roll.call(rank); });
        if (step % ranks == rank) std::this_thread::sleep_for(1ms);
        roll.begin(rank);
        if (graph && step % 4 != 0) {
          roll.stream(rank).replay(*graph);
        } else {
          roll.call(rank);
        }
        ASSERT_EQ(roll.end(rank).kind, Fault::Kind::kNone) << "rank " << rank << ", step " << step;
      }
    });
  }
}

TEST_P(Sharing, ARankMayLoadRunAndReleaseWhileTheOthersAwaitIt) {
  RollCall roll(GetParam(), 8);
  std::latch calling(roll.ranks() - 1);
  const auto keep_busy = [&](Backend& backend) {
    const MlpShape shape{DType::kBf16, 1, 256, 128};
    const auto weights = backend.pack_mlps(random_mlps(shape, 1));
    Workbench bench(backend);
    const Matrix out = bench.output(300, shape.hidden, bench.activation());
    bench.stream().mlp({bench.input_operand(random_matrix(out.rows, shape.hidden, 2), false), weights.get(),
                        out, bench.scratch(backend.mlp_scratch_bytes(shape, out.rows))});
    bench.read(out);
    backend.allocate_host(kMiB).reset();
    backend.allocate(64 * kMiB).reset();
  };
  on_ranks(roll.ranks(), [&](int rank) {
    if (rank == 3) {
      calling.wait();
      std::this_thread::sleep_for(50ms);
      keep_busy(roll.backend(rank));
    } else {
      calling.count_down();
    }
    roll.begin(rank);
    roll.call(rank);
    EXPECT_EQ(roll.end(rank, true).kind, Fault::Kind::kNone);
  });
}

TEST_P(Sharing, ASilentRankIsNamed) {
  for (const int ranks : {8, 12}) {
    RollCall roll(GetParam(), ranks);
    on_ranks(ranks, [&](int rank) {
      if (rank == 0) return;
      roll.begin(rank);
      roll.call(rank, 100ms);
      const Fault fault = roll.end(rank);
      EXPECT_EQ(fault.kind, Fault::Kind::kSilent);
      EXPECT_EQ(fault.culprit, 0);
    });
  }
}

TEST_P(Sharing, AStopEndsEveryWait) {
  for (const int ranks : {8, 12}) {
    RollCall roll(GetParam(), ranks);
    on_ranks(ranks, [&](int rank) {
      if (rank == 0) {
        std::this_thread::sleep_for(20ms);
        for (int other = 0; other < ranks; ++other) roll.stop(other);
        return;
      }
      roll.begin(rank);
      roll.call(rank);
      EXPECT_EQ(roll.end(rank).kind, Fault::Kind::kStopped);
    });
  }
}

std::vector<std::string> sharing_backends() {
  std::vector<std::string> names = tuned_backends();
  std::ranges::replace(names, std::string("cpu"), std::string("turns"));
  return names;
}
BALEEN_ON_BACKENDS(Sharing, sharing_backends());

}  // namespace
}  // namespace baleen::test
