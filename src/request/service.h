#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "request/request.h"

namespace baleen {

// The engine cannot take the request now, though there is nothing wrong with it.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class QueueFull : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

// Fixed at start-up.
struct ServiceInfo {
  int vocabulary = 0;  // rows of the model's tables, which may be more than the tokenizer defines
  int max_model_len = 0;
  int page_size = 0;
  int page_count = 0;
  int max_running = 0;
  int max_waiting = 0;
  bool prefix_caching = false;
  std::string numerics;  // servers that agree in this, and in their weights, give the same bits
};

struct ServiceStats {
  int waiting = 0;
  int running = 0;
  int used_pages = 0;  // held by running requests; pages kept only for prefix reuse count as free
  // Totals since start-up.
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
  int64_t preemptions = 0;
  int64_t steps = 0;
  std::optional<std::string> failure;  // why the engine has stopped for good
};

struct Submission {
  Request request;
  Listener listener;
};

// The engine as its callers see it. Every function may be called from any thread and returns at once.
class Service {
 public:
  virtual ~Service() = default;

  virtual const ServiceInfo& info() const = 0;
  virtual ServiceStats stats() const = 0;

  // Takes all of the requests or none. Throws BadRequest (see `validate`), QueueFull or Unavailable.
  virtual std::vector<RequestId> submit(std::vector<Submission> submissions) = 0;
  // Frees the request's pages. Updates already under way may still arrive before the last. A request that has
  // finished is ignored.
  virtual void cancel(RequestId id) = 0;
  // Requests submitted after this reuse nothing that was computed before it.
  virtual void flush_prefix_cache() = 0;
};

// Throws BadRequest, naming the field as the OpenAI API does, if a value is out of range or the request does
// not fit the context.
void validate(const Request& request, const ServiceInfo& info);

}  // namespace baleen
