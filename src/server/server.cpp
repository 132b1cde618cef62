#include "server/server.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "core/units.h"
#include "dashboard/dashboard.h"
#include "http/server.h"
#include "server/api.h"
#include "server/liveness.h"

namespace baleen {
namespace {

using Clock = http::Clock;
using namespace std::chrono_literals;

// The engine does not announce a failure, nor the network its last request, so both are looked at this often.
constexpr auto kServingPoll = 100ms;
constexpr auto kStoppingPoll = 5ms;
// For the errors that end the last requests to reach their clients.
constexpr auto kFarewellTime = 1s;

void log_rebalances(ExpertStats now, ExpertStats& logged, const Log& log) {
  if (now.rebalances == logged.rebalances) return;
  log.info("Rebalance {} has ended: {} experts moved, {} in all", now.rebalances,
           now.moved_experts - logged.moved_experts, format_bytes(now.moved_bytes - logged.moved_bytes));
  logged = std::move(now);
}

}  // namespace

class Server::Impl final : public http::Handler {
 public:
  Impl(ServerOptions options, Log log)
      : options_(std::move(options)),
        keys_(checked_keys(options_.api_keys, options_.admin_api_key)),
        log_(std::move(log)),
        http_(options_.host, options_.port, options_.limits, *this, options_.certificate) {}

  const http::Server& http() const { return http_; }

  void run(const ServedModel& model) {
    require(!model.names.empty(), "a served model needs a name");
    Api api(model, [this](Task task) { http_.post(std::move(task)); });
    try {
      serve(api, model);
    } catch (...) {
      http_.close();
      throw;
    }
    http_.close();
    log_.info("Stopped");
  }

  void report_loading(size_t loaded_bytes, size_t total_bytes) {
    total_bytes_ = total_bytes;
    loaded_bytes_ = loaded_bytes;
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      ++stops_;
      draining_ = true;
    }
    stopped_.notify_all();
  }

 private:
  void serve(Api& api, const ServedModel& model) {
    if (options_.handle_signals) http_.on_signal([this] { stop(); });
    api_ = &api;
    log_.info("Serving {} at {}", model.names.front(), http_.url());
    if (!http_.is_loopback() && keys_.user.empty()) {
      log_.warn("Anyone who can reach this address can use the model; --api-key asks them for a key");
    }
    log_.info("Application startup complete.");

    const auto failure = [&] { return model.service.stats().failure; };
    const auto idle = [&] { return http_.requests_in_progress() == 0; };
    ExpertStats logged;
    wait(Clock::time_point::max(), kServingPoll, [&] {
      if (model.experts.movable) log_rebalances(model.service.experts()->stats(), logged, log_);
      const ServiceStats stats = model.service.stats();
      if (stats.stop_asked && !draining_.exchange(true)) log_.info("Another node has asked to stop");
      return draining_ || stats.failure;
    });
    if (!failure()) {
      log_.info("Draining {} requests, for at most {} s; a second signal stops at once",
                http_.requests_in_progress(), std::chrono::duration<double>(options_.drain_time).count());
      // A lease may outlast its request, and the decode server that holds the answer has yet to call.
      const auto leases = [&] { return model.service.stats().hand_offs.leased; };
      if (const int count = leases(); count > 0)
        log_.info("Waiting also for the KV of {} prompts to be taken", count);
      wait(Clock::now() + options_.drain_time, kStoppingPoll,
           [&] { return stops_ > 1 || (idle() && leases() == 0) || failure(); });
      if (const int count = leases(); count > 0) log_.warn("Giving up the KV of {} prompts", count);
    }

    const std::optional<std::string> why = failure();
    const int stops = stops_;
    failed_ = why.has_value();
    if (why) log_.error("The engine has failed: {}", *why);
    api.fail_all(why ? ApiError{500, "the engine failed: " + *why}
                     : ApiError{503, "the server is shutting down"});
    if (why) wait(Clock::now() + options_.failure_time, kServingPoll, [&] { return stops_ > stops; });
    wait(Clock::now() + kFarewellTime, kStoppingPoll, idle);
    if (why) fail("the engine failed: {}", *why);
  }

  template <class Condition>
  void wait(Clock::time_point deadline, Clock::duration poll, const Condition& done) {
    std::unique_lock lock(mutex_);
    while (!done() && Clock::now() < deadline) stopped_.wait_for(lock, poll);
  }

  std::optional<ApiError> objection(const http::Request& head, const Api::Route* route) const {
    if (auto error = Api::objection(head, route, keys_)) return error;
    if (!api_) return ApiError{503, "the model is still loading"};
    if (draining_ && !failed_ && !route->is_for_operators())
      return ApiError{503, "the server is shutting down"};
    return std::nullopt;
  }

  std::string_view state() const {
    if (!api_) return total_bytes_ == 0 ? "starting" : "loading";
    return failed_ ? kFailedState : draining_ ? "draining" : "serving";
  }

  std::optional<http::Response> screen(const http::Request& head) override {
    if (auto file = dashboard_file(head)) return file;
    if (asks_for_liveness(head)) return liveness(state(), loaded_bytes_, total_bytes_);
    const Api::Route* route = Api::find_route(head.path);
    const std::optional<ApiError> error = objection(head, route);
    return error ? std::optional(Api::refusal(head, route, *error, log_)) : std::nullopt;
  }

  void handle(http::Request request, http::Reply reply) override {
    const Api::Route* route = Api::find_route(request.path);
    Call call{{request, log_, route->is_routine()}, std::move(reply)};
    api_.load()->serve(*route, std::move(request), std::move(call));
  }

  http::Response refuse(const http::Request& head, int status, std::string_view why) override {
    return Api::refusal(head, nullptr, {status, std::string(why)}, log_);
  }

  const ServerOptions options_;
  const Keys keys_;
  const Log log_;
  std::atomic<Api*> api_ =
      nullptr;  // set once the model is loaded, and not used after the network has closed
  std::mutex mutex_;
  std::condition_variable stopped_;
  std::atomic<size_t> loaded_bytes_ = 0;
  std::atomic<size_t> total_bytes_ = 0;
  std::atomic<int> stops_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> failed_ = false;
  http::Server http_;  // last, because its thread uses all the rest
};

Server::Server(ServerOptions options, Log log)
    : impl_(std::make_unique<Impl>(std::move(options), std::move(log))) {}

Server::~Server() = default;

uint16_t Server::port() const { return impl_->http().port(); }

std::string Server::url() const { return impl_->http().url(); }

void Server::report_loading(size_t loaded_bytes, size_t total_bytes) {
  impl_->report_loading(loaded_bytes, total_bytes);
}

void Server::run(const ServedModel& model) { impl_->run(model); }

void Server::stop() { impl_->stop(); }

}  // namespace baleen
