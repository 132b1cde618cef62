// The scheduler's part in offers and claims.

#include "scheduler/scheduler.h"

namespace baleen {

void Scheduler::pin(Queue& from, const std::shared_ptr<Sequence>& sequence) {
  pinned_.emplace(sequence->id, sequence);
  from.erase(place_of(*sequence));
}

void Scheduler::receive(RequestId id, Handover handover) {
  if (!awaited_.contains(id)) return;
  const std::shared_ptr<Sequence>& sequence = by_id_.at(id);
  sequence->handover = std::move(handover);
  waiting_.emplace(place_of(*sequence), sequence);
}

void Scheduler::settle(RequestId id, const std::optional<std::string>& failure, News& news) {
  if (const auto pinned = pinned_.extract(id); pinned && pinned.mapped()->finished) vacate(*pinned.mapped());
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return;
  const std::shared_ptr<Sequence> sequence = found->second;
  const bool claims = awaited_.erase(id) > 0;

  if (!failure) return claims ? start_from_kv(sequence, news) : end(sequence, *sequence->withheld, news);
  if (!claims || !plan_.hand_off.recompute)
    return end(sequence, {.finish = Finish::kError, .error = *failure, .hand_off_failed = true}, news);
  vacate(*sequence);
  waiting_.emplace(place_of(*sequence), sequence);
}

void Scheduler::start_from_kv(const std::shared_ptr<Sequence>& sequence, News& news) {
  Sequence& s = *sequence;
  s.prompt_scores = std::move(s.handover->prompt_scores);
  s.scored = s.score_end();
  s.cached_tokens = s.handover->cached_tokens;
  s.foreign = !s.handover->same_bits;
  if (s.request.max_tokens == 0)
    return end(sequence, {.prompt_scores = std::move(s.prompt_scores), .finish = Finish::kLength}, news);

  // The first token is drawn from the last state, unless it has been forced.
  if (s.generated() > 0) s.handover.reset();
  s.computed = s.prompt_length() - (s.handover ? 1 : 0);
  running_.emplace(place_of(s), sequence);
}

}  // namespace baleen
