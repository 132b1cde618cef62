#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/errors.h"

namespace baleen::router {

// The error in an answer's body or in an event. Its status is `status`, unless it names another.
ApiError read_error(std::string_view json, int status);

// What the client of a stream has been sent, over all the servers that have had a turn at it. Events are
// passed on whole or not at all, and a server's comment before each says which tokens it stands for.
class Transcript {
 public:
  // Appends the events that `bytes` complete to `out`, without their comments. It stops at an error event,
  // and returns that in place of passing it on.
  std::optional<ApiError> read(std::string_view bytes, std::string& out);
  // Forgets the unfinished event of a server that has been lost.
  void interrupt() { partial_.clear(); }

  bool is_empty() const { return choices_.empty() && !has_bare_event_; }
  // From a baleen server only the usage and [DONE] come with no comment, after every choice has ended.
  bool has_bare_event() const { return has_bare_event_; }
  bool is_done() const { return done_; }
  // The value of a request's `resume`.
  std::string resume() const;

 private:
  struct Sent {
    std::string ids;  // with commas between them
    bool ended = false;
  };

  bool note(std::string_view comment);

  std::string partial_;
  std::vector<Sent> choices_;
  bool has_bare_event_ = false;
  bool done_ = false;
};

}  // namespace baleen::router
