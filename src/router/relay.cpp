#include "router/relay.h"

#include <algorithm>

#include "router/transcript.h"

namespace baleen::router {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 50ms;  // for a server to come up; also the pause before a server's second try
// Prefill's answer can trail a short one of decode's, and waiting for it saves the connection.
constexpr auto kLinger = 1s;

// One server's part in one try. Dropping it cancels that.
struct Leg {
  Leg(std::shared_ptr<Upstream> upstream, http::Outgoing request, http::Exchange::Listener listener)
      : server(std::move(upstream)), exchange(server->send(std::move(request), std::move(listener))) {
    ++server->counts.in_progress;
    ++server->counts.requests;
  }
  Leg(const Leg&) = delete;
  Leg& operator=(const Leg&) = delete;
  ~Leg() { --server->counts.in_progress; }

  bool is_stream() const {
    return answer.status == 200 && answer.content_type.starts_with("text/event-stream");
  }

  std::shared_ptr<Upstream> server;
  std::unique_ptr<http::Exchange> exchange;
  http::Response answer{.status = 0};  // with its body, unless it is decode's stream
};

}  // namespace

// One request. Prefill and decode get it at once, as from SGLang's router, so that KV can follow the prompt's
// last step with no round trip through here. Only decode's answer is passed on.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  Relay(Order order, Call call, Relays& owner)
      : owner_(owner), order_(std::move(order)), call_(std::move(call)), timer_(owner.setting_.network) {}

  void start() {
    seek(http::Clock::now());
    if (!call_) return;
    call_->reply.watch([weak = weak_from_this()](http::ClientEvent event) {
      if (const auto self = weak.lock(); self && self->call_) self->on_client(event);
    });
  }

  void fail(const ApiError& error) {
    if (call_) {
      ++(error.status < 500 ? owner_.counts_.answered : owner_.counts_.failed);
      call_->record.log_error(streaming_ ? 200 : error.status, error, details());
      if (streaming_) {
        call_->reply.write(fmt::format("data: {}\n\ndata: [DONE]\n\n", error_json(error)));
        call_->reply.close();
      } else {
        call_->reply.send(call_->record.with_id(error_response(error)));
      }
    }
    end();
  }

 private:
  // Holds this until the action returns, as any of them may end the request.
  template <class... Arguments, class... Bound>
  auto calling(void (Relay::*action)(Arguments...), Bound... bound) {
    return [this, action, bound...](auto&... arguments) {
      ((*shared_from_this()).*action)(bound..., arguments...);
    };
  }

  void seek(http::Clock::time_point since) {
    if (const std::optional<Team> team = owner_.fleet_.choose(order_, history_)) return send(*team);
    if (http::Clock::now() < since + owner_.setting_.options.retry_timeout)
      return timer_.set(kPoll, calling(&Relay::seek, since));
    const std::string lack = owner_.fleet_.lack(history_).value_or("no server can be used");
    fail({503, last_failure_.empty() ? lack : fmt::format("{}; and {}", last_failure_, lack)});
  }

  void send(const Team& team) {
    owner_.counts_.retries += tries_++ > 0 ? 1 : 0;
    team_ = {team.answerer->member()};
    const std::string& own = team.answerer->identity().numerics;
    numerics_ = {team.prefill ? team.prefill->identity().numerics : own, own};

    http::Outgoing request{order_.method, order_.path, order_.headers, order_.body};
    if (!transcript_.is_empty()) {
      ++owner_.counts_.resumed;
      request.body_end = R"(,"resume":)" + transcript_.resume();
    }
    if (team.prefill) {
      request.body_end += fmt::format(R"(,"bootstrap_host":"{}","bootstrap_port":{},"bootstrap_room":{})",
                                      team.prefill->address(), team.prefill->identity().bootstrap_port,
                                      std::uniform_int_distribution<int64_t>()(owner_.rooms_));
    }
    if (order_.generates) request.body_end += '}';
    if (team.prefill) {
      team_.push_back(team.prefill->member());
      http::Outgoing copy = request;
      copy.headers.emplace_back("x-baleen-role", "prefill");
      request.headers.emplace_back("x-baleen-role", "decode");
      prefill_.emplace(team.prefill, std::move(copy), calling(&Relay::on_prefill));
    }
    answerer_.emplace(team.answerer, std::move(request), calling(&Relay::on_answer));
    if (paused_) answerer_->exchange->pause();
  }

  void on_prefill(http::Arrival& arrival) {
    http::Response& answer = prefill_->answer;
    if (arrival.head) answer = std::move(*arrival.head);
    if (answer.status != 200) answer.body += arrival.bytes;
    if (!arrival.complete && !arrival.failure) return;
    if (arrival.failure) prefill_->server->suspect(*arrival.failure);
    if (!call_) return end();
    // Decode hears of a failed hand-off for itself, and knows best whether it is harmed. But it would wait in
    // vain for a request that prefill never took.
    const bool decode_knows = answerer_->answer.status != 0 || answer.status == 200 || answer.status == 502;
    if (decode_knows) return prefill_.reset();
    on_error(*prefill_,
             arrival.failure ? ApiError{502, *arrival.failure} : read_error(answer.body, answer.status));
  }

  void on_answer(http::Arrival& arrival) {
    Leg& leg = *answerer_;
    if (arrival.head) leg.answer = std::move(*arrival.head);
    if (!leg.is_stream()) {
      leg.answer.body += arrival.bytes;
    } else if (const std::optional<ApiError> error = pass_events(arrival.bytes)) {
      return on_error(leg, *error);
    }
    if (!arrival.complete && !arrival.failure) return;

    if (arrival.failure) leg.server->suspect(*arrival.failure);
    const bool only_done_is_missing = transcript_.has_bare_event() && !numerics_.answer.empty();
    if (leg.is_stream() && (transcript_.is_done() || only_done_is_missing)) return finish();
    if (arrival.failure || leg.is_stream())
      return on_error(leg, {502, arrival.failure.value_or("its stream ended early")});
    if (streaming_ || leg.answer.status >= 500)
      return on_error(leg, read_error(leg.answer.body, std::max(leg.answer.status, 400)));
    finish();
  }

  std::optional<ApiError> pass_events(std::string_view bytes) {
    if (!std::exchange(streaming_, true)) {
      call_->reply.open(call_->record.with_id(event_stream_head()));
    }
    std::string events;
    std::optional<ApiError> error = transcript_.read(bytes, events);
    if (events.empty()) return error;
    failures_ = 0;
    if (!history_.numerics) history_.numerics = numerics_;
    paused_ = !call_->reply.write(events);
    if (paused_) answerer_->exchange->pause();
    return error;
  }

  void on_error(Leg& leg, ApiError error) {
    if (error.status < 500) return fail(error);
    ++leg.server->counts.failures;
    error.message = last_failure_ = fmt::format("{} failed: {}", leg.server->name(), error.message);
    // Nothing says which end is to blame for a hand-off.
    const std::vector<Member> blamed = error.code.empty() ? std::vector{leg.server->member()} : team_;
    const bool again = std::ranges::count(history_.failed, blamed.front()) > 0;
    history_.failed.insert(history_.failed.end(), blamed.begin(), blamed.end());
    prefill_.reset();
    answerer_.reset();
    transcript_.interrupt();

    const bool resumable = !history_.numerics || !history_.numerics->answer.empty();
    if (++failures_ == Relays::kMostTries || !resumable) return fail(error);
    owner_.setting_.log.warn("Request {} is tried again: {}", call_->record.id(), last_failure_);
    timer_.set(again ? kPoll * (1 << failures_) / 2 : 0ms, calling(&Relay::seek, http::Clock::now()));
  }

  void on_client(http::ClientEvent event) {
    if (event == http::ClientEvent::kCaughtUp) {
      paused_ = false;
      if (answerer_) answerer_->exchange->resume();
      return;
    }
    ++owner_.counts_.abandoned;
    call_->record.log_lost(event, streaming_, details());
    end();
  }

  void finish() {
    http::Response& answer = answerer_->answer;
    const bool served = answer.status == 200;
    ++owner_.counts_.answered;
    call_->record.log(answer.status, served ? "ok" : "refused", details());
    if (streaming_) {
      if (!transcript_.is_done()) call_->reply.write("data: [DONE]\n\n");
      call_->reply.close();
    } else {
      call_->reply.send(
          call_->record.with_id({answer.status, std::move(answer.content_type), std::move(answer.body)}));
    }
    if (!prefill_ || !served) return end();
    call_.reset();
    answerer_.reset();
    timer_.set(kLinger, calling(&Relay::end));
  }

  void end() {
    call_.reset();
    prefill_.reset();
    answerer_.reset();
    owner_.fleet_.sweep();
    owner_.live_.erase(shared_from_this());
  }

  std::vector<LogField> details() const {
    std::vector<LogField> fields;
    fields.reserve(team_.size() + 1);
    for (const Member& member : team_) fields.push_back({name_of(member.duty), member.url.text()});
    fields.push_back({"tries", int64_t{tries_}});
    return fields;
  }

  Relays& owner_;
  const Order order_;
  std::optional<Call> call_;  // until it has been answered
  http::Timer timer_;
  Transcript transcript_;
  bool streaming_ = false;  // the answer's head has gone out
  bool paused_ = false;

  History history_;
  int tries_ = 0;
  int failures_ = 0;  // since the last token
  std::string last_failure_;

  // Of the latest try.
  std::vector<Member> team_;
  Numerics numerics_;
  std::optional<Leg> prefill_;
  std::optional<Leg> answerer_;
};

void Relays::start(Order order, Call call) {
  const auto relay = std::make_shared<Relay>(std::move(order), std::move(call), *this);
  live_.insert(relay);
  relay->start();
}

void Relays::fail_all(const ApiError& error) {
  for (const auto& relay : std::exchange(live_, {})) relay->fail(error);
}

}  // namespace baleen::router
