#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/layout.h"
#include "request/request.h"

namespace baleen {

class ExpertService;  // request/experts.h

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
  int page_count = 0;   // in each attention group
  int max_running = 0;  // likewise
  int max_waiting = 0;  // in all groups together
  bool prefix_caching = false;
  std::string numerics;  // servers that agree in this, and in their weights, give the same bits
  int groups = 1;
  bool takes_offers = false;
  bool takes_claims = false;
  int hand_off_port = 0;  // where claims for its offers are made
  int drafts = 0;
};

// Totals since start-up.
struct DraftStats {
  int64_t steps = 0;  // of one request, with drafts
  int64_t tokens = 0;
  int64_t accepted = 0;
};

// Of one attention group.
struct GroupStats {
  int waiting = 0;
  int running = 0;
  int used_pages = 0;  // held by requests and leases; pages kept only for prefix reuse count as free
  int used_window_pages = 0;
  // Totals since start-up.
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
  int64_t preemptions = 0;
  int64_t steps = 0;  // in which the group had rows
  HandOffStats hand_offs;
  DraftStats drafts;
};

// How a step ran. All ranks run it in the same way.
struct StepKind {
  std::optional<ExchangeMode> exchange;  // none where no rank needs another's experts
  bool split = false;                    // into two micro-batches
  bool graph = false;

  auto operator<=>(const StepKind&) const = default;
};

// The inherited numbers are the sums over `groups`.
struct ServiceStats : GroupStats {
  std::vector<GroupStats> groups;
  std::map<StepKind, int64_t> step_kinds;  // how many of each have been launched
  std::optional<std::string> failure;      // why the engine has stopped for good
  bool stop_asked = false;                 // some node wants the whole server to finish and stop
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
  // Limits the next draw of a request that began with a mask. Call it once for each of its tokens but the
  // last.
  virtual void allow(RequestId id, TokenMask mask) = 0;

  // Requests submitted after this reuse nothing that was computed before it.
  virtual void flush_prefix_cache() = 0;
  // Null unless experts' load is counted.
  virtual ExpertService* experts() { return nullptr; }
};

// Throws BadRequest, naming the field as the OpenAI API does, if a value is out of range or the request does
// not fit the context.
void validate(const Request& request, const ServiceInfo& info);

// Throws Error unless it has the vocabulary's size and allows some token.
void check_mask(const TokenMask& mask, int vocabulary);

}  // namespace baleen
