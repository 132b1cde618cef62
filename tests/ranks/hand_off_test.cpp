// A prompt's KV goes from one engine to another, over UCX.

#include <gmock/gmock.h>

#include <atomic>
#include <latch>

#include "engine/requests.h"
#include "ranks/experts.h"
#include "request/complete.h"
#include "support/backends.h"

namespace baleen::test {
namespace {

using testing::HasSubstr;

class HandOff : public BackendTest {
 protected:
  // Small parcels, so that a prompt takes many.
  EngineOptions options(const Layout& layout, bool gives) const {
    EngineOptions chosen = small_steps(layout);
    chosen.dual_batch = layout.ranks() > 1;
    chosen.fp8_cache = fp8_cache_;
    chosen.hand_off = {
        .gives = gives, .takes = !gives, .lease_seconds = lease_seconds_, .parcel_bytes = 64 << 10};
    return chosen;
  }

  void start(const EngineOptions& giving, const EngineOptions& taking) {
    prefill_.reset();
    decode_.reset();
    prefill_.emplace(GetParam(), model_, giving, Cluster::Extras{.hand_off = site_});
    decode_.emplace(GetParam(), model_, taking);
  }
  void start(const Layout& giving = {}, const Layout& taking = {}) {
    start(options(giving, true), options(taking, false));
  }

  Engine& prefill() { return prefill_->engine(); }
  Engine& decode() { return decode_->engine(); }

  // The two halves of each request, in new rooms.
  struct Halves {
    std::vector<Request> offers;
    std::vector<Request> claims;
  };
  Halves halve(const std::vector<Request>& requests, bool held_open = true) {
    Halves halves{requests, requests};
    for (size_t i = 0; i < requests.size(); ++i) {
      const HandOffKey key{++rooms_};
      Request& offer = halves.offers[i];
      offer.offer = {key, held_open};
      offer.min_tokens = 0;
      offer.max_tokens = 1;
      offer.forced.clear();
      halves.claims[i].claim = {key, "127.0.0.1", prefill().info().hand_off_port};
    }
    return halves;
  }

  std::vector<Update> hand_over(const std::vector<Request>& requests) {
    const Halves halves = halve(requests);
    std::vector<Pending> offers = submit(prefill(), halves.offers);
    std::vector<Update> results = complete(decode(), halves.claims);
    for (Pending& offer : offers) EXPECT_EQ(offer.result.get().error, "");
    expect_all_free();
    return results;
  }

  std::vector<Update> alone(const std::vector<Request>& requests, const Layout& layout = {}) {
    EngineOptions plain = options(layout, false);
    plain.hand_off = {};
    return complete(Cluster(GetParam(), model_, plain).engine(), requests);
  }

  void expect_all_free() {
    for (std::optional<Cluster>* side : {&prefill_, &decode_}) {
      EXPECT_TRUE(eventually([&] {
        const ServiceStats stats = *side ? (*side)->engine().stats() : ServiceStats();
        return stats.used_pages + stats.used_window_pages + stats.running + stats.waiting +
                   stats.hand_offs.leased + stats.hand_offs.awaited ==
               0;
      })) << (side == &prefill_ ? "prefill" : "decode");
    }
  }

  static std::string error_of(Engine& engine, const Request& request) {
    const Update update = submit(engine, {request}).front().result.get();
    EXPECT_TRUE(update.hand_off_failed && update.tokens.empty());
    return update.error;
  }

  // Holds the third parcel back until `resumed_`.
  void stall_a_transfer() {
    site_.inspector = [this](std::span<std::byte>) {
      if (++parcels_ != 3) return;
      stalled_.count_down();
      resumed_.wait();
    };
  }

  TinyModel model_{"v3"};
  std::vector<Request> requests_ = make_requests(12, 512);
  bool fp8_cache_ = false;
  double lease_seconds_ = 60;
  HandOffSite site_;
  uint64_t rooms_ = 0;
  std::atomic<int> parcels_ = 0;
  std::latch stalled_{1};
  std::latch resumed_{1};
  std::optional<Cluster> prefill_;
  std::optional<Cluster> decode_;
};

TEST_P(HandOff, GivesTheBitsOfOneServerAndRedoesNoPromptToken) {
  for (const bool fp8_cache : {false, true}) {
    fp8_cache_ = fp8_cache;
    const std::vector<Update> expected = alone(requests_);
    start();
    EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
    EXPECT_EQ(prefill().stats().hand_offs.given, 12);
    const int64_t bytes = decode().stats().hand_offs.taken_bytes;

    // Now decode has the whole pages of each prompt.
    std::atomic<int> prompt_rows = 0;
    std::atomic<int> generated_rows = 0;
    decode().observe_routing([&](const RoutingReport& step) {
      prompt_rows += step.prompt_rows;
      generated_rows += step.generated_rows;
    });
    EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
    decode().observe_routing({});
    EXPECT_EQ(prompt_rows, 0);
    EXPECT_GT(generated_rows, 0);
    EXPECT_LT(decode().stats().hand_offs.taken_bytes - bytes, bytes / 2);
  }
}

// The second time, decode has pages of its own for each prompt, and needs only the rest and the windows.
TEST_P(HandOff, WindowsHalfFilledPoolsAndTheDraftLayersKvGoToo) {
  make_guessable(requests_);
  for (const auto& [name, drafts, fp8_cache, group_size] :
       {std::tuple{"v4", 0, true, 1}, {"v4", 2, false, 2}, {"v32", 3, true, 1}, {"gpt_oss", 0, true, 2}}) {
    SCOPED_TRACE(fmt::format("{} with {} drafts", name, drafts));
    prefill_.reset();
    decode_.reset();
    model_ = TinyModel(name);
    fp8_cache_ = fp8_cache;
    const Layout layout{.group_size = group_size};
    const std::vector<Update> expected = alone(requests_, layout);
    ask_for_drafts(model_.config, drafts);
    start(layout, layout);
    for (int turn = 0; turn < 2; ++turn) EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
    EXPECT_EQ(decode().stats().drafts.accepted > 0, drafts > 0);
  }
}

TEST_P(HandOff, TheSidesMayDifferInGroupsAndNodes) {
  const std::vector<Update> expected = alone(requests_);
  start({.groups = 2, .nodes = 2}, {});
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
  start({}, {.groups = 4, .nodes = 2});
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
  start({.nodes = 2, .ffn_ranks = 2, .ffn_nodes = 1},
        {.groups = 2, .nodes = 2, .ffn_ranks = 1, .ffn_nodes = 1});
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
}

TEST_P(HandOff, EveryMemberOfAGroupGetsItsHeads) {
  for (const char* name : {"v3", "granite"}) {
    model_ = TinyModel(name);
    const std::vector<Update> expected = alone(requests_, {.group_size = 2});
    start({.group_size = 2}, {.group_size = 2, .nodes = 2});
    EXPECT_EQ(first_difference(hand_over(requests_), expected), "") << name;
  }
}

// In a model of one layer the KV owes nothing to the slicing, and a forced token leaves the last state
// unused. So heads that are cut anew must give the bits of a decode server alone.
TEST_P(HandOff, HeadsAreCutAnewBetweenGroupsOfDifferentSizes) {
  model_ = TinyModel("granite", R"({"num_hidden_layers": 1})");
  for (Request& request : requests_) {
    request.forced = {7};
    request.prompt_logprobs.reset();
  }
  for (const auto& [from, to, fp8_cache] :
       {std::tuple{1, 2, false}, {2, 1, true}, {4, 1, false}, {1, 4, true}}) {
    fp8_cache_ = fp8_cache;
    const std::vector<Update> expected = alone(requests_, {.group_size = to});
    start({.group_size = from}, {.group_size = to});
    EXPECT_EQ(first_difference(hand_over(requests_), expected), "") << from << " to " << to;
  }
}

TEST_P(HandOff, SmallPoolsMakeBothSidesWaitAndNeitherFail) {
  requests_ = make_requests(40, 512);
  const std::vector<Update> expected = alone(requests_);
  EngineOptions giving = options({}, true);
  EngineOptions taking = options({}, false);
  giving.kv_cache_tokens = taking.kv_cache_tokens = 304;
  start(giving, taking);
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
}

TEST_P(HandOff, SmallPoolsWithWindowsAndDrafts) {
  model_ = TinyModel("v4");
  requests_ = make_requests(40, 512);
  make_guessable(requests_);
  const std::vector<Update> expected = alone(requests_);
  ask_for_drafts(model_.config, 3);
  EngineOptions giving = options({}, true);
  EngineOptions taking = options({}, false);
  giving.kv_cache_tokens = taking.kv_cache_tokens = 304;
  giving.page_size = taking.page_size = 2;
  start(giving, taking);
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
}

TEST_P(HandOff, ForcedTokensCarryOnAsIfTheyHadBeenDrawn) {
  std::vector<Update> expected = alone(requests_);
  for (size_t i = 0; i < requests_.size(); ++i) {
    std::vector<ScoredToken>& tokens = expected[i].tokens;
    for (size_t taken = 1 + i % (tokens.size() - 1); taken > 0; --taken) {
      requests_[i].forced.push_back(tokens.front().token);
      tokens.erase(tokens.begin());
    }
  }
  EXPECT_EQ(first_difference(alone(requests_), expected), "");
  start();
  EXPECT_EQ(first_difference(hand_over(requests_), expected), "");
}

TEST_P(HandOff, AClaimMayComeBeforeItsOfferOrAfterItsAnswer) {
  const std::vector<Update> expected = alone(requests_);
  start();
  const Halves early = halve(requests_);
  auto results = std::async(std::launch::async, [&] { return complete(decode(), early.claims); });
  EXPECT_TRUE(eventually([&] { return decode().stats().hand_offs.awaited == 12; }));
  EXPECT_EQ(decode().stats().used_pages, 0);
  complete(prefill(), early.offers);
  EXPECT_EQ(first_difference(results.get(), expected), "");

  const Halves late = halve(requests_, false);
  complete(prefill(), late.offers);
  EXPECT_GT(prefill().stats().used_pages, 0);
  EXPECT_EQ(first_difference(complete(decode(), late.claims), expected), "");
  expect_all_free();
}

TEST_P(HandOff, LeasesThatNobodyTakesOrThatAreDroppedFreeTheirPages) {
  lease_seconds_ = 0.3;
  start();
  const Halves halves = halve(std::vector(1000, requests_[4]), false);
  for (ptrdiff_t first = 0; first < 1000; first += 250) {
    complete(prefill(), {halves.offers.begin() + first, halves.offers.begin() + first + 250});
    for (const Pending& claim :
         submit(decode(), {halves.claims.begin() + first + 125, halves.claims.begin() + first + 250}))
      decode().cancel(claim.id);
  }
  expect_all_free();
  EXPECT_GE(prefill().stats().hand_offs.expired, 500);
  EXPECT_THAT(error_of(decode(), halves.claims[0]), HasSubstr("not claimed within 0.3 s"));
  EXPECT_THAT(error_of(decode(), halve({requests_[4]}).claims[0]), HasSubstr("no request for room"));
}

TEST_P(HandOff, ACancelOnEitherSideReachesTheOther) {
  lease_seconds_ = 1e4;
  EngineOptions taking = options({}, false);
  taking.max_num_seqs = 1;
  start(options({}, true), taking);
  // While this has the only seat, claims wait.
  const auto endless = submit(decode(), {{.prompt = {1}, .max_tokens = 4000}});
  const Halves halves = halve({requests_[0], requests_[2]});
  auto offers = submit(prefill(), halves.offers);
  auto claims = submit(decode(), halves.claims);
  EXPECT_TRUE(eventually([&] { return prefill().stats().hand_offs.leased == 2; }));
  decode().cancel(claims[0].id);
  prefill().cancel(offers[1].id);
  EXPECT_THAT(offers[0].result.get().error, HasSubstr("gave up its claim"));
  EXPECT_THAT(claims[1].result.get().error, HasSubstr("was cancelled"));
  decode().cancel(endless[0].id);
  expect_all_free();
}

TEST_P(HandOff, ADamagedParcelIsNeverDecodedFrom) {
  const std::vector<Update> expected = alone({requests_[0]});
  site_.inspector = [this](std::span<std::byte> load) {
    if (++parcels_ == 5) load[load.size() / 2] ^= std::byte{1};
  };
  for (const bool recompute : {false, true}) {
    EngineOptions taking = options({}, false);
    taking.hand_off.recompute = recompute;
    start(options({}, true), taking);
    parcels_ = 0;
    const Halves halves = halve({requests_[0]});
    submit(prefill(), halves.offers);
    if (recompute) {
      EXPECT_EQ(first_difference(complete(decode(), halves.claims), expected), "");
    } else {
      EXPECT_THAT(error_of(decode(), halves.claims[0]), HasSubstr("was damaged on its way"));
    }
    EXPECT_EQ(decode().stats().hand_offs.failed, 1);
    // Nor do the pages that did arrive serve as a prefix.
    EXPECT_EQ(first_difference(complete(decode(), {requests_[0]}), expected), "");
    expect_all_free();
  }
}

TEST_P(HandOff, ALateParcelCannotTouchThePagesNextOwner) {
  Request next = requests_[0];
  std::ranges::reverse(next.prompt);
  const std::vector<Update> expected = alone({next});
  stall_a_transfer();
  EngineOptions taking = options({}, false);
  taking.kv_cache_tokens = 304;
  start(options({}, true), taking);
  const Halves halves = halve({requests_[0]});
  auto offers = submit(prefill(), halves.offers);
  auto claims = submit(decode(), halves.claims);
  stalled_.wait();
  decode().cancel(claims[0].id);
  EXPECT_EQ(first_difference(complete(decode(), {next}), expected), "");

  resumed_.count_down();
  offers[0].result.wait();
  // This one's parcels come after the late ones, and it takes the only pages that are not kept for `next`.
  hand_over({requests_[1]});
  const std::vector<Update> again = complete(decode(), {next});
  EXPECT_GT(again[0].cached_tokens, 200);
  EXPECT_EQ(first_difference(again, expected), "");
}

TEST_P(HandOff, ATransferThatStandsStillFailsInBoundedTime) {
  stall_a_transfer();
  EngineOptions taking = options({}, false);
  taking.hand_off.lease_seconds = 2;
  start(options({}, true), taking);
  const Halves halves = halve({requests_[0]}, false);
  complete(prefill(), halves.offers);
  EXPECT_THAT(error_of(decode(), halves.claims[0]), HasSubstr("no KV has come for 2 s"));
  resumed_.count_down();
  expect_all_free();
}

TEST_P(HandOff, ALostServerEndsItsClaims) {
  start();
  const Halves halves = halve({requests_[0], requests_[1]});
  auto claims = submit(decode(), {halves.claims[0]});
  EXPECT_TRUE(eventually([&] { return decode().stats().hand_offs.awaited == 1; }));
  prefill_.reset();
  EXPECT_THAT(claims[0].result.get().error, HasSubstr("no KV came from the prefill server at 127.0.0.1"));
  EXPECT_THAT(error_of(decode(), halves.claims[1]), HasSubstr("no KV came"));
  expect_all_free();
}

TEST_P(HandOff, AnotherPromptModelOrCacheIsRefusedByName) {
  start();
  Halves halves = halve({requests_[0]}, false);
  complete(prefill(), halves.offers);
  ++halves.claims[0].prompt[100];
  EXPECT_THAT(error_of(decode(), halves.claims[0]), HasSubstr("differ from token 100 on"));
  expect_all_free();

  site_.terms = {{"the weights", "others"}};
  EngineOptions taking = options({}, false);
  taking.fp8_cache = true;
  taking.page_size = 8;
  start(options({}, true), taking);
  EXPECT_THAT(
      error_of(decode(), halve({requests_[0]}).claims[0]),
      testing::AllOf(HasSubstr("the weights"), HasSubstr("--kv-cache-dtype"), HasSubstr("--block-size")));

  start();
  decode_.reset();
  TinyModel drafting("v3");
  ask_for_drafts(drafting.config, 1);
  decode_.emplace(GetParam(), drafting, options({}, false));
  EXPECT_THAT(error_of(decode(), halve({requests_[0]}).claims[0]), HasSubstr("--speculative-config"));
  decode_.reset();
}

BALEEN_ON_TUNED_BACKENDS(HandOff);

}  // namespace
}  // namespace baleen::test
