#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "cache/page_pool.h"
#include "request/request.h"

namespace baleen {

// What a prefill server knows of a prompt beside its KV.
struct Handover {
  std::vector<std::byte> last_state;  // the final hidden state of its last token
  std::vector<ScoredToken> prompt_scores;
  int cached_tokens = 0;
  bool same_bits = true;  // this server would have computed the same KV
};

// A request on its way through the engine. The counts run ahead of the device: they include steps that have
// been scheduled and have not finished, but for the drafts that those may accept.
struct Sequence {
  Sequence(RequestId request_id, Request asked)
      : id(request_id), request(std::move(asked)), tokens(request.prompt), guided(!request.mask.empty()) {
    tokens.insert(tokens.end(), request.forced.begin(), request.forced.end());
  }

  RequestId id;
  Request request;

  std::vector<TokenId> tokens;  // the prompt, then the generated tokens that the host has seen
  int unseen = 0;               // tokens that the device is drawing
  int doubtful = 0;             // drafts that it is checking
  int computed = 0;             // positions whose KV is in `pages`
  int scored = 0;               // prompt positions whose next token has been scored
  std::vector<ScoredToken> prompt_scores;
  bool finished = false;
  bool guided;  // `request.mask` is then for its next draw, and empty until the caller has sent that

  // Only while running.
  PageList pages;
  std::optional<SeatId> seat;
  bool has_drawn_in_seat = false;
  bool has_drafts = false;  // on the device, for the tokens after its latest

  // Where it has a claim. The handover is kept from its coming until the first step after the KV's.
  std::optional<Handover> handover;
  bool foreign = false;  // its pages have other bits than this server would give them, and are never shared
  // Where it has an offer: whether its KV is whole and sound, and its only update if it is held open.
  bool completed = false;
  std::optional<Update> withheld;

  int cached_tokens = 0;
  std::optional<Update::Clock::time_point> first_scheduled;

  int prompt_length() const { return static_cast<int>(request.prompt.size()); }
  int length() const { return static_cast<int>(tokens.size()) + unseen; }
  int generated() const { return length() - prompt_length(); }
  int last_position() const { return prompt_length() - 1 + std::max(request.max_tokens - 1, 0); }
  // The tokens that need pages for its next draw: its own, those of drafts, and those that the draft layer
  // goes through for the next drafts.
  int room(int drafts) const { return std::min(length() + doubtful + 2 * drafts, last_position() + 1); }
  // Whether more must be scheduled. The last token drawn is never itself computed.
  bool needs_rows() const {
    return !awaits_mask() && computed < length() && (generated() == 0 || generated() < request.max_tokens);
  }
  bool awaits_mask() const { return guided && request.mask.empty(); }
  // Prompt positions before this are to be scored.
  int score_end() const { return request.prompt_logprobs ? prompt_length() - 1 : 0; }
};

// One request's part in a step: consecutive positions, first those in the prompt and then the generated ones.
struct Work {
  std::shared_ptr<Sequence> sequence;
  int first_position = 0;
  int prompt_rows = 0;
  int generated_rows = 0;
  int first_scored =
      0;  // positions [first_scored, first_scored + scored_rows) score the prompt token after them
  int scored_rows = 0;
  bool completes = false;   // the last row is the sequence's last
  bool draws = false;       // and a token is drawn from it
  bool first_draw = false;  // in this seat, whose state is therefore stale
  int drafts = 0;           // the last so many rows follow that one, and each may draw too
  bool late = false;        // the positions lack the drafts that the step before accepts
  // If this is not empty, the one row is padding, and this is its final hidden state.
  std::vector<std::byte> given_state;
  TokenMask mask;  // of the draw, or empty

  bool keeps_state() const { return completes && sequence->request.offer; }
  int rows() const { return prompt_rows + generated_rows; }
  int last_position() const { return first_position + rows() - drafts - 1; }
  int samples() const { return scored_rows + (draws ? 1 + drafts : 0); }
};

using Step = std::vector<Work>;

}  // namespace baleen
