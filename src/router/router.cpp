#include "router/router.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "dashboard/dashboard.h"
#include "http/server.h"
#include "router/broadcast.h"
#include "router/census.h"
#include "router/reports.h"
#include "server/api.h"
#include "server/body.h"
#include "server/liveness.h"

namespace baleen::router {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 20ms;
constexpr auto kNamePoll = 100ms;
constexpr auto kFarewellTime = 1s;
// Parsing a larger body would hold up every stream, so a worker does it.
constexpr size_t kSmallBodyBytes = size_t{16} << 10;

// A client takes up to three descriptors: its own, prefill's and decode's.
ServerOptions within_file_limit(ServerOptions options) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    const auto most = static_cast<rlim_t>(options.limits.connections);
    options.limits.connections = static_cast<int>(std::min(most, files.rlim_max / 4));
  }
  return options;
}

Options with_server_key(Options options, const ServerOptions& server) {
  if (options.server_api_key.empty() && !server.api_keys.empty())
    options.server_api_key = server.api_keys.front();
  return options;
}

std::vector<http::Url> read_urls(const Field& root) {
  const Field url = root["url"];
  if (!url) url.reject_type("a server's URL");
  try {
    return http::parse_urls(*url.string());
  } catch (const Error& error) {
    reject("url", "{}", error.what());
  }
}

Duty read_duty(const Field& role) {
  for (const Duty duty : {Duty::kPrefill, Duty::kDecode, Duty::kWorker}) {
    if (role.string() == name_of(duty)) return duty;
  }
  reject("role", "role must be prefill, decode or worker");
}

// All that lives on the network's thread.
struct Parts {
  Parts(const Setting& setting, const std::string& admin_key)
      : fleet(setting), relays(setting, fleet), broadcasts(admin_key), census(setting, fleet) {}

  Fleet fleet;
  Relays relays;
  Broadcasts broadcasts;
  Census census;
};

}  // namespace

class Router::Impl final : public http::Handler {
 public:
  Impl(ServerOptions server, Options options, Log log)
      : server_(within_file_limit(std::move(server))),
        options_(with_server_key(std::move(options), server_)),
        keys_(checked_keys(server_.api_keys, server_.admin_api_key)),
        log_(std::move(log)),
        http_(server_.host, server_.port, server_.limits, *this, server_.certificate) {}

  uint16_t port() const { return http_.port(); }
  void stop() { ++stops_; }

  void run() {
    if (server_.handle_signals) http_.on_signal([this] { stop(); });
    log_.info("Routing at {}", http_.url());
    log_.info("Dashboard: {}/", http_.url());
    if (!http_.is_loopback() && keys_.user.empty())
      log_.warn("Anyone who can reach this address can use the model; --api-key asks them for a key");
    on_network([this] { parts_.emplace(Setting{http_, options_, log_, tls_}, server_.admin_api_key); });
    std::jthread lookups([this](const std::stop_token& stop) { follow_names(stop); });
    bool ready = false;
    for (; stops_ == 0; std::this_thread::sleep_for(kPoll)) {
      if (ready) continue;
      on_network([&] { ready = !parts_->fleet.lack(); });
      if (ready) log_.info("Application startup complete.");
    }

    log_.info("Draining {} requests, for at most {} s; a second signal stops at once",
              http_.requests_in_progress(), std::chrono::duration<double>(server_.drain_time).count());
    await_idle(server_.drain_time, 1);
    readers_.stop();
    lookups = {};
    on_network([this] {
      parts_->relays.fail_all({503, "the router is shutting down"});
      parts_.reset();
    });
    await_idle(kFarewellTime, stops_);
    http_.close();
    log_.info("Stopped");
  }

 private:
  struct Route {
    Api::Route rules;
    void (Impl::*serve)(http::Request&, Call&) = nullptr;  // none for one that only a server has
  };

  static std::optional<Route> find_route(std::string_view path) {
    static const Route kOwn[] = {
        {{"/servers", "GET", Access::kAdmin, nullptr, Api::kMonitoring}, &Impl::list},
        {{"/servers/join", "POST", Access::kAdmin}, &Impl::join},
        {{"/servers/drain", "POST", Access::kAdmin}, &Impl::drain},
    };
    static const std::pair<std::string_view, decltype(Route::serve)> kShared[] = {
        {"/v1/completions", &Impl::generate},  {"/v1/chat/completions", &Impl::generate},
        {"/generate", &Impl::generate},        {"/health", &Impl::health},
        {"/health_generate", &Impl::health},   {"/metrics", &Impl::metrics},
        {"/flush_cache", &Impl::flush_caches}, {"/reset_prefix_cache", &Impl::flush_caches},
        {"/abort_request", &Impl::abort},      {"/status", &Impl::status},
    };
    if (const Api::Route* rules = Api::find_route(path)) {
      for (const auto& [own, serve] : kShared) {
        if (own == rules->path) return Route{*rules, serve};
      }
      return Route{*rules, rules->access == Access::kAdmin ? nullptr : &Impl::pass_on};
    }
    if (path.ends_with('/')) path.remove_suffix(1);
    const auto* own = std::ranges::find(kOwn, path, [](const Route& route) { return route.rules.path; });
    return own == std::end(kOwn) ? std::nullopt : std::optional(*own);
  }

  void on_network(const Task& task) {
    std::promise<void> done;
    http_.post([&] {
      task();
      done.set_value();
    });
    done.get_future().wait();
  }

  // On a thread of its own, as the resolver can take seconds. A new name is looked up at once.
  void follow_names(const std::stop_token& stop) {
    std::set<std::string> known;
    for (auto due = http::Clock::now(); !stop.stop_requested(); std::this_thread::sleep_for(kNamePoll)) {
      std::set<std::string> names;
      on_network([&] { names = parts_->fleet.names(); });
      if (std::exchange(known, names) == names && http::Clock::now() < due) continue;
      for (const std::string& name : names) {
        const auto found = stop.stop_requested() ? std::nullopt : options_.lookup(name);
        if (!found) continue;
        std::vector<std::string> addresses;
        for (const IpAddress& address : *found) addresses.push_back(address.text());
        on_network([&] { parts_->fleet.place(name, addresses); });
      }
      due = http::Clock::now() + options_.lookup_interval;
    }
  }

  void await_idle(http::Clock::duration longest, int stops) const {
    const auto deadline = http::Clock::now() + longest;
    while (http_.requests_in_progress() > 0 && stops_ <= stops && http::Clock::now() < deadline)
      std::this_thread::sleep_for(kPoll);
  }

  std::optional<http::Response> screen(const http::Request& head) override {
    if (auto file = dashboard_file(head)) return file;
    if (asks_for_liveness(head)) return liveness(stops_ > 0 ? "draining" : "serving");
    const std::optional<Route> route = find_route(head.path);
    const Api::Route* rules = route ? &route->rules : nullptr;
    std::optional<ApiError> error = Api::objection(head, rules, keys_);
    if (!error && !route->serve)
      error = {404, fmt::format("send {} to a server, and not to the router", rules->path)};
    if (!error && !parts_) error = {503, "the router is not running"};
    if (!error && stops_ > 0 && !rules->is_for_operators()) error = {503, "the router is shutting down"};
    return error ? std::optional(Api::refusal(head, rules, *error, log_)) : std::nullopt;
  }

  void handle(http::Request request, http::Reply reply) override {
    const Route route = *find_route(request.path);
    Call call{{request, log_, route.rules.is_routine()}, std::move(reply)};
    if (!parts_) return call.refuse({503, "the router is shutting down"});
    try {
      (this->*route.serve)(request, call);
    } catch (const std::exception&) {
      if (call.reply) call.refuse(current_api_error());
    }
  }

  http::Response refuse(const http::Request& head, int status, std::string_view why) override {
    return Api::refusal(head, nullptr, {status, std::string(why)}, log_);
  }

  void pass_on(http::Request& request, Call& call) {
    Order order = read_order(std::move(request), call.record.id(), /*generates=*/false);
    parts_->relays.start(std::move(order), std::move(call));
  }

  void generate(http::Request& request, Call& call) {
    struct Work {
      http::Request request;
      Call call;
      Order order;
    };
    const bool small = request.body.size() <= kSmallBodyBytes;
    const auto work = std::make_shared<Work>(std::move(request), std::move(call));
    const auto start = [this, work] {
      if (parts_) parts_->relays.start(std::move(work->order), std::move(work->call));
    };
    const auto read = [this, work, start, small] {
      try {
        work->order = read_order(std::move(work->request), work->call.record.id(), /*generates=*/true);
      } catch (const std::exception&) {
        return work->call.refuse(current_api_error());
      }
      small ? start() : http_.post(start);
    };
    small ? read() : readers_.post(read);
  }

  void health(http::Request&, Call& call) {
    const std::optional<std::string> lack = parts_->fleet.lack();
    // The route is open to all, and the reason names servers.
    lack ? call.refuse({503, "the router lacks the servers to answer; see GET /servers"}) : call.answer({});
  }

  void metrics(http::Request&, Call& call) {
    call.answer({.content_type = kMetricsType, .body = scrape(parts_->fleet, parts_->relays)});
  }

  void status(http::Request&, Call& call) { parts_->census.answer(std::move(call)); }

  void flush_caches(http::Request& request, Call& call) {
    for (const auto& server : parts_->fleet.servers()) server->prefixes.clear();
    broadcast(request, call, /*to_prefill=*/true);
  }

  // Prefill learns of it from decode. Told first, it would fail the hand-off, and that would be tried again.
  void abort(http::Request& request, Call& call) { broadcast(request, call, /*to_prefill=*/false); }

  void broadcast(const http::Request& request, Call& call, bool to_prefill) {
    std::vector<std::shared_ptr<Upstream>> servers;
    std::ranges::copy_if(parts_->fleet.servers(), std::back_inserter(servers), [&](const auto& server) {
      return server->is_up() && (to_prefill || server->member().duty != Duty::kPrefill);
    });
    parts_->broadcasts.start(std::move(servers), request, std::move(call));
  }

  void list(http::Request&, Call& call) {
    parts_->fleet.sweep();
    call.answer(json_response(list_servers(parts_->fleet)));
  }

  void join(http::Request& request, Call& call) {
    const Body body(request.body);
    const Duty duty = read_duty(body.root()["role"]);
    for (const http::Url& url : read_urls(body.root())) parts_->fleet.join({duty, url});
    list(request, call);
  }

  void drain(http::Request& request, Call& call) {
    const Body body(request.body);
    const std::optional<int> seconds = body.root()["timeout"].integer(0, kMostDrainSeconds);
    parts_->fleet.drain(read_urls(body.root()),
                        seconds ? std::chrono::seconds(*seconds) : options_.drain_time);
    list(request, call);
  }

  const ServerOptions server_;
  const Options options_;
  const Keys keys_;
  const http::TlsContext tls_ = http::calling_context(options_.authorities_file);
  const Log log_;
  std::atomic<int> stops_ = 0;
  std::optional<Parts> parts_;  // while it runs
  Workers readers_{2};
  http::Server http_;  // last, because its thread uses all the rest
};

Router::Router(ServerOptions server, Options options, Log log) {
  require(options.members.size() <= Fleet::kMostServers, "a router takes at most {} servers, not {}",
          Fleet::kMostServers, options.members.size());
  impl_ = std::make_unique<Impl>(std::move(server), std::move(options), std::move(log));
}

Router::~Router() = default;

uint16_t Router::port() const { return impl_->port(); }

void Router::run() { impl_->run(); }

void Router::stop() { impl_->stop(); }

}  // namespace baleen::router
