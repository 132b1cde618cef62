// The front end, over groups in two nodes.

#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "engine/channel.h"
#include "ranks/cluster.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

class RankServing : public BackendTest {
 protected:
  Cluster& cluster() {
    if (!cluster_) cluster_.emplace(GetParam(), model_, options_, extras_);
    return *cluster_;
  }
  Engine& engine(int node = 0) { return cluster().engine(node); }

  bool comes_true(const std::function<bool(const ServiceStats&)>& condition) {
    for (int tries = 0; tries < 20000 && !condition(engine().stats()); ++tries)
      std::this_thread::sleep_for(1ms);
    return condition(engine().stats());
  }

  TinyModel model_{"v3_wide", R"({"num_attention_heads": 2, "moe_intermediate_size": 32})"};
  EngineOptions options_ = small_steps({.groups = 2, .group_size = 2, .nodes = 2});
  Cluster::Extras extras_;
  std::optional<Cluster> cluster_;

  const Request brief_{.prompt = std::vector<TokenId>(20, 4), .max_tokens = 6, .logprobs = 1};
  const Request endless_{.prompt = {4, 8}, .max_tokens = 4000};
};

TEST_P(RankServing, TrafficGoesToOneGroupThenTheOtherThenNeither) {
  const Update first = complete(engine(), {brief_})[0];
  EXPECT_EQ(first.group, 0);
  EXPECT_EQ(engine().stats().groups[1].steps, 0);

  const Request no_tokens{.prompt = {4}, .max_tokens = 0};
  const int64_t steps = engine().stats().groups[0].steps;
  const Update second = complete(engine(), {no_tokens, brief_})[1];
  EXPECT_EQ(second.group, 1);
  EXPECT_EQ(second.tokens, first.tokens);
  EXPECT_LE(*second.scheduled, second.time);
  EXPECT_EQ(engine().stats().groups[0].steps, steps + 1);

  const auto kinds = engine().stats().step_kinds;
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(engine().stats().step_kinds, kinds);
  EXPECT_EQ(complete(engine(), {brief_})[0].tokens, first.tokens);
}

TEST_P(RankServing, ARequestGoesToTheLeastLoadedGroupAndCanBeCancelledThere) {
  std::vector<Pending> running = submit(engine(), {endless_, endless_, endless_});
  ASSERT_TRUE(comes_true([](const ServiceStats& stats) { return stats.running == 3; }));
  EXPECT_EQ(engine().stats().groups[0].running, 2);
  EXPECT_EQ(complete(engine(), {brief_})[0].group, 1);

  for (const Pending& request : running) engine().cancel(request.id);
  for (Pending& request : running) EXPECT_EQ(request.result.get().finish, Finish::kCancelled);
  EXPECT_EQ(engine().stats().used_pages, 0);
}

TEST_P(RankServing, TheQueueLimitCountsEveryGroup) {
  options_.max_num_seqs = 1;
  options_.max_waiting_requests = 2;
  submit(engine(), {endless_, endless_});
  ASSERT_TRUE(comes_true([](const ServiceStats& stats) { return stats.running == 2; }));
  submit(engine(), {endless_, endless_});
  EXPECT_EQ(engine().stats().groups[1].waiting, 1);
  EXPECT_THROW(submit(engine(), {brief_}), QueueFull);
}

TEST_P(RankServing, AFlushReachesEveryGroup) {
  const auto cached = [&] {
    const std::vector<Update> results = complete(engine(), {brief_, brief_});
    return std::vector{results[0].cached_tokens, results[1].cached_tokens};
  };
  EXPECT_THAT(cached(), ElementsAre(0, 0));
  EXPECT_THAT(cached(), ElementsAre(16, 16));
  engine().flush_prefix_cache();
  EXPECT_THAT(cached(), ElementsAre(0, 0));
  EXPECT_EQ(engine().stats().prefix_hit_tokens, 32);
}

TEST_P(RankServing, NodesTakeTheSmallestPool) {
  extras_.vary = [](int node, EngineOptions& options) { options.kv_cache_tokens = node == 1 ? 64 : 512; };
  EXPECT_EQ(engine().info().page_count, 4);
  EXPECT_EQ(engine().info().max_model_len, 64);
  EXPECT_THAT(engine().info().numerics, EndsWith("/attention-2"));
}

TEST_P(RankServing, OtherNodesTakeNoRequestsAndStopWithTheFirst) {
  EXPECT_THAT([&] { submit(engine(1), {brief_}); }, ThrowsMessage<Unavailable>(HasSubstr("node 0")));
  std::vector<Pending> running = submit(engine(), {endless_, endless_});
  engine(1).ask_to_stop();
  ASSERT_TRUE(comes_true([](const ServiceStats& stats) { return stats.stop_asked && stats.running == 2; }));
  EXPECT_FALSE(engine(1).wait(0s));

  engine().stop(20s);
  EXPECT_TRUE(engine(1).wait(20s));
  for (Pending& request : running) EXPECT_EQ(request.result.get().finish, Finish::kCancelled);
}

BALEEN_ON_TUNED_BACKENDS(RankServing);

TEST(Channel, CarriesMessagesOfAnySizeInPartsThatTheNetworkTakes) {
  const auto networks = make_local_networks(3);
  const auto failed = [](const std::string& cause) { ADD_FAILURE() << cause; };
  // With its length, the second fills its last part exactly.
  std::vector<std::string> texts = {std::string(5 * Channel::kPartBytes / 2, 'a'),
                                    std::string(2 * Channel::kPartBytes - sizeof(uint64_t), 'b'), "c"};
  texts[0].back() = 'z';

  std::multiset<std::string> heard;
  std::promise<void> all_heard;
  const Channel receiver(
      networks[1].get(), Topic::kRequests,
      [&](int /*from*/, ByteReader& message) {
        heard.insert(message.read<std::string>());
        if (heard.size() == texts.size()) all_heard.set_value();
      },
      failed);
  std::promise<size_t> first_part;
  networks[2]->listen(Topic::kRequests, [&, seen = 0](int, Network::Bytes, Network::Bytes body) mutable {
    if (seen++ == 0) first_part.set_value(body.size());
  });

  const Channel sender(networks[0].get(), Topic::kRequests, {}, failed);
  on_ranks(3, [&](int i) { sender.send(1, ByteWriter().write(texts[i])); });
  ASSERT_EQ(all_heard.get_future().wait_for(20s), std::future_status::ready);
  EXPECT_TRUE(heard == std::multiset(texts.begin(), texts.end()));
  sender.send(2, ByteWriter().write(texts[0]));
  EXPECT_EQ(first_part.get_future().get(), Channel::kPartBytes);
  networks[2]->listen(Topic::kRequests, {});
}

}  // namespace
}  // namespace baleen::test
