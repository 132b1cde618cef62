#include "server/generation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <variant>

namespace baleen {
namespace {

using Clock = Update::Clock;

struct EngineNews {
  size_t choice = 0;
  Update update;
};

struct AbortOrder {
  std::optional<std::string> id;
};

using Event = std::variant<EngineNews, http::ClientEvent, AbortOrder, ApiError>;

// What a router needs in order to resume after the event that follows.
std::string token_comment(const Choice& choice, Slice slice) {
  return fmt::format(": {} {:d}{}{}\n", choice.index(), slice.last, slice.end > slice.begin ? " " : "",
                     fmt::join(choice.token_ids(slice), " "));
}

Guide begin_guide(const Choice& choice) {
  Guide guide(choice.spec().guidance->grammar);
  for (const TokenId token : choice.spec().request.forced) {
    if (!guide.advance(token))
      reject("resume", "resume holds token {}, which {} does not allow", token,
             choice.spec().guidance->param);
  }
  return guide;
}

void describe_sharing(const Job& job, std::span<const Choice> choices, std::vector<LogField>& fields) {
  if (job.role) fields.push_back({"role", job.offers() ? "prefill" : "decode"});
  if (const std::optional<KvClaim>& claim = choices.front().spec().request.claim) {
    const bool v6 = claim->host.find(':') != std::string::npos;
    fields.push_back({"peer", fmt::format("{}:{}", v6 ? "[" + claim->host + "]" : claim->host, claim->port)});
  }
  if (!job.resumed || job.offers()) return;
  int64_t tokens = 0;
  for (const Choice& choice : choices) tokens += std::ssize(choice.spec().sent.tokens);
  fields.push_back({"resumed_tokens", tokens});
}

}  // namespace

// One job. The engine, the connection and the admin routes all `tell` it things from their own threads, and
// it acts on them in turns, one turn at a time, so only the inbox needs a lock.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Job job, Call call, Generations& owner)
      : owner_(owner), job_(std::move(job)), call_(std::move(call)) {}

  // This is the first turn.
  void start() {
    try {
      submit();
    } catch (const std::exception&) {
      call_->refuse(current_api_error());
      return close();
    }
    // What may yet fail for another server's sake keeps its status open, so that a router can try again.
    if (job_.stream && !job_.role && !job_.resumed) open_stream();
    call_->reply.watch([weak = weak_from_this()](http::ClientEvent event) {
      if (const auto self = weak.lock()) self->tell(event);
    });
    // If every choice had ended before, no news will come to start a turn.
    ended_ == choices_.size() ? post_turn() : end_turn();
  }

  void tell(Event event) {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    inbox_.push_back(std::move(event));
    if (!std::exchange(has_turn_, true)) post_turn();
  }

  // For when no thread is left to take a turn.
  void end_now(const ApiError& error) {
    on(error);
    close();
  }

 private:
  // What goes with a choice.
  struct Progress {
    RequestId request{};
    Timeline timeline;
    size_t sent_tokens = 0;
    bool sent_end = false;
    std::optional<Guide> guide;
  };

  void submit() {
    std::vector<Submission> submissions;
    choices_.reserve(job_.choices.size());
    std::vector<std::optional<Guide>> guides(job_.choices.size());
    for (ChoiceSpec& spec : job_.choices) {
      const size_t index = choices_.size();
      const Choice& choice = choices_.emplace_back(std::move(spec), index, owner_.model_.tokenizer);
      if (choice.ending()) continue;
      Request request = choice.spec().request;
      request.prompt = choice.prompt().tokens;
      if (choice.spec().guidance) request.mask = guides[index].emplace(begin_guide(choice)).mask();
      submissions.push_back({std::move(request), [self = shared_from_this(), index](Update&& update) {
                               self->tell(EngineNews{index, std::move(update)});
                             }});
    }
    ended_ = choices_.size() - submissions.size();
    const Clock::time_point now = Clock::now();
    const std::vector<RequestId> requests = owner_.model_.service.submit(std::move(submissions));
    auto request = requests.begin();
    for (const Choice& choice : choices_) {
      const SentBefore& sent = choice.spec().sent;
      progress_.push_back(
          {.request = sent.ended ? RequestId{} : *request++,
           .timeline = {.arrived = call_->record.arrived(), .submitted = now, .replayed = choice.size()},
           .sent_tokens = sent.tokens.size(),
           .sent_end = sent.ended,
           .guide = std::move(guides[choice.index()])});
    }
  }

  // A plain stream's turn is a few microseconds, less than a hop through another thread would cost.
  void post_turn() {
    Task turn = [self = shared_from_this()] { self->take_turn(); };
    if (job_.stream && !job_.large_chunks && !job_.guided) {
      owner_.post_to_network_(std::move(turn));
    } else {
      owner_.formatters_.post(std::move(turn));
    }
  }

  void take_turn() {
    std::vector<Event> events;
    {
      const std::lock_guard lock(mutex_);
      events.swap(inbox_);
    }
    try {
      for (Event& event : events) {
        if (call_) std::visit([this](auto& what) { on(std::move(what)); }, event);
      }
      if (call_) job_.stream ? send_chunks() : send_whole();
    } catch (const std::exception&) {
      paused_ = true;  // whatever could not be worded is not tried again
      if (call_) on(current_api_error());
    }
    call_ ? end_turn() : close();
  }

  void end_turn() {
    const std::lock_guard lock(mutex_);
    has_turn_ = !inbox_.empty();
    if (has_turn_) post_turn();
  }

  // After this nothing refers to the owner, which may go while the engine still holds this.
  void close() {
    call_.reset();
    choices_.clear();  // here, so that freeing a long answer does not fall to the engine's thread
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
    }
    owner_.remove(shared_from_this());
  }

  void on(EngineNews&& news) {
    Choice& choice = choices_[news.choice];
    Timeline& timeline = progress_[news.choice].timeline;
    Update& update = news.update;
    if (choice.ending()) return;
    if (update.finish == Finish::kError && update.hand_off_failed)
      return on(ApiError{
          .status = 502, .message = "the hand-off failed: " + update.error, .code = "kv_transfer_failed"});
    if (update.finish == Finish::kError) return on(ApiError{500, "the engine failed: " + update.error});

    timeline.group = update.group;
    if (!timeline.scheduled) timeline.scheduled = update.scheduled;
    const Clock::time_point time = update.time;
    const bool engine_is_done = update.finish.has_value();
    const size_t before = choice.size();
    choice.absorb(std::move(update));
    if (choice.size() > before) {
      if (job_.measured) owner_.metrics_.add_tokens(choice, timeline, choice.size() - before, time);
      if (!timeline.first_token) timeline.first_token = time;
      timeline.last_token = time;
    }
    if (choice.ending()) return retire(choice, /*cancel=*/!engine_is_done);
    Progress& progress = progress_[news.choice];
    if (!progress.guide || choice.size() == before) return;
    for (const TokenId token : choice.token_ids({before, choice.size()}))
      require(progress.guide->advance(token), "token {} was drawn, which the grammar does not allow", token);
    owner_.model_.service.allow(progress.request, progress.guide->mask());
  }

  void on(http::ClientEvent event) {
    if (event == http::ClientEvent::kCaughtUp) {
      paused_ = false;
      return;
    }
    on(AbortOrder{});
    call_->record.log_lost(event, streaming_, details());
    call_.reset();
  }

  void on(const AbortOrder& order) {
    const bool all = !order.id || order.id == call_->record.id() || order.id == job_.answer_id;
    for (Choice& choice : choices_) {
      if (choice.ending() || !(all || order.id == choice.spec().name)) continue;
      choice.abort();
      retire(choice, /*cancel=*/true);
    }
  }

  void on(const ApiError& error) {
    // A stream first gets the tokens that were made before the error.
    if (streaming_) send_ready();
    on(AbortOrder{});
    call_->record.log_error(streaming_ ? 200 : error.status, error, details());
    if (streaming_) {
      send_event(error_json(error));
      end_stream();
    } else {
      call_->reply.send(call_->record.with_id(error_response(error)));
    }
    call_.reset();
  }

  void retire(const Choice& choice, bool cancel) {
    const Progress& progress = progress_[choice.index()];
    if (cancel) owner_.model_.service.cancel(progress.request);
    if (job_.measured) owner_.metrics_.add_finished(choice, progress.timeline);
    ++ended_;
  }

  void send_whole() {
    if (ended_ < choices_.size()) return;
    http::Response response = json_response(job_.format->whole(choices_));
    record_success();
    call_->reply.send(call_->record.with_id(std::move(response)));
    call_.reset();
  }

  void send_chunks() {
    // Prefill's answer means that all of its KV has been taken.
    if (job_.offers() && ended_ < choices_.size()) return;
    send_ready();
    if (!std::ranges::all_of(progress_, &Progress::sent_end)) return;
    if (const auto chunk = job_.format->last_chunk(choices_)) send_event(*chunk);
    record_success();
    end_stream();
    call_.reset();
  }

  // While the client is behind, tokens wait in their choices, where they take no more room than those of an
  // answer that is not streamed.
  void send_ready() {
    for (const Choice& choice : choices_) {
      Progress& progress = progress_[choice.index()];
      while (!paused_ && !progress.sent_end && (progress.sent_tokens < choice.size() || choice.ending())) {
        // It is short of what was sent only if it was aborted while being regenerated.
        const size_t begin = std::min(progress.sent_tokens, choice.size());
        const size_t end = job_.format->is_cumulative() ? choice.size() : std::min(begin + 1, choice.size());
        const bool last = choice.ending() && end == choice.size();
        const Slice slice{.begin = begin, .end = end, .first = begin == 0, .last = last};
        send_event(job_.format->chunk(choice, slice), job_.resumable ? token_comment(choice, slice) : "");
        progress.sent_tokens = end;
        progress.sent_end = last;
      }
    }
  }

  void open_stream() {
    if (std::exchange(streaming_, true)) return;
    call_->reply.open(call_->record.with_id(event_stream_head()));
  }

  void send_event(std::string_view data, std::string_view comment = {}) {
    open_stream();
    paused_ = !call_->reply.write(fmt::format("{}data: {}\n\n", comment, data));
  }

  void end_stream() {
    send_event("[DONE]");
    call_->reply.close();
  }

  // Before the answer's end goes out, so that a client that has it finds it in the metrics.
  void record_success() {
    const auto ending = [](const Choice& choice) { return *choice.ending(); };
    const Ending worst = ending(*std::ranges::max_element(choices_, {}, ending));
    if (job_.measured && worst != Ending::kAbort) {
      const Choice& longest = *std::ranges::max_element(choices_, {}, &Choice::size);
      owner_.metrics_.add_longest_choice(longest, progress_[longest.index()].timeline);
    }
    call_->record.log(200, to_string(worst), details());
  }

  std::vector<LogField> details() const {
    const Usage usage = total_usage(choices_);
    std::vector<LogField> fields = {{"choices", static_cast<int64_t>(choices_.size())},
                                    {"prompt_tokens", usage.prompt_tokens},
                                    {"cached_tokens", usage.cached_tokens},
                                    {"completion_tokens", usage.completion_tokens}};
    describe_sharing(job_, choices_, fields);
    const Timeline& first = progress_.front().timeline;
    if (first.scheduled) fields.push_back({"queue_ms", milliseconds(*first.scheduled - first.submitted)});
    if (first.first_token)
      fields.push_back({"first_token_ms", milliseconds(*first.first_token - first.arrived)});
    return fields;
  }

  Generations& owner_;

  std::mutex mutex_;
  std::vector<Event> inbox_;
  bool has_turn_ = true;  // one is running or has been posted
  bool closed_ = false;

  // Only a turn changes these.
  Job job_;
  std::optional<Call> call_;  // until it has been answered
  std::vector<Choice> choices_;
  std::vector<Progress> progress_;
  size_t ended_ = 0;
  bool streaming_ = false;  // the answer's head has gone out
  bool paused_ = false;
};

Generations::Generations(const ServedModel& model, Metrics& metrics,
                         std::function<void(Task)> post_to_network)
    : model_(model), metrics_(metrics), post_to_network_(std::move(post_to_network)) {}

Generations::~Generations() {
  formatters_.stop();
  for (const auto& generation : snapshot()) generation->end_now({503, "the server has stopped"});
}

void Generations::start(Job job, Call call) {
  std::unique_lock lock(mutex_);
  if (failure_) return call.refuse(*failure_);
  const auto generation = std::make_shared<Generation>(std::move(job), std::move(call), *this);
  live_.insert(generation);
  lock.unlock();
  generation->start();
}

void Generations::abort(const std::optional<std::string>& id) {
  for (const auto& generation : snapshot()) generation->tell(AbortOrder{id});
}

void Generations::fail_all(const ApiError& error) {
  {
    const std::lock_guard lock(mutex_);
    failure_ = error;
  }
  for (const auto& generation : snapshot()) generation->tell(error);
}

std::vector<std::shared_ptr<Generation>> Generations::snapshot() {
  const std::lock_guard lock(mutex_);
  return {live_.begin(), live_.end()};
}

void Generations::remove(const std::shared_ptr<Generation>& generation) {
  const std::lock_guard lock(mutex_);
  live_.erase(generation);
}

}  // namespace baleen
