#include "bench/route_bench.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "bench/stand_in.h"
#include "bench/timing.h"
#include "comm/socket.h"
#include "core/error.h"
#include "core/units.h"
#include "http/client.h"

namespace baleen {
namespace {

using http::Clock;

void await(const char* what, const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(60);
  for (; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    require(Clock::now() < deadline, "gave up waiting for {}", what);
}

std::string text_of(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <class Task>
auto run_on(http::Server& thread, Task task) {
  std::packaged_task packaged(std::move(task));
  auto result = packaged.get_future();
  thread.post([&] { packaged(); });
  return result.get();
}

// A process of its own, so that its memory can be told apart. It logs each request, as usual.
class RouterProcess {
 public:
  RouterProcess(const std::filesystem::path& program, const std::string& prefill, const std::string& decode)
      : log_(memfd_create("log", MFD_CLOEXEC)), pid_(fork()) {
    require(pid_ >= 0, "cannot start the router");
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log_.get(), STDERR_FILENO);
    const char* no_variables = nullptr;
    execle(program.c_str(), "baleen", "route", "--port=0", "--prefill", prefill.c_str(), "--decode",
           decode.c_str(), nullptr, &no_variables);
    _exit(127);
  }
  RouterProcess(const RouterProcess&) = delete;
  RouterProcess& operator=(const RouterProcess&) = delete;
  ~RouterProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  http::Url await_ready() const {
    std::string log;
    await("the router to start", [&] {
      log = text_of(fmt::format("/proc/self/fd/{}", log_.get()));
      return log.find("Application startup complete.") != std::string::npos;
    });
    log.erase(0, log.find("http://"));
    return http::parse_url(log.substr(0, log.find('\n')));
  }

  size_t peak_bytes() const {
    constexpr std::string_view kPeak = "VmHWM:";
    const std::string status = text_of(fmt::format("/proc/{}/status", pid_));
    const size_t at = status.find(kPeak);
    require(at != std::string::npos, "this system does not report a process's peak memory");
    return std::stoul(status.substr(at + kPeak.size())) << 10;
  }

 private:
  Descriptor log_;
  pid_t pid_;
};

// Clients of one address, on the thread of `host`.
class Clients {
 public:
  Clients(http::Server& host, const http::Url& url) : host_(host) {
    run_on(host_, [&] { origin_.emplace(host_, url); });
  }
  Clients(const Clients&) = delete;
  Clients& operator=(const Clients&) = delete;
  ~Clients() {
    run_on(host_, [&] {
      exchanges_.clear();
      origin_.reset();
    });
  }

  double time(const http::Outgoing& request) {
    std::promise<double> seconds;
    std::future<double> result = seconds.get_future();
    host_.post([&] {
      exchanges_.clear();
      send(request, [&, start = Clock::now()] { seconds.set_value(seconds_between(start, Clock::now())); });
    });
    result.wait();
    check();
    return result.get();
  }

  void open(const http::Outgoing& request, int count) {
    run_on(host_, [&] {
      bytes_ = 0;
      for (int i = 0; i < count; ++i) send(request, [] {});
    });
  }

  // Of the bodies since `open`.
  size_t bytes() const { return bytes_; }
  void check() {
    const std::string failure = run_on(host_, [&] { return failure_; });
    require(failure.empty(), "a request failed: {}", failure);
  }

 private:
  void send(const http::Outgoing& request, const std::function<void()>& ended) {
    exchanges_.push_back(origin_->send(request, [this, ended](http::Arrival& arrival) {
      if (arrival.head && arrival.head->status != 200)
        failure_ = fmt::format("status {}", arrival.head->status);
      if (arrival.failure) failure_ = *arrival.failure;
      bytes_ += arrival.bytes.size();
      if (arrival.complete || arrival.failure) ended();
    }));
  }

  http::Server& host_;
  std::optional<http::Origin> origin_;
  std::vector<std::unique_ptr<http::Exchange>> exchanges_;
  std::string failure_;
  std::atomic<size_t> bytes_ = 0;
};

http::Outgoing request_of(const RouteBenchOptions& options, bool stream) {
  return {"POST",
          "/v1/completions",
          {{"content-type", "application/json"}},
          std::make_shared<const std::string>(fmt::format(R"({{"stream":{},"prompt":"{}"}})", stream,
                                                          std::string(options.prompt_bytes, 'a')))};
}

RouteBenchResult::Delay summary_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  return {median(seconds), seconds[seconds.size() * 99 / 100]};
}

}  // namespace

RouteBenchResult bench_route(const std::filesystem::path& program, const RouteBenchOptions& options) {
  StandIn prefill;
  StandIn decode;
  StandIn host;  // only for its thread
  const RouterProcess router(program, prefill.server().url(), decode.server().url());
  Clients routed(host.server(), router.await_ready());
  Clients direct(host.server(), http::parse_url(decode.server().url()));

  std::vector<double> times[2];
  const http::Outgoing request = request_of(options, false);
  for (int i = 0; i < options.requests; ++i) {
    times[0].push_back(direct.time(request));
    times[1].push_back(routed.time(request));
  }

  const auto streams = static_cast<size_t>(options.streams);
  routed.open(request_of(options, true), options.streams);
  await("the streams to open", [&] {
    routed.check();
    return run_on(decode.server(), [&] { return decode.streams(); }) == streams;
  });
  // As from a model, each stream gets one token at a time.
  const Clock::time_point start = Clock::now();
  size_t expected = 0;
  for (int token = 0; token < options.stream_tokens; ++token) {
    run_on(decode.server(), [&] { decode.send_token(); });
    expected += streams * StandIn::kEvent.size();
    await("a token of every stream", [&] { return routed.bytes() == expected; });
  }
  const double seconds = seconds_between(start, Clock::now());
  run_on(decode.server(), [&] { decode.end_streams(); });
  await("the streams to end", [&] { return routed.bytes() == expected + streams * StandIn::kDone.size(); });
  routed.check();
  return {options, summary_of(times[0]), summary_of(times[1]),
          static_cast<double>(streams) * options.stream_tokens / seconds, router.peak_bytes()};
}

}  // namespace baleen
