#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace baleen {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError, kOff };

// Takes the names that vLLM, SGLang and uvicorn take, in either case. Throws Error for any other.
LogLevel parse_log_level(std::string_view name);

struct LogOptions {
  LogLevel level = LogLevel::kInfo;
  bool json = false;                           // one object a line
  std::function<void(std::string_view)> sink;  // gets each line; empty for standard error
};

struct LogField {
  std::string_view name;
  std::variant<std::string, int64_t, double> value;
};

// A log, safe to use from any thread. Copies share it. A thread of its own does the writing, so a blocked
// terminal or pipe holds up no request; the last copy to go waits for what is left, unless nothing reads it.
class Log {
 public:
  explicit Log(LogOptions options = {});

  // An entry is always one line, whatever the message and the values hold.
  void write(LogLevel level, std::string_view message, std::span<const LogField> fields = {}) const;

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::kDebug, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::kError, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  struct Writer;
  std::shared_ptr<Writer> writer_;
};

}  // namespace baleen
