#pragma once

// What the front end, the groups' leaders and their members tell each other. Within a node the structs
// themselves are handed over.

#include <optional>
#include <utility>
#include <vector>

#include "comm/bytes.h"
#include "engine/agreement.h"
#include "runtime/step_buffer.h"
#include "transfer/protocol.h"

namespace baleen {

struct Arrival {
  RequestId id{};
  Request request;
};

// What has become of one request's hand-off.
struct HandOffEvent {
  enum class Kind : uint8_t { kLeaseEnded, kLeaseExpired, kReady, kClaimFailed, kFetched };

  Kind kind = Kind::kLeaseEnded;
  RequestId id{};
  std::optional<std::string> failure;
  transfer::Manifest manifest;  // with kReady
  int64_t bytes = 0;            // with kFetched, which each of the group's nodes sends
};

struct NextMask {
  RequestId id{};
  TokenMask words;
};

// To a leader.
struct Mail {
  std::vector<Arrival> arrivals;
  std::vector<RequestId> cancellations;
  bool flush = false;
  bool stop = false;
  std::optional<StepControls> controls;
  uint64_t round = 0;  // another leader, which was asleep, has opened this round of headers
  // These two are for the first leader. While experts are moving, it keeps rounds going without requests too.
  std::vector<Directive> directives;
  std::optional<bool> moving;
  std::vector<HandOffEvent> hand_offs;
  std::vector<NextMask> masks;

  void append(Mail&& later);
};

// From a leader to its members, once for each round of headers.
struct Order {
  Agreement agreement;
  StepInput input;
};

// From a leader to the front end.
struct Report {
  int group = 0;
  int64_t arrivals = 0;  // that the leader has seen since start-up
  GroupStats stats;
  std::vector<std::pair<StepKind, int64_t>> step_kinds;
  std::vector<std::pair<RequestId, Update>> updates;
};

// From a leader of a prefill server to one of a decode server, in a manifest.
struct Papers {
  std::vector<TokenId> prompt;
  std::string numerics;
  std::optional<int> alternatives;  // in each of the prompt's scores
  std::vector<std::byte> last_state;
  std::vector<ScoredToken> prompt_scores;
  int cached_tokens = 0;
};

void encode(ByteWriter& out, const Mail& mail);
void encode(ByteWriter& out, const Papers& papers);
void encode(ByteWriter& out, const Order& order);
// Nodes share no clock, so an update's times arrive as old as they were when they left.
void encode(ByteWriter& out, Report report);

void decode(ByteReader& in, Mail& mail);
void decode(ByteReader& in, Papers& papers);
void decode(ByteReader& in, Order& order);
void decode(ByteReader& in, Report& report);

}  // namespace baleen
