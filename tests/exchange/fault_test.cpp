#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <latch>
#include <numeric>
#include <set>
#include <thread>
#include <tuple>

#include "exchange/moe_ranks.h"
#include "exchange/probe.h"
#include "exchange/sabotage.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using enum ExchangeMode;
using enum Fault::Kind;
using testing::AllOf;
using testing::HasSubstr;

// Four sum groups, so that a rank often holds several picks of one.
constexpr RoutingRule kRule{.experts = 32, .picks = 6, .groups = 4, .kept_groups = 3};
constexpr Layout kTwoByTwo{.groups = 4, .nodes = 2};

// Ranks, a batch, and the result that it has when nothing goes wrong.
class Trials {
 public:
  Trials(const std::string& backend, Backend& device, const MoeSetup& setup, const BatchShape& shape,
         ExchangeMode mode = kLowLatency)
      : ranks(backend, setup),
        batch(ranks.make_batch(shape, 1)),
        expected_(ranks.expect(device, batch)),
        mode_(mode) {
    sites = find_sites(ranks.cluster,
                       [&] { EXPECT_TRUE(ranks.all_are_right(ranks.run(batch, mode), batch, expected_)); });
  }

  void use_graphs_if_there_are_any() {
    graphs_ = ranks.cluster.has_own_graphs();
    if (graphs_) ranks.capture(batch, true);
  }

  Outcome run() { return graphs_ ? ranks.replay(batch) : ranks.run(batch, mode_); }

  // Some rank must have a fault, every fault must fit, and the ranks without one must be right.
  testing::AssertionResult judge(const Outcome& outcome, const Verdict& verdict) const {
    bool noticed = false;
    for (const Fault& fault : outcome.faults) {
      if (fault.kind == kNone) continue;
      if (!verdict.fits(fault)) return testing::AssertionFailure() << "the wrong fault: " << describe(fault);
      noticed = true;
    }
    if (!noticed) return testing::AssertionFailure() << "no rank has noticed";
    return ranks.none_is_wrong(outcome, batch, expected_);
  }

  // Counts the trial in `planted`, unless the site had too few records for the harm.
  testing::AssertionResult attempt(const Site& site, Harm harm, Random& random) {
    std::optional<Verdict> verdict;
    const Outcome outcome = run_with(site, random, [&](Parcel& parcel) {
      verdict = inflict(harm, ranks.cluster.plan(), site.rank, parcel, random);
    });
    if (verdict) planted.emplace_back(site.leg, site.in_flight, harm);
    return (verdict ? judge(outcome, *verdict) : ranks.all_are_right(outcome, batch, expected_))
           << " (a row " << name_of(harm) << " in " << describe(site) << ")";
  }

  Outcome run_with(const Site& site, Random& random, const Sabotage::Edit& edit) {
    const Sabotage sabotage(ranks.cluster, site, random, edit);
    return run();
  }

  // The rank's first site on this leg.
  Site site(int rank, Leg leg, bool in_flight = false) const {
    return *std::ranges::find_if(sites, [&](const Site& candidate) {
      return candidate.rank == rank && candidate.leg == leg && candidate.in_flight == in_flight;
    });
  }

  MoeRanks ranks;
  const Batch batch;
  std::vector<Site> sites;
  std::vector<std::tuple<Leg, bool, Harm>> planted;

 private:
  HostMatrix expected_;
  ExchangeMode mode_;
  bool graphs_ = false;
};

class Faults : public BackendTest {
 protected:
  Trials open(const MoeSetup& setup, const BatchShape& shape = {.group_rows = {8, 7}},
              ExchangeMode mode = kLowLatency) {
    return {GetParam(), backend(), setup, shape, mode};
  }

  // Changes the first record at the site, seals it anew, and expects its writer to be blamed.
  void check_forgery(Trials& trials, const Site& site, Fault::Kind kind, const char* what,
                     const std::function<void(Record&)>& forge) {
    const Outcome outcome = trials.run_with(site, random_, [&](Parcel& parcel) {
      forge(parcel.records[0]);
      parcel.records[0].reseal();
    });
    EXPECT_TRUE(trials.judge(outcome, {kind, {site.rank, 1}})) << what << " in " << describe(site);
  }

  Random random_{7};
};

TEST_P(Faults, EachOfAThousandTrialsEndsInAFaultThatNamesTheRank) {
  constexpr size_t kTrials = 1000;
  std::vector<std::tuple<Leg, bool, Harm>> planted;
  for (const MoeSetup& setup :
       {MoeSetup{.layout = {.groups = 4, .group_size = 2, .nodes = 2},
                 .rule = kRule,
                 .fp8 = true,
                 .group_rows = 8},
        MoeSetup{
            .layout = {.group_size = 4, .nodes = 2}, .rule = kRule, .scattered = true, .group_rows = 16}}) {
    SCOPED_TRACE(describe(setup.layout));
    Trials trials =
        open(setup, {.group_rows = {setup.group_rows - 1, setup.group_rows}, .padding_period = 9});
    trials.use_graphs_if_there_are_any();
    for (size_t attempt = 0; trials.planted.size() < kTrials / 2; ++attempt) {
      ASSERT_LT(attempt, kTrials);
      const Site& site = trials.sites[random_.below(static_cast<int>(trials.sites.size()))];
      ASSERT_TRUE(trials.attempt(site, static_cast<Harm>(random_.below(kHarms)), random_))
          << "attempt " << attempt;
    }
    planted.insert(planted.end(), trials.planted.begin(), trials.planted.end());
  }
  // Four legs at the writer, and all but replies in flight.
  EXPECT_EQ(std::set(planted.begin(), planted.end()).size(), 7U * kHarms);
}

TEST_P(Faults, AreFoundInHighThroughputStepsAndWithSlicedExperts) {
  for (const int slices : {1, 2, 4}) {
    SCOPED_TRACE(fmt::format("{} slices", slices));
    Trials trials =
        open({.layout = {.groups = 4, .expert_slices = slices, .nodes = 2}, .rule = kRule, .group_rows = 8},
             {.group_rows = {8, 7}}, kHighThroughput);
    for (const Leg leg : {Leg::kDispatch, Leg::kReply, Leg::kRelay}) {
      for (int harm = 0; harm < kHarms; ++harm)
        ASSERT_TRUE(trials.attempt(trials.site(random_.below(4), leg), static_cast<Harm>(harm), random_));
    }
    EXPECT_EQ(trials.planted.size(), 3U * kHarms);
  }
}

TEST_P(Faults, ARecordWithAGoodChecksumMustStillMakeSense) {
  Trials trials =
      open({.layout = {.groups = 2, .group_size = 2, .nodes = 2}, .rule = kRule, .group_rows = 16},
           {.group_rows = {12}});
  const Site token = trials.site(1, Leg::kDispatch, true);
  check_forgery(trials, token, kMisrouted, "another origin", [](Record& r) { r.seal().origin = 0; });
  check_forgery(trials, token, kMisrouted, "another home", [](Record& r) { r.seal().home = 0; });
  check_forgery(trials, token, kMisrouted, "another form",
                [](Record& r) { r.seal().form = Seal::Form::kPick; });
  check_forgery(trials, token, kDamaged, "a row past the box", [](Record& r) { r.seal().row = 1 << 20; });
  check_forgery(trials, token, kDamaged, "a negative row", [](Record& r) { r.seal().row = -1; });
  check_forgery(trials, token, kDamaged, "no such slot", [](Record& r) { r.route().slots[0] = 32; });
  check_forgery(trials, token, kDamaged, "one expert twice", [](Record& r) {
    r.route().experts[4] = r.route().experts[5];
    r.route().slots[4] = r.route().slots[5];
  });
  check_forgery(trials, token, kMisrouted, "no pick in the node", [](Record& r) {
    for (int p = 0; p < kRule.picks; ++p) r.route().experts[p] = r.route().slots[p] = static_cast<int16_t>(p);
  });

  const Site reply = trials.site(1, Leg::kReply);
  check_forgery(trials, reply, kMisrouted, "another home", [](Record& r) { r.seal().home ^= 1; });
  check_forgery(trials, reply, kMisrouted, "another row", [](Record& r) { r.seal().row ^= 1; });
  check_forgery(trials, reply, kMisrouted, "another slice", [](Record& r) { r.seal().slice = 1; });
  check_forgery(trials, reply, kMisrouted, "another form",
                [](Record& r) { r.seal().form = Seal::Form::kSliceSum; });
  check_forgery(trials, reply, kMisrouted, "too many picks", [](Record& r) { r.seal().covers = 0x3F; });

  const Site relay = trials.site(1, Leg::kRelay);
  check_forgery(trials, relay, kMisrouted, "another origin", [](Record& r) { r.seal().origin = 0; });
  check_forgery(trials, relay, kDamaged, "a row past the tray", [](Record& r) { r.seal().row = 1 << 20; });
  check_forgery(trials, relay, kDamaged, "no such slice", [](Record& r) { r.seal().slice = 200; });
  check_forgery(trials, relay, kDamaged, "no pick", [](Record& r) { r.seal().covers = 0; });
  check_forgery(trials, relay, kMisrouted, "a row that was not sent", [](Record& r) { r.seal().row = 7; });
  check_forgery(trials, trials.site(1, Leg::kShare), kMisrouted, "another origin",
                [](Record& r) { r.seal().origin = 0; });
}

// Rank 0's row 1 is padding. Rank 1 writes into its tray, and rank 2 relays to it.
TEST_P(Faults, AReplyThatWasNotAskedForIsBlamedOnItsOrigin) {
  Trials trials = open({.layout = kTwoByTwo, .rule = kRule}, {.group_rows = {2}, .padding_period = 2});
  ClusterRank& intruder = trials.ranks.cluster[1];
  const auto check = [&](Fault::Kind kind, int row, int pick) {
    intruder.stream.tap = [&](const ExchangeOp& op) {
      const auto* args = std::get_if<ReplyArgs>(&op.args);
      if (args == nullptr || args->turn.layer != 0) return;
      const ExpertPort& port = args->port;
      Record record{std::vector<std::byte>(port.reply_bytes())};
      record.seal() = {.stamp = make_stamp(intruder.read(args->turn.step, 1)[0], args->turn.index),
                       .row = row,
                       .origin = 1,
                       .covers = static_cast<uint16_t>(1 << pick),
                       .form = Seal::Form::kPick};
      record.reseal();
      intruder.write(intruder.read(port.trays, 1)[0] + port.place(row, 0, pick) * record.bytes.size(),
                     record.bytes);
    };
    EXPECT_TRUE(trials.judge(trials.run(), {kind, {1, 1}, 0})) << "row " << row << ", pick " << pick;
    intruder.stream.tap = nullptr;
    trials.ranks.cluster.restart();
  };
  check(kMisrouted, 1, 0);
  ASSERT_GE(trials.batch.picks[0][kRule.picks - 1], ExpertId{16})
      << "the last pick must be in the other node";
  for (int pick = 0; pick < kRule.picks; ++pick) {
    if (trials.batch.picks[0][pick] >= ExpertId{16}) check(kDoubled, 0, pick);
  }

  ASSERT_LT(trials.batch.picks[0][0], ExpertId{16}) << "the first pick must be in the home's node";
  const Site relay = trials.site(2, Leg::kRelay);
  check_forgery(trials, relay, kMisrouted, "a row of padding", [](Record& r) { r.seal().row = 1; });
  check_forgery(trials, relay, kMisrouted, "another node's pick", [](Record& r) { r.seal().covers = 1; });
}

// As if the holder had read other weights than those that it checksummed. The home, rank 3, hears from its
// gateway.
TEST_P(Faults, TheHomeSeesWhichWeightsWereApplied) {
  Trials trials =
      open({.layout = kTwoByTwo, .rule = kRule}, {.group_rows = {3, 0, 0, 3}, .first_experts = 6});
  for (const auto& [home, sender] : {std::pair(0, 0), std::pair(3, 1)}) {
    const Outcome outcome = trials.run_with(trials.site(home, Leg::kDispatch), random_, [](Parcel& parcel) {
      float& weight = parcel.records[0].route().weights[4];
      weight = std::nextafter(weight, 0.0F);
      parcel.records[0].reseal();
    });
    EXPECT_TRUE(trials.judge(outcome, {kDamaged, {sender, 1}, home}));
  }
}

TEST_P(Faults, ASignalMustFitItsBoxAndItsTurn) {
  Trials trials = open({.layout = kTwoByTwo, .rule = kRule}, {.group_rows = {8}});
  const auto check = [&](Fault::Kind kind, const char* what, void (*change)(Signal&)) {
    trials.ranks.cluster.restart([change](int, const BoxName& name, Signal& signal, std::span<std::byte>) {
      if (name.writer == 3 && name.kind == BoxName::Kind::kDispatch) change(signal);
    });
    EXPECT_TRUE(trials.judge(trials.run(), {kind, {3, 1}})) << what;
  };
  check(kDamaged, "more than the box holds", [](Signal& signal) { signal.count = 1 << 20; });
  check(kDamaged, "more than the step has", [](Signal& signal) { signal.count = 9; });
  check(kDamaged, "a negative count", [](Signal& signal) { signal.count = -1; });
  check(kDamaged, "another record size", [](Signal& signal) { signal.record_bytes += 16; });
  check(kStale, "a later stamp", [](Signal& signal) { ++signal.stamp; });
}

// Every row picks the first six experts, which rank 0 holds.
TEST_P(Faults, RanksMustAgreeWhereTheExpertsAre) {
  Trials trials =
      open({.layout = kTwoByTwo, .rule = kRule}, {.group_rows = {0, 0, 0, 3}, .first_experts = 6});
  Cluster& cluster = trials.ranks.cluster;
  SlotId* slot = trials.ranks.tables(3).placement + 2;
  ExpertId* held = trials.ranks.tables(0).held + 2;
  const auto check = [&](const char* message) {
    for (const Fault& fault : trials.run().faults) EXPECT_EQ(describe(fault), message);
    cluster[3].write(slot, {SlotId{2}});
    cluster[0].write(held, {ExpertId{2}});
    cluster.restart();
  };

  cluster[3].write(slot, {SlotId{10}});
  check("rank 1 got a misrouted row for expert 2 from rank 3 in layer 0");
  cluster[3].write(slot, {SlotId{32}});
  check("rank 3 got a misrouted row for expert 2 from rank 3 in layer 0");
  cluster[0].write(held, {ExpertId{7}});
  check("rank 0 got a misrouted row for expert 2 from rank 3 in layer 0");
  check("none");

  // The expert is replaced after its tokens were accepted. Rank 1 is the gateway of their home.
  cluster[0].stream.tap = [&](const ExchangeOp& op) {
    if (std::holds_alternative<ReplyArgs>(op.args)) cluster[0].write(held - 2, {ExpertId{7}});
  };
  check("rank 1 got a misrouted row for expert 0 from rank 0 in layer 0");
}

// Rank 1 waits for rank 3, its gateway, which waits for rank 2. Only rank 2 may be blamed.
TEST_P(Faults, ARankThatFreezesIsNamedByAll) {
  MoeRanks ranks(
      GetParam(),
      {.layout = kTwoByTwo, .rule = kRule, .timeout_seconds = backend().traits().host_memory ? 3 : 0.5});
  const Batch batch = ranks.make_batch({.group_rows = {2}}, 1);
  constexpr int kFrozen = 2;
  std::latch others(3);
  ranks.cluster[kFrozen].stream.tap = [&](const ExchangeOp& op) {
    if (std::holds_alternative<ReplyArgs>(op.args)) others.wait();
  };
  ranks.cluster.each([&](ClusterRank& rank) {
    const Fault fault = ranks.run(rank, batch, kLowLatency);
    if (rank.index != kFrozen) others.count_down();
    EXPECT_TRUE(Verdict(kSilent, {kFrozen, 1}).fits(fault)) << describe(fault);
  });
}

TEST_P(Faults, StoppingEndsAWait) {
  MoeRanks ranks(GetParam(), {.layout = {.groups = 2}, .rule = kRule});
  const Batch batch = ranks.make_batch({.group_rows = {2}}, 1);
  ranks.cluster.each([&](ClusterRank& rank) {
    if (rank.index == 0) {
      EXPECT_EQ(describe(ranks.run(rank, batch, kLowLatency)),
                "rank 0 was stopped while waiting for rank 1 in layer 0");
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      ranks.cluster[0].exchange.stop();
    }
  });
}

class Probe : public BackendTest {
 protected:
  void open(const ExchangePlan& plan) {
    cluster_.reset();
    cluster_.emplace(GetParam(), plan);
    scratch_.resize(cluster_->size());
    cluster_->each([&](ClusterRank& rank) {
      scratch_[rank.index] = rank.take(probe_bytes(*rank.backend, cluster_->plan()));
    });
  }

  static ExchangePlan plan_for(const Layout& layout, const RoutingRule& rule = kRule) {
    return {.layout = layout,
            .hidden = 96,
            .vocabulary = 203,
            .rule = rule,
            .lanes = 2,
            .group_rows = 16,
            .logit_rows = 4,
            .low_latency_rows = 1,
            .high_throughput_rows = 16,
            .round_picks = 16};
  }

  // The ranks' errors, a line each.
  std::string run() {
    std::vector<std::string> errors(cluster_->size());
    cluster_->each([&](ClusterRank& rank) {
      try {
        probe(rank.exchange, scratch_[rank.index]);
      } catch (const Error& error) {
        errors[rank.index] = error.what() + std::string("\n");
      }
    });
    return std::accumulate(errors.begin(), errors.end(), std::string());
  }

  std::string run_with(const Site& site, bool reseal) {
    Random random(1);
    const Sabotage sabotage(*cluster_, site, random, [&](Parcel& parcel) {
      parcel.records[0].bytes.back() ^= std::byte{0x20};
      if (reseal) parcel.records[0].reseal();
    });
    return run();
  }

  std::optional<Cluster> cluster_;
  std::vector<Scratch> scratch_;
};

TEST_P(Probe, PassesOnSoundRanks) {
  for (const ExchangePlan& plan :
       {plan_for({.groups = 3}), plan_for({.group_size = 8, .expert_slices = 2, .nodes = 2}, kV3Rule),
        plan_for({.group_size = 2, .expert_slices = 2}), plan_for({.groups = 2, .group_size = 2}, {})}) {
    open(plan);
    EXPECT_EQ(run(), "") << describe(plan.layout);
  }
}

TEST_P(Probe, ReachesEveryPairOfRanksInEachLaneAndMode) {
  open(plan_for({.groups = 5, .nodes = 5}));
  std::array<std::set<std::tuple<int, int, int>>, 5> heard;
  cluster_->restart([&](int node, const BoxName& name, Signal& signal, std::span<std::byte>) {
    if (name.kind == BoxName::Kind::kRelay && signal.count > 0)
      heard[node].emplace(name.writer, name.lane, name.set);
  });
  EXPECT_EQ(run(), "");
  cluster_->restart();
  for (const auto& senders : heard) EXPECT_EQ(senders.size(), 4U * 2 * 2);
}

TEST_P(Probe, NamesTheModeAndTheRanks) {
  ExchangePlan plan = plan_for({.groups = 2, .group_size = 2, .nodes = 2});
  open(plan);
  EXPECT_THAT(run_with({1, Leg::kDispatch, 0}, false), AllOf(HasSubstr("low-latency exchange failed"),
                                                             HasSubstr("damaged"), HasSubstr("from rank 1")));
  EXPECT_THAT(
      run_with({3, Leg::kShare, 1}, false),
      AllOf(HasSubstr("tensor-parallel exchange for the second micro-batch"), HasSubstr("from rank 3")));
  // No checksum shows these.
  EXPECT_THAT(run_with({3, Leg::kShare, 0}, true), HasSubstr("rank 2 got wrong values from ranks 2 to 3"));
  plan.low_latency_rows = 0;
  open(plan);
  EXPECT_THAT(run_with({1, Leg::kRelay, 2}, true),
              HasSubstr("high-throughput exchange failed: rank 3 got wrong values"));
}

// The reference has the same checks as the CPU.
BALEEN_ON_TUNED_BACKENDS(Faults);
BALEEN_ON_ALL_BACKENDS(Probe);

}  // namespace
}  // namespace baleen::test
