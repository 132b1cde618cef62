// HTTP itself, and clients that misbehave.

#include <deque>
#include <latch>

#include "server/test_server.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;
using Connections = ServerTest;

constexpr std::string_view kChunkedHead =
    "POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
// About 30 MB of chunks, far more than the sockets' buffers hold.
constexpr int kLongAnswer = 50'000;
constexpr std::string_view kLongStream =
    R"({"prompt": "x", "stream": true, "max_tokens": 50001, "logprobs": 20})";

std::string padded(size_t bytes) { return std::string(kPrompt).append(bytes - kPrompt.size(), ' '); }

TEST_F(Connections, AByteOrderMarkAndAChunkedBodyAreOrdinary) {
  Client client(port());
  EXPECT_EQ(client.post(kCompletions, "\xEF\xBB\xBF{\r\n\"prompt\": \"xy\"\r\n}\r\n").status, 200);
  const std::string request =
      std::string(kChunkedHead) + "5;note=1\r\n{\"pro\r\nB\r\nmpt\": \"xy\"}\r\n0\r\nTrailer: 1\r\n\r\n";
  for (const char byte : request) client.send({&byte, 1});
  EXPECT_EQ(client.receive().status, 200);
  EXPECT_EQ(engine.request(0).prompt, engine.request(1).prompt);
}

TEST_F(Connections, ExpectContinueIsAnsweredBeforeTheBody) {
  options.limits.body_bytes = 100;
  const auto head = [](size_t length) {
    return fmt::format("POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
                       length);
  };
  Client client(port());
  client.send(head(kPrompt.size()));
  EXPECT_EQ(client.receive_head().status, 100);
  client.send(kPrompt);
  EXPECT_EQ(client.receive().status, 200);
  client.send(head(101));
  EXPECT_TRUE(is_error(client.receive(), 413, nullptr, "100 B"));
}

TEST_F(Connections, PipelinedRequestsAreAnsweredInOrder) {
  Client client(port());
  begin(client, kCompletions, merged(kPrompt, R"({"stream": true})"));
  client.send("\r\n" + http_request("GET", "/nowhere") + http_request("HEAD", "/version") +
              http_request("DELETE", "/generate") +
              http_request("GET", "/health", "", "Connection: close\r\n"));
  engine.emit(0, {TinyTokenizer::kEos}, Finish::kStop);
  EXPECT_EQ(client.receive().events().size(), 1U);
  EXPECT_TRUE(is_error(client.receive(), 404, nullptr, "/nowhere"));
  EXPECT_NE(client.receive_head().headers["content-length"], "0");
  Answer wrong_method = client.receive();
  EXPECT_TRUE(is_error(wrong_method, 405, nullptr));
  EXPECT_EQ(wrong_method.headers["allow"], "POST, PUT");
  EXPECT_EQ(client.receive().status, 200);
  EXPECT_EQ(client.receive_rest(), "");
}

TEST_F(Connections, AnOldClientGetsAStreamWithoutChunks) {
  const std::string body = merged(kPrompt, R"({"stream": true})");
  Client client(port());
  client.send(
      fmt::format("POST /v1/completions HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", body.size(), body));
  const Answer answer = client.receive();
  EXPECT_FALSE(answer.headers.contains("transfer-encoding"));
  EXPECT_EQ(answer.events().size(), 16U);
}

TEST_F(Connections, AClientThatClosesItsOwnHalfStillGetsAnAnswerThatNeedsNoEngine) {
  Client client(port());
  client.begin_post("/tokenize", kPrompt);
  client.finish_sending();
  EXPECT_EQ(client.receive().json()["count"], 3);
}

TEST_F(Connections, BadHttpIsRefusedAndTheNextClientIsServed) {
  options.limits.body_bytes = 1000;
  const std::pair<std::string, int> cases[] = {
      {"\x16\x03\x01 not http\r\n\r\n", 400},
      {"POST /v1/completions HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"POST /v1/completions HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
       400},
      {"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400},
      {std::string(kChunkedHead) + "zz\r\n", 400},
      {std::string(kChunkedHead) + "3E9\r\n" + padded(1001) + "\r\n0\r\n\r\n", 413},
      {std::string(kChunkedHead) + "1;" + std::string(100'000, 'x'), 400},
      // Sent whole before anything is read, as many clients do.
      {http_request("POST", kCompletions, padded(20 * kMiB)), 413},
      {http_request("POST", kCompletions, kPrompt, "Content-Encoding: gzip\r\n"), 415},
      {http_request("GET", "/health", "", "X: " + std::string(40'000, 'x') + "\r\n"), 431},
      {http_request("GET", "/" + std::string(40'000, 'x')), 431},
  };
  for (const auto& [request, status] : cases) {
    SCOPED_TRACE(request.substr(0, 100));
    Client client(port());
    client.send(request);
    EXPECT_TRUE(is_error(client.receive(), status, nullptr));
    EXPECT_EQ(client.receive_rest(), "");
    EXPECT_EQ(post(kCompletions, padded(1000)).status, 200);
  }
}

TEST_F(Connections, SlowAndSilentClientsAreLetGo) {
  options.limits.stall_time = 50ms;
  options.limits.idle_time = 1s;
  Client silent(port());
  for (const char* part : {"POST /v1/comp", "POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"}) {
    Client slow(port());
    slow.send(part);
    EXPECT_TRUE(is_error(slow.receive(), 408, nullptr));
  }
  // Waiting for the engine is not stalling.
  Client waiting(port());
  begin(waiting, kCompletions, kPrompt);
  EXPECT_EQ(silent.receive_rest(), "");
  engine.emit(0, {TinyTokenizer::kEos}, Finish::kStop);
  EXPECT_EQ(waiting.receive().status, 200);
}

TEST_F(Connections, OnePastTheLimitIsToldSo) {
  options.limits.connections = 1;
  {
    Client first(port());
    EXPECT_EQ(first.get("/health").status, 200);
    EXPECT_TRUE(is_error(get("/health"), 503, nullptr, "limit of 1 connections"));
  }
  EXPECT_TRUE(eventually([&] { return get("/health").status == 200; }));
}

TEST_F(Connections, LargeBodiesShareABudget) {
  options.limits.all_bodies_bytes = 300'000;
  Client first(port());
  begin(first, kCompletions, padded(200'000));
  EXPECT_TRUE(is_error(post("/tokenize", padded(200'000)), 503, nullptr, "large requests"));
  EXPECT_EQ(post("/tokenize", kPrompt).status, 200);
  engine.emit(0, {}, Finish::kLength);
  first.receive();
  EXPECT_TRUE(eventually([&] { return post("/tokenize", padded(200'000)).status == 200; }));
}

TEST_F(Connections, AClientThatLeavesIsCancelledWithNothingBeingWritten) {
  for (const bool stream : {false, true}) {
    for (const bool running : {false, true}) {
      const std::string id = fmt::format("{}-{}", stream, running);
      size_t number = 0;
      {
        Client client(port());
        const std::string body = merged(kPrompt, Json({{"stream", stream}, {"n", 2}}).dump());
        number = begin(client, kCompletions, body, "X-Request-Id: " + id + "\r\n");
        if (running) engine.emit(number, {'a'});
      }
      EXPECT_EQ(logged(id)["outcome"], "client_left");
      EXPECT_TRUE(engine.cancelled(number) && engine.cancelled(number + 1)) << id;
    }
  }
}

TEST_F(Connections, AClientThatStopsReadingHoldsUpNobodyAndLosesNothing) {
  Client slow(port());
  begin(slow, kCompletions, kLongStream);
  engine.emit(0, std::vector<TokenId>(kLongAnswer, 'a'));
  engine.emit(0, {'z'}, Finish::kLength);
  engine.answer_with({'b'});
  EXPECT_EQ(complete(R"({"stream": true})").events().size(), 16U);

  const std::string body = slow.receive().body;
  int chunks = 0;
  for (size_t at = 0; (at = body.find(R"("text":"a")", at)) != std::string::npos; ++at) ++chunks;
  EXPECT_EQ(chunks, kLongAnswer);
  EXPECT_TRUE(body.ends_with("data: [DONE]\n\n"));
}

TEST_F(Connections, AClientThatNeverReadsIsDroppedWithItsAnswerUnmade) {
  options.limits.stall_time = 200ms;
  Client stuck(port());
  begin(stuck, kCompletions, merged(kLongStream, R"({"n": 2})"), "X-Request-Id: stuck\r\n");
  engine.emit(0, std::vector<TokenId>(kLongAnswer + 1, 'a'), Finish::kLength);
  EXPECT_EQ(logged("stuck")["outcome"], "client_stalled");
  EXPECT_TRUE(engine.cancelled(1));

  // Had every chunk been queued regardless, this one would be logged as complete.
  Client finished(port());
  const size_t number = begin(finished, kCompletions, kLongStream, "X-Request-Id: finished\r\n");
  engine.emit(number, std::vector<TokenId>(kLongAnswer + 1, 'a'), Finish::kLength);
  EXPECT_EQ(logged("finished")["outcome"], "client_stalled");
}

// Holds up whoever renders a prompt, until released.
class BlockingEncoder : public PromptEncoder {
 public:
  explicit BlockingEncoder(const Tokenizer& tokenizer) : PromptEncoder(tokenizer, "") {}
  std::string chat_template() const override { return ""; }
  MarkedText render(const Chat&) const override {
    entered.count_down();
    released.wait();
    return MarkedText("x");
  }

  mutable std::latch entered{2};
  std::latch released{1};
};

TEST_F(Connections, HugePromptsHoldUpNoOtherRequest) {
  auto owned = std::make_unique<BlockingEncoder>(model.tokenizer);
  BlockingEncoder& encoder = *owned;
  model.encoder = std::move(owned);
  model.served.prompt_encoder = &encoder;
  std::deque<Client> huge;
  for (int i = 0; i < 2; ++i)
    huge.emplace_back(port()).begin_post(kChat, std::string(kMessages).append(100'000, ' '));
  encoder.entered.wait();
  EXPECT_EQ(complete(R"({"stream": true})").events().size(), 16U);
  encoder.released.count_down();
  for (Client& client : huge) EXPECT_EQ(client.receive().status, 200);
}

TEST_F(Connections, APortInUseIsAnErrorAtOnce) {
  try {
    const Server second({.port = port()}, Log());
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find("--port"), std::string_view::npos) << error.what();
  }
}

}  // namespace
}  // namespace baleen
