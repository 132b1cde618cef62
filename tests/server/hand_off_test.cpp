// The fields that share a request between servers. The engine is scripted, so nothing connects anywhere.

#include "server/test_server.h"

namespace baleen {
namespace {

class HandOffFieldsTest : public ServerTest {
 protected:
  HandOffFieldsTest() { engine.share_prompts(); }

  Answer claim(const Json& changes) {
    const std::string room = merged(kPrompt, R"({"bootstrap_host": "localhost", "bootstrap_room": 7})");
    return post(kCompletions, merged(room, changes.dump()), "x-baleen-role: decode\r\n");
  }
  KvClaim last_claim() { return engine.request(engine.submitted() - 1).claim.value(); }
};

TEST_F(HandOffFieldsTest, OnlyLoopbackIsFollowedByDefaultHoweverAHostIsSpelt) {
  for (const char* host : {"localhost", "127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"}) {
    EXPECT_EQ(claim({{"bootstrap_host", host}}).status, 200) << host;
    EXPECT_EQ(last_claim().host, "127.0.0.1") << host;
  }
  const size_t submitted = engine.submitted();
  for (const char* host : {"192.0.2.1", "::ffff:192.0.2.1", "[2001:db8::1]"})
    EXPECT_TRUE(is_error(claim({{"bootstrap_host", host}}), 400, "bootstrap_host", "allowed-peers")) << host;
  for (const char* host : {"127.1", "0x7f000001", "localhost.example", "127.0.0.1 ", "::1%lo"})
    EXPECT_TRUE(is_error(claim({{"bootstrap_host", host}}), 400, "bootstrap_host", "IP address")) << host;
  EXPECT_EQ(engine.submitted(), submitted);
}

TEST_F(HandOffFieldsTest, TheOperatorsRangesReplaceLoopback) {
  model.served.hand_off.peers = AllowedPeers({"192.0.2.0/25", "2001:db8::/64"});
  for (const auto& [host, status] : {std::pair{"192.0.2.127", 200},
                                     {"192.0.2.128", 400},
                                     {"2001:db8::5", 200},
                                     {"2001:db8:0:1::5", 400},
                                     {"localhost", 400}}) {
    EXPECT_EQ(claim({{"bootstrap_host", host}}).status, status) << host;
  }
}

TEST_F(HandOffFieldsTest, ARoomKeepsAllItsDigitsAndABatchHasOneForEachPrompt) {
  EXPECT_EQ(claim({{"prompt", {"a", "b"}}, {"n", 2}, {"bootstrap_room", {1, INT64_MAX - 1}}}).status, 200);
  EXPECT_EQ(engine.request(1).claim.value().key, (HandOffKey{1, 1}));
  EXPECT_EQ(last_claim().key, (HandOffKey{INT64_MAX - 1, 3}));
  EXPECT_EQ(last_claim().port, 8998);

  EXPECT_TRUE(is_error(claim({{"bootstrap_room", {1, 2}}}), 400, "bootstrap_room", "2 entries"));
  EXPECT_TRUE(is_error(claim({{"bootstrap_room", -1}}), 400, "bootstrap_room"));
  EXPECT_TRUE(is_error(claim({{"bootstrap_port", 65536}}), 400, "bootstrap_port"));
  EXPECT_TRUE(is_error(complete(R"({"bootstrap_room": 1})"), 400, "bootstrap_room", "x-baleen-role"));
}

TEST_F(HandOffFieldsTest, AReceiptLeadsToTheRoomThatWasOffered) {
  Json receipt =
      complete(R"({"kv_transfer_params": {"do_remote_decode": true}})").json()["kv_transfer_params"];
  const Request offered = engine.request(0);
  EXPECT_EQ(offered.max_tokens, 1);
  receipt["remote_port"] = 5;
  const auto with_receipt = [&] { return complete(Json({{"kv_transfer_params", receipt}}).dump()); };
  EXPECT_EQ(with_receipt().status, 200);
  EXPECT_EQ(last_claim().key, offered.offer.value().key);

  receipt["remote_request_id"] = "cmpl-of-another-engine";
  EXPECT_TRUE(is_error(with_receipt(), 400, "kv_transfer_params.remote_request_id", "another's KV"));
  receipt["remote_host"] = "192.0.2.1";
  EXPECT_TRUE(is_error(with_receipt(), 400, "kv_transfer_params.remote_host", "allowed-peers"));
}

TEST_F(HandOffFieldsTest, ResumeIsRefusedWhereItCannotBeWhatWasSent) {
  const auto resume = [&](const char* entries) {
    return complete(
        fmt::format(R"({{"stream": true, "max_tokens": 3, "stop": "b", "resume": {}}})", entries));
  };
  EXPECT_TRUE(is_error(resume(R"([{"token_ids": [300]}])"), 400, "resume", "token id 300"));
  EXPECT_TRUE(is_error(resume(R"([{"token_ids": [98, 97]}])"), 400, "resume", "ends after 1"));
  EXPECT_TRUE(is_error(resume(R"([{"token_ids": [97, 97, 97]}])"), 400, "resume", "`ended` must be true"));
  EXPECT_TRUE(is_error(resume("[null, null]"), 400, "resume", "2 entries"));
  EXPECT_TRUE(is_error(complete(R"({"resume": [{"token_ids": [97]}]})"), 400, "resume", "stream"));
}

}  // namespace
}  // namespace baleen
