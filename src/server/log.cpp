#include "server/log.h"

#include <fmt/chrono.h>
#include <poll.h>
#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/callback_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>

#include "core/error.h"
#include "http/message.h"
#include "server/json_writer.h"

namespace baleen {
namespace {

constexpr size_t kQueuedLines = 8192;  // past these, the oldest are lost
constexpr std::array<std::string_view, 4> kLevelNames = {"debug", "info", "warning", "error"};

std::string timestamp() {
  return fmt::format("{:%FT%T}Z",
                     std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now()));
}

std::string json_line(std::string_view level, std::string_view message, std::span<const LogField> fields) {
  JsonWriter out;
  out.begin_object().field("time", timestamp()).field("level", level).field("message", message);
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { out.field(field.name, value); }, field.value);
  }
  return out.end_object().take();
}

std::string text_value(const std::string& text) {
  const auto plain = [](char c) { return c > ' ' && c < 0x7F && c != '"' && c != '='; };
  return !text.empty() && std::ranges::all_of(text, plain) ? text : JsonWriter().value(text).take();
}
std::string text_value(int64_t number) { return fmt::to_string(number); }
std::string text_value(double number) { return fmt::to_string(number); }

std::string text_line(std::string_view level, std::string_view message, std::span<const LogField> fields) {
  std::string line = fmt::format("{} {:<7} {}", timestamp(), level, message);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  for (const LogField& field : fields) {
    line += fmt::format(" {}={}", field.name,
                        std::visit([](const auto& value) { return text_value(value); }, field.value));
  }
  return line;
}

// Waits for a slow reader while the log is open. Once it is closing, a reader that takes nothing for a second
// is given up, or the process could never exit.
class StandardError {
 public:
  explicit StandardError(const std::atomic<bool>& closing) : closing_(closing) {}

  void operator()(std::string_view line) {
    const std::string ended = std::string(line) + '\n';
    // A pipe that is ready takes this much without blocking.
    for (size_t at = 0; at < ended.size() && await_reader(); at += PIPE_BUF) {
      std::fwrite(ended.data() + at, 1, std::min<size_t>(PIPE_BUF, ended.size() - at), stderr);
    }
  }

 private:
  bool await_reader() {
    pollfd ready{.fd = STDERR_FILENO, .events = POLLOUT};
    while (!abandoned_) {
      const bool last_chance = closing_;
      if (poll(&ready, 1, 1000) != 0) return true;
      abandoned_ = last_chance;
    }
    return false;
  }

  const std::atomic<bool>& closing_;
  bool abandoned_ = false;
};

}  // namespace

LogLevel parse_log_level(std::string_view name) {
  static constexpr std::pair<std::string_view, LogLevel> kNames[] = {
      {"trace", LogLevel::kDebug},    {"debug", LogLevel::kDebug},     {"info", LogLevel::kInfo},
      {"warn", LogLevel::kWarning},   {"warning", LogLevel::kWarning}, {"error", LogLevel::kError},
      {"critical", LogLevel::kError}, {"off", LogLevel::kOff}};
  for (const auto& [known, level] : kNames) {
    if (http::equal_ignoring_case(name, known)) return level;
  }
  fail("\"{}\" is not a log level; use debug, info, warning, error or off", name);
}

struct Log::Writer {
  ~Writer() { closing = true; }

  LogLevel level = LogLevel::kInfo;
  bool json = false;
  std::atomic<bool> closing = false;
  // The pool is the log's own, not spdlog's global one.
  std::shared_ptr<spdlog::details::thread_pool> pool;
  std::shared_ptr<spdlog::async_logger> logger;
};

Log::Log(LogOptions options) : writer_(std::make_shared<Writer>()) {
  writer_->level = options.level;
  writer_->json = options.json;
  if (!options.sink) options.sink = StandardError(writer_->closing);
  auto sink = std::make_shared<spdlog::sinks::callback_sink_st>(
      [write = std::move(options.sink)](const spdlog::details::log_msg& entry) {
        write({entry.payload.data(), entry.payload.size()});
      });
  writer_->pool = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
  writer_->logger = std::make_shared<spdlog::async_logger>("baleen", std::move(sink), writer_->pool,
                                                           spdlog::async_overflow_policy::overrun_oldest);
}

void Log::write(LogLevel level, std::string_view message, std::span<const LogField> fields) const {
  if (level < writer_->level || level == LogLevel::kOff) return;
  const std::string_view name = kLevelNames[static_cast<size_t>(level)];
  const std::string line =
      writer_->json ? json_line(name, message, fields) : text_line(name, message, fields);
  writer_->logger->log(spdlog::level::info, spdlog::string_view_t(line));
}

}  // namespace baleen
