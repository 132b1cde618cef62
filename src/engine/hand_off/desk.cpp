#include "engine/hand_off/desk.h"

#include <algorithm>

namespace baleen {

Desk::Desk(Wharf* wharf, const StepPlan& plan, std::string numerics, int group, Scheduler& scheduler,
           Scheduler::News& news)
    : wharf_(wharf),
      state_bytes_(plan.state_bytes()),
      numerics_(std::move(numerics)),
      group_(group),
      scheduler_(scheduler),
      news_(news) {}

void Desk::add_totals(HandOffStats& stats) const {
  const HandOffStats now = std::exchange(stats, totals_);
  stats.leased = now.leased;
  stats.awaited = now.awaited;
}

void Desk::open(const std::shared_ptr<Sequence>& sequence) {
  const Request& request = sequence->request;
  if (request.offer) wharf_->announce(group_, sequence->id, request.offer->key);
  if (request.claim) wharf_->claim(group_, sequence->id, *request.claim);
  if (request.offer || request.claim) entries_[sequence->id] = {sequence};
}

void Desk::call_off(RequestId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  const std::optional<KvOffer>& offer = found->second.sequence->request.offer;
  offer ? wharf_->withdraw(id, offer->key) : fail_claim(id, "it was cancelled");
}

void Desk::offer(const Step& step, std::span<const std::byte> states) {
  for (const Work& work : step) {
    if (!work.keeps_state()) continue;
    Sequence& sequence = *work.sequence;
    const Request& request = sequence.request;
    const std::span state = states.first(state_bytes_);
    states = states.subspan(state_bytes_);
    if (!sequence.completed) continue;
    ByteWriter papers;
    encode(papers, Papers{.prompt = request.prompt,
                          .numerics = numerics_,
                          .alternatives = request.prompt_logprobs,
                          .last_state = {state.begin(), state.end()},
                          .prompt_scores = std::move(sequence.prompt_scores),
                          .cached_tokens = sequence.cached_tokens});
    wharf_->offer(
        sequence.id, request.offer->key,
        {group_, scheduler_.prompt_pages(sequence), {papers.bytes().begin(), papers.bytes().end()}});
  }
}

void Desk::start_fetching() {
  for (const std::shared_ptr<Sequence>& sequence : scheduler_.take_admitted_claims()) {
    const auto found = entries_.find(sequence->id);
    if (found == entries_.end()) continue;
    found->second.fetching = wharf_->fetch(
        sequence->id,
        {found->second.source, group_, scheduler_.prompt_pages(*sequence), sequence->pages.published});
  }
}

void Desk::hear(HandOffEvent& event) {
  using enum HandOffEvent::Kind;
  const RequestId id = event.id;
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  switch (event.kind) {
    case kLeaseEnded:
    case kLeaseExpired:
      totals_.given += event.failure ? 0 : 1;
      totals_.expired += event.kind == kLeaseExpired ? 1 : 0;
      entries_.erase(found);
      return scheduler_.settle(id, event.failure, news_);
    case kReady:
      try {
        entry.source = std::move(event.manifest.source);
        return scheduler_.receive(id, read_papers(entry.sequence->request, event.manifest.papers));
      } catch (const Error& error) {
        return fail_claim(id, error.what());
      }
    case kClaimFailed:
      return fail_claim(id, *event.failure);
    case kFetched:
      totals_.taken_bytes += event.bytes;
      --entry.fetching;
      if (event.failure) return fail_claim(id, *event.failure);
      if (entry.fetching == 0) end_claim(id);
  }
}

Handover Desk::read_papers(const Request& request, std::span<const std::byte> bytes) const {
  ByteReader reader(bytes);
  Papers papers;
  decode(reader, papers);
  const auto [here, there] = std::ranges::mismatch(request.prompt, papers.prompt);
  require(here == request.prompt.end() && there == papers.prompt.end(),
          "it has another prompt in room {}: {} tokens to this one's {}, which differ from token {} on",
          request.claim->key.room, papers.prompt.size(), request.prompt.size(),
          here - request.prompt.begin());
  require(papers.last_state.size() == state_bytes_, "its hidden state has {} bytes, not {}",
          papers.last_state.size(), state_bytes_);
  require(papers.alternatives >= request.prompt_logprobs,
          "it was not asked for the prompt's log-probabilities, or for as many");

  if (!request.prompt_logprobs) papers.prompt_scores.clear();
  for (ScoredToken& score : papers.prompt_scores) score.top.resize(*request.prompt_logprobs);
  return {std::move(papers.last_state), std::move(papers.prompt_scores), papers.cached_tokens,
          papers.numerics == numerics_};
}

void Desk::fail_claim(RequestId id, const std::string& why) {
  Entry& entry = entries_.at(id);
  const KvClaim& claim = *entry.sequence->request.claim;
  if (!entry.failure) {
    entry.failure =
        fmt::format("no KV came from the prefill server at {} port {}: {}", claim.host, claim.port, why);
    if (entry.fetching > 0) wharf_->abort(group_, id);
  }
  if (entry.fetching == 0) end_claim(id);
}

void Desk::end_claim(RequestId id) {
  const Entry entry = std::move(entries_.extract(id).mapped());
  wharf_->release(id, !entry.failure);
  totals_.taken += entry.failure ? 0 : 1;
  totals_.failed += entry.failure && !entry.sequence->finished ? 1 : 0;
  scheduler_.settle(id, entry.failure, news_);
}

}  // namespace baleen
