#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cli/settings.h"

namespace baleen {

// The other side of a terminal chat.
class Responder {
 public:
  enum class End : uint8_t { kComplete, kTooLong, kInterrupted };

  struct Listener {
    std::function<void(std::string_view)> text;
    std::function<bool()> interrupted;  // asked often
  };

  virtual ~Responder() = default;
  virtual std::string name() const = 0;
  // Streams the answer to `messages` on the calling thread. Throws Error if there is none to be had.
  virtual End answer(const nlohmann::ordered_json& messages, const Listener& listener) = 0;
};

// What `model` refers to must outlive the result.
std::unique_ptr<Responder> make_local_responder(const ServedModel& model, const ChatOptions& options);

// Talks to any server of the OpenAI API at `options.url`. Asks it for its models at once, so that a wrong
// address or key is an Error now, and takes the first if `model` is empty.
std::unique_ptr<Responder> make_remote_responder(const ChatOptions& options, const std::string& model,
                                                 const std::string& api_key);

}  // namespace baleen
