// libcurl's multi interface over epoll, so that an event costs the same however many streams are open.

#include "client/transfers.h"

#include <curl/curl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <memory>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "checkpoint/hub.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::client {
namespace {

constexpr size_t kMaxPendingBytes = 64 * kMiB;  // of one event, or of an answer that is not streamed
constexpr double kLongestWaitSeconds = 0.1;
constexpr long kConnectSeconds = 30;
constexpr int kSpareDescriptors = 64;

template <class T, auto kRelease>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(kRelease), kRelease>>;

std::string message_in(const Json& answer) {
  for (const char* pointer : {"/error/message", "/error", "/message", "/detail"}) {
    if (std::string message = text_at(answer, pointer); !message.empty()) return message;
  }
  return {};
}

// What all transfers share.
struct Site {
  explicit Site(const Endpoint& own) : endpoint(own) {
    add_header("Content-Type: application/json");
    add_header("Expect:");
    if (!endpoint.api_key.empty()) add_header("Authorization: Bearer " + endpoint.api_key);
  }
  void add_header(const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }

  const Endpoint& endpoint;
  Owned<curl_slist, curl_slist_free_all> headers;
  HubSettings host = HubSettings::from_environment();  // which knows where the certificates are
};

class Transfer {
 public:
  Transfer(const Site& site, Call call, int number)
      : call_(std::move(call)), number_(number), url_(site.endpoint.url + call_.path) {
    require(curl_ != nullptr, "cannot start libcurl");
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_HTTPHEADER, site.headers.get());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_TIMEOUT_MS, std::lround(1000 * site.endpoint.timeout_seconds));
    set(CURLOPT_NOPROXY, site.endpoint.direct || own_host() ? "*" : nullptr);
    if (!site.host.ca_file.empty()) set(CURLOPT_CAINFO, site.host.ca_file.c_str());
    if (!site.host.ca_folder.empty()) set(CURLOPT_CAPATH, site.host.ca_folder.c_str());
    for (const CURLoption check : {CURLOPT_SSL_VERIFYPEER, CURLOPT_SSL_VERIFYHOST}) {
      if (site.endpoint.insecure) set(check, 0L);
    }
    if (!call_.body.empty()) set(CURLOPT_POSTFIELDS, call_.body.c_str());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_data);
    set(CURLOPT_WRITEDATA, this);
    reply_.sent = Clock::now();
  }

  CURL* handle() const { return curl_.get(); }
  int number() const { return number_; }

  Reply& finish(CURLcode code) {
    if (thrown_) std::rethrow_exception(thrown_);
    reply_.ended = Clock::now();
    reply_.status = status();
    reply_.timed_out = code == CURLE_OPERATION_TIMEDOUT;
    if (!reply_.error.empty()) return reply_;
    if (code != CURLE_OK) {
      reply_.error = fmt::format("{}: {}", url_, curl_easy_strerror(code));
    } else if (reply_.status != 200) {
      const std::string message = message_in(reply_.json());
      reply_.error = fmt::format("{} answered {}: {:.500}{}", url_, reply_.status,
                                 message.empty() ? reply_.body : message,
                                 reply_.status == 401 ? " (give the key with --api-key)" : "");
    }
    return reply_;
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    require(code == CURLE_OK, "libcurl: {}", curl_easy_strerror(code));
  }

  bool own_host() const {
    const std::string_view host = std::string_view(url_).substr(url_.find("://") + 3);
    return host.starts_with("localhost:") || host.starts_with("127.0.0.1:") || host.starts_with("[::1]:");
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  void read_events() {
    const Clock::time_point now = Clock::now();
    std::string& pending = reply_.body;
    size_t begin = 0;
    for (size_t end = 0; (end = pending.find('\n', begin)) != std::string::npos; begin = end + 1) {
      const std::string_view line = std::string_view(pending).substr(begin, end - begin);
      if (!line.starts_with("data:") || line.substr(0, 12).find("[DONE]") != std::string_view::npos) continue;
      const Json event = parse_json(line.substr(5));
      if (!event.is_object()) fail("{} sent an event that is not a JSON object: {:.100?}", url_, line);
      if (event.contains("error") && !event["error"].is_null())
        fail("the server failed: {:.500}", message_in(event));
      call_.on_event(event, now);
    }
    pending.erase(0, begin);
  }

  // Nothing may unwind through libcurl.
  static size_t on_data(char* data, size_t /*one*/, size_t size, void* user) {
    auto& self = *static_cast<Transfer*>(user);
    try {
      self.reply_.body.append(data, size);
      if (self.reply_.body.size() > kMaxPendingBytes)
        fail("{} sent over {} at once", self.url_, format_bytes(kMaxPendingBytes));
      if (self.call_.on_event && self.status() == 200) self.read_events();
      return size;
    } catch (const Error& error) {
      self.reply_.error = error.what();
    } catch (...) {
      self.thrown_ = std::current_exception();
    }
    return CURL_WRITEFUNC_ERROR;
  }

  Call call_;
  int number_;
  std::string url_;
  Reply reply_;
  std::exception_ptr thrown_;
  Owned<CURL, curl_easy_cleanup> curl_{curl_easy_init()};
};

class Loop {
 public:
  Loop() {
    require(multi_ != nullptr && epoll_ >= 0, "cannot start libcurl");
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &Loop::on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
  }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() {
    for (const auto& [handle, transfer] : open_) curl_multi_remove_handle(multi_.get(), handle);
    open_.clear();
    multi_.reset();
    close(epoll_);
  }

  int open() const { return static_cast<int>(open_.size()); }

  void add(std::unique_ptr<Transfer> transfer) {
    CURL* const handle = transfer->handle();
    open_[handle] = std::move(transfer);
    curl_multi_add_handle(multi_.get(), handle);
  }

  void turn(double longest_seconds, const std::function<void(int, Reply&)>& take) {
    auto wait = static_cast<long>(std::ceil(1000 * longest_seconds));
    long wanted = -1;
    curl_multi_timeout(multi_.get(), &wanted);
    if (wanted >= 0) wait = std::min(wait, wanted);
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_, events.data(), events.size(), static_cast<int>(wait));
    int running = 0;
    for (int i = 0; i < count; ++i) curl_multi_socket_action(multi_.get(), events[i].data.fd, 0, &running);
    curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running);

    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &running)) {
      const CURLcode code = message->data.result;
      const std::unique_ptr<Transfer> transfer = std::move(open_.extract(message->easy_handle).mapped());
      curl_multi_remove_handle(multi_.get(), transfer->handle());
      take(transfer->number(), transfer->finish(code));
    }
  }

 private:
  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int what, void* user, void* /*own*/) {
    const int epoll = static_cast<Loop*>(user)->epoll_;
    epoll_event event{
        .events = ((what & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) | ((what & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
        .data = {.fd = socket}};
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
      return epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  Owned<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> open_;
};

void allow_connections(int count) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  const rlim_t needed = static_cast<rlim_t>(count) + kSpareDescriptors;
  require(needed <= files.rlim_max, "{} requests at once need {} open files, and the limit is {}", count,
          needed, files.rlim_max);
  files.rlim_cur = std::max(files.rlim_cur, needed);
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void run_transfers(const Endpoint& endpoint, const Traffic& traffic) {
  allow_connections(std::min(traffic.count, traffic.concurrency));
  const Site site(endpoint);
  Loop loop;
  const Clock::time_point start = Clock::now();
  for (int next = 0; (next < traffic.count || loop.open() > 0) && !(traffic.stop && traffic.stop());) {
    double wait = kLongestWaitSeconds;
    // One a turn, so that a burst of new requests does not hold up the sending and timing of earlier ones.
    if (next < traffic.count && loop.open() < traffic.concurrency) {
      wait = traffic.due ? std::clamp(traffic.due(next) - seconds_in(Clock::now() - start), 0.0, wait) : 0;
      if (wait == 0) {
        loop.add(std::make_unique<Transfer>(site, traffic.make(next), next));
        ++next;
      }
    }
    loop.turn(wait, traffic.take);
  }
}

}  // namespace baleen::client
