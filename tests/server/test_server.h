#pragma once

#include <gtest/gtest.h>

#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/client.h"
#include "server/server.h"
#include "server/tiny_model.h"

namespace baleen {

inline constexpr std::string_view kCompletions = "/v1/completions";
inline constexpr std::string_view kChat = "/v1/chat/completions";
inline constexpr std::string_view kPrompt = R"({"prompt": "xy"})";
inline constexpr std::string_view kMessages =
    R"({"messages": [{"role": "user", "content": "q"}], "max_tokens": 3})";

// The real server on a port of its own, over a scripted engine. It starts at its first use, so a test may
// change `options` and `model` before that.
class ServerTest : public testing::Test {
 public:
  ~ServerTest() override;

 protected:
  // Listening, but with no model yet.
  Server& server();
  uint16_t port();
  // Waits for `run` to return, and throws what it threw.
  void join() { running_.get(); }

  Answer get(std::string_view path, std::string_view headers = {});
  Answer post(std::string_view path, std::string_view body, std::string_view headers = {});
  // kPrompt or kMessages, with these changes.
  Answer complete(std::string_view changes = "{}") { return post(kCompletions, merged(kPrompt, changes)); }
  Answer chat(std::string_view changes = "{}") { return post(kChat, merged(kMessages, changes)); }
  // Sends a request that the engine holds, and returns its number there.
  size_t begin(Client& client, std::string_view path, std::string_view body, std::string_view headers = {});

  // Waits for the request's line in the log.
  Json logged(std::string_view request_id);
  std::vector<std::string> log_lines();

  ServerOptions options{.port = 0, .failure_time = {}, .handle_signals = false};
  TinyModel model;
  ScriptedService& engine = model.service;

 private:
  std::mutex mutex_;
  std::vector<std::string> lines_;
  std::optional<Server> server_;
  bool started_ = false;
  std::future<void> running_;
};

// An error in OpenAI's shape whose message holds `words`.
testing::AssertionResult is_error(const Answer& answer, int status, const Json& param,
                                  std::string_view words = "");

inline Json operator""_j(const char* text, size_t size) { return Json::parse(text, text + size); }

}  // namespace baleen
