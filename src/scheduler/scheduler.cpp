#include "scheduler/scheduler.h"

#include <algorithm>

namespace baleen {
namespace {

void tell(const std::shared_ptr<Sequence>& sequence, Update update, Scheduler::News& news) {
  update.cached_tokens = sequence->cached_tokens;
  update.scheduled = sequence->first_scheduled;
  update.time = Update::Clock::now();
  news.emplace_back(sequence, std::move(update));
}

std::optional<Finish> finish_after(const Sequence& sequence, TokenId drawn) {
  if (std::ranges::count(sequence.request.stop_tokens, drawn) > 0) return Finish::kStop;
  if (std::ssize(sequence.tokens) - sequence.prompt_length() == sequence.request.max_tokens)
    return Finish::kLength;
  return std::nullopt;
}

// The draft layer's KV for a position is made from the token after it.
int lookahead(const StepPlan& plan) { return plan.drafts > 0 ? 1 : 0; }

}  // namespace

Scheduler::Scheduler(const Plan& plan)
    : plan_(plan.steps),
      pool_({plan.page_count, plan_.page_size, plan_.windows, plan_.max_running, lookahead(plan_)}) {
  for (int seat = plan_.max_running; seat-- > 0;) free_seats_.push_back(SeatId{seat});
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  const RequestId id = sequence->id;
  if (sequence->request.claim) {
    awaited_.insert(id);
  } else {
    waiting_.emplace(place_of(*sequence), sequence);
  }
  by_id_.emplace(id, std::move(sequence));
}

void Scheduler::cancel(RequestId id, News& news) {
  if (const auto found = by_id_.find(id); found != by_id_.end())
    end(found->second, {.finish = Finish::kCancelled}, news);
}

void Scheduler::allow(RequestId id, TokenMask mask) {
  if (const auto found = by_id_.find(id); found != by_id_.end() && found->second->awaits_mask())
    found->second->request.mask = std::move(mask);
}

bool Scheduler::awaits_others() const {
  return !pinned_.empty() || (waiting_.empty() && running_.empty()) ||
         std::ranges::any_of(by_id_, [](const auto& entry) { return entry.second->awaits_mask(); });
}

GroupStats Scheduler::stats() const {
  GroupStats stats = totals_;
  int withheld = 0;
  stats.running = static_cast<int>(running_.size());
  for (const auto& [id, sequence] : pinned_) {
    if (!sequence->request.offer) continue;
    ++stats.hand_offs.leased;
    stats.running += sequence->seat ? 1 : 0;
    withheld += sequence->withheld && !sequence->finished ? 1 : 0;
  }
  stats.waiting = static_cast<int>(by_id_.size()) - stats.running - withheld;
  stats.hand_offs.awaited = static_cast<int>(awaited_.size());
  stats.used_pages = pool_.used_pages();
  stats.used_window_pages = pool_.used_window_pages();
  return stats;
}

Step Scheduler::schedule() {
  const int64_t preemptions_before = totals_.preemptions;
  for (const auto& [place, sequence] : running_) pool_.slide_windows(sequence->pages, sequence->computed);
  for (const auto& [id, sequence] : pinned_) pool_.slide_windows(sequence->pages, sequence->computed);
  // Victims come from the end, so never from among those already given room.
  std::vector<std::shared_ptr<Sequence>> ready;
  for (auto next = running_.begin(); next != running_.end(); ++next) {
    const std::shared_ptr<Sequence> sequence = next->second;
    if (!sequence->needs_rows()) continue;
    if (!make_room(*sequence)) break;
    ready.push_back(sequence);
  }

  Step step;
  Budget budget{plan_.limits.rows, plan_.limits.generated_rows};
  // A long prompt leaves rows for everyone behind it, so that decoding never pauses.
  int behind = static_cast<int>(ready.size());
  for (const auto& sequence : ready)
    step.push_back(take_rows(sequence, budget, --behind * (1 + plan_.drafts)));

  while (totals_.preemptions == preemptions_before && !waiting_.empty() && budget.rows > 0) {
    const std::shared_ptr<Sequence> sequence = waiting_.begin()->second;
    const bool lacks_rows = sequence->generated() > 0 && budget.generated_rows == 0 && !sequence->handover;
    if (lacks_rows || sequence->awaits_mask() || !admit_next()) break;
    if (!sequence->handover) step.push_back(take_rows(sequence, budget, 0));
  }
  for (const Work& work : step) {
    if (work.keeps_state()) pin(running_, work.sequence);
  }
  totals_.steps += step.empty() ? 0 : 1;
  return step;
}

// Returns false if the sequence itself had to go.
bool Scheduler::make_room(Sequence& sequence) {
  while (!pool_.grow(sequence.pages, sequence.room(plan_.drafts))) {
    auto victim = running_.extract(std::prev(running_.end()));
    const bool itself = victim.mapped().get() == &sequence;
    vacate(*victim.mapped());
    waiting_.insert(std::move(victim));
    ++totals_.preemptions;
    if (itself) return false;
  }
  return true;
}

bool Scheduler::admit_next() {
  Sequence& sequence = *waiting_.begin()->second;
  if (free_seats_.empty() || sequence.unseen > 0 || !sequence.needs_rows()) return false;

  // The last token is always computed, for its logits, and so is every position that has yet to be scored.
  int reusable = plan_.prefix_caching ? sequence.length() - 1 : 0;
  if (!plan_.reuse_generated_kv) reusable = std::min(reusable, sequence.prompt_length());
  if (sequence.scored < sequence.score_end()) reusable = std::min(reusable, sequence.scored);
  // A claim has both from the other server, and needs only the pages that are not here.
  if (sequence.handover)
    reusable = plan_.prefix_caching && sequence.handover->same_bits ? sequence.prompt_length() : 0;
  if (!pool_.open(sequence.pages, std::span(sequence.tokens).first(reusable), sequence.room(plan_.drafts),
                  sequence.handover ? sequence.prompt_length() : 0)) {
    return false;
  }

  sequence.computed = sequence.pages.published * plan_.page_size;
  sequence.seat = free_seats_.back();
  free_seats_.pop_back();
  if (!sequence.first_scheduled) {
    sequence.first_scheduled = Update::Clock::now();
    sequence.cached_tokens = sequence.computed;
    totals_.prefix_queried_tokens += plan_.prefix_caching ? sequence.prompt_length() : 0;
    totals_.prefix_hit_tokens += sequence.computed;
  }
  if (sequence.handover) {
    pin(waiting_, admitted_claims_.emplace_back(waiting_.begin()->second));
  } else {
    running_.insert(waiting_.extract(waiting_.begin()));
  }
  return true;
}

Work Scheduler::take_rows(const std::shared_ptr<Sequence>& sequence, Budget& budget, int kept_for_others) {
  Sequence& s = *sequence;
  Work work{.sequence = sequence, .first_position = s.computed};
  const int rows = std::min(s.length() - s.computed, budget.rows - kept_for_others);
  if (s.handover) work.given_state = std::exchange(s.handover, std::nullopt)->last_state;
  work.prompt_rows = work.given_state.empty() ? std::clamp(s.prompt_length() - s.computed, 0, rows) : 0;
  work.generated_rows = std::min(rows - work.prompt_rows, budget.generated_rows - kept_for_others);
  s.computed += work.rows();
  work.drafts = s.has_drafts ? plan_.drafts : 0;
  work.generated_rows += work.drafts;
  budget.rows -= work.rows();
  budget.generated_rows -= work.generated_rows;

  work.first_scored = s.scored;
  work.scored_rows = std::max(0, std::min(s.computed, s.score_end()) - s.scored);
  s.scored += work.scored_rows;

  work.completes = s.computed == s.length();
  work.draws = work.completes && s.request.max_tokens > 0;
  pool_.extend_windows(s.pages, work.draws ? s.room(plan_.drafts) : s.computed);
  if (work.draws) {
    work.late = s.doubtful > 0;
    s.doubtful += work.drafts;
    // A mask is only ever known for one token.
    s.has_drafts = !s.guided && work.given_state.empty();
    work.first_draw = !std::exchange(s.has_drawn_in_seat, true);
    work.mask = std::exchange(s.request.mask, {});
    ++s.unseen;
  }
  // Published before it is computed: whoever shares it runs in this step or a later one.
  if (plan_.prefix_caching && !s.foreign) {
    const int shareable = plan_.reuse_generated_kv ? static_cast<int>(s.tokens.size()) : s.prompt_length();
    pool_.publish(s.pages, std::span(s.tokens).first(std::min(s.computed + lookahead(plan_), shareable)));
  }
  return work;
}

void Scheduler::commit(const Step& step, std::span<ScoredToken> results, News& news) {
  for (const Work& work : step) {
    const size_t count = work.samples();
    if (!work.sequence->finished) commit(work, results.first(count), news);
    results = results.subspan(count);
  }
}

void Scheduler::commit(const Work& work, std::span<ScoredToken> results, News& news) {
  Sequence& s = *work.sequence;
  // A fault in the row of a draft counts only once the tokens before it have been told, and did not end it.
  const auto sound =
      std::ranges::find(results, SampleOutcome::kNotFinite, &ScoredToken::token) - results.begin();
  const auto end_in_error = [&] {
    end(work.sequence,
        {.finish = Finish::kError, .error = "the model's logits are not finite; its weights may be damaged"},
        news);
  };
  if (sound < work.samples() - work.drafts) return end_in_error();
  std::ranges::move(results.first(work.scored_rows), std::back_inserter(s.prompt_scores));
  if (!work.completes) return;
  s.completed = true;

  Update update{.prompt_scores = s.request.offer ? s.prompt_scores : std::exchange(s.prompt_scores, {}),
                .finish = Finish::kLength};
  if (work.draws) take_draws(work, results.first(sound).subspan(work.scored_rows), update);
  if (s.request.offer && s.request.offer->held_open) {
    s.withheld = std::move(update);
    free_seat(s);
  } else if (update.finish) {
    end(work.sequence, std::move(update), news);
  } else {
    tell(work.sequence, std::move(update), news);
    if (sound < work.samples()) end_in_error();
  }
}

void Scheduler::take_draws(const Work& work, std::span<ScoredToken> draws, Update& update) {
  Sequence& s = *work.sequence;
  update.finish.reset();
  for (ScoredToken& draw : draws) {
    if (update.finish || draw.token == SampleOutcome::kNotDrawn) break;
    s.tokens.push_back(draw.token);
    update.finish = finish_after(s, draw.token);
    update.tokens.push_back(std::move(draw));
  }
  const int accepted = static_cast<int>(update.tokens.size()) - 1;
  --s.unseen;
  s.doubtful -= work.drafts;
  if (s.seat) s.computed += accepted;
  totals_.drafts.steps += work.drafts > 0 ? 1 : 0;
  totals_.drafts.tokens += work.drafts;
  totals_.drafts.accepted += accepted;
}

void Scheduler::free_seat(Sequence& sequence) {
  if (sequence.seat) free_seats_.push_back(*std::exchange(sequence.seat, std::nullopt));
  sequence.has_drawn_in_seat = sequence.has_drafts = false;
}

void Scheduler::vacate(Sequence& sequence) {
  free_seat(sequence);
  if (pinned_.contains(sequence.id)) return;
  pool_.release(sequence.pages);
  sequence.computed = 0;
  sequence.handover.reset();
  sequence.foreign = false;
}

void Scheduler::end(const std::shared_ptr<Sequence>& sequence, Update update, News& news) {
  tell(sequence, std::move(update), news);
  Sequence& s = *sequence;  // `news` keeps it alive, though `sequence` may be one of the entries erased here
  s.finished = true;
  vacate(s);
  waiting_.erase(place_of(s));
  running_.erase(place_of(s));
  awaited_.erase(s.id);
  by_id_.erase(s.id);
}

}  // namespace baleen
