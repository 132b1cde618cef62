#include "http/client.h"

#include <fmt/format.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <unordered_set>
#include <utility>

#include "http/server.h"
#include "http/wire.h"

namespace baleen::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using boost::system::error_code;

constexpr auto kConnectTime = std::chrono::seconds(10);
constexpr size_t kIdleConnections = 256;
constexpr size_t kHeaderBytes = size_t{32} << 10;
// A stream's reads are small, and thousands are pending at once. One that fills its room gets the larger.
constexpr size_t kSmallReadBytes = size_t{2} << 10;
constexpr size_t kLargeReadBytes = size_t{64} << 10;

// Keeps the head, and the body's bytes since they were last cleared.
class AnswerParser final : public beast::http::basic_parser<false> {
 public:
  AnswerParser() {
    eager(true);
    header_limit(kHeaderBytes);
    body_limit(boost::none);
  }

  std::optional<Response> head;
  std::string bytes;

 private:
  using Text = beast::string_view;

  void on_response_impl(int status, Text, int, error_code&) override { partial_.status = status; }
  void on_field_impl(beast::http::field field, Text name, Text value, error_code&) override {
    if (field == beast::http::field::content_type) {
      partial_.content_type = value;
    } else {
      partial_.headers.emplace_back(name, value);
    }
  }
  void on_header_impl(error_code&) override { head = std::move(partial_); }
  size_t on_body_impl(Text body, error_code&) override {
    bytes.append(body.data(), body.size());
    return body.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text body, error_code& error) override {
    return on_body_impl(body, error);
  }

  void on_request_impl(beast::http::verb, Text, Text, int, error_code&) override {}
  void on_trailer_field_impl(beast::http::field, Text, Text, error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  Response partial_;
};

std::string format_head(const Outgoing& request, const Url& url) {
  std::string head =
      fmt::format("{} {} HTTP/1.1\r\nhost: {}\r\ncontent-length: {}\r\n", request.method, request.path,
                  url.authority(), (request.body ? request.body->size() : 0) + request.body_end.size());
  for (const auto& [name, value] : request.headers) {
    head.append(name).append(": ").append(value, 0, value.find_first_of("\r\n")).append("\r\n");
  }
  return head + "\r\n";
}

// A connection whose other end has vanished without a word fails within a minute.
void set_options(tcp::socket& socket) {
  error_code ignored;
  socket.non_blocking(true, ignored);
  socket.set_option(tcp::no_delay(true), ignored);
  socket.set_option(tcp::socket::keep_alive(true), ignored);
  for (const auto& [option, value] : {std::pair{TCP_KEEPIDLE, 30}, {TCP_KEEPINTVL, 10}, {TCP_KEEPCNT, 3}}) {
    setsockopt(socket.native_handle(), IPPROTO_TCP, option, &value, sizeof(value));
  }
}

}  // namespace

// What an origin's connections share.
struct Pool {
  asio::io_context& context;
  Url url;
  TlsContext tls;
  std::function<void()> on_hang_up;
  std::string pinned;
  std::unordered_set<Link*> open;
  std::vector<Link*> idle;  // the latest last; each is kept alive by its pending read
  std::string address;
  Clock::time_point last_heard;
};

// One connection. Unless it is paused it always has a read pending, so its closing is seen at once.
class Link : public std::enable_shared_from_this<Link> {
 public:
  explicit Link(std::shared_ptr<Pool> pool)
      : pool_(std::move(pool)), socket_(pool_->context), deadline_(pool_->context) {
    pool_->open.insert(this);
  }
  ~Link() { close(); }

  uint64_t requests() const { return requests_; }
  bool is_carrying(uint64_t number) const { return listener_ && number == requests_; }

  void begin(Outgoing request, Exchange::Listener listener) {
    head_ = format_head(request, pool_->url);
    body_ = std::move(request.body);
    body_end_ = std::move(request.body_end);
    listener_ = std::make_shared<Exchange::Listener>(std::move(listener));
    parser_.emplace();
    ++requests_ == 1 ? resolve() : write();
  }

  void set_paused(bool paused) {
    paused_ = paused;
    if (connected_) read();
  }

  void abandon() {
    listener_.reset();
    close();
  }

  void cut(const std::string& why) {
    close();
    asio::post(pool_->context, [self = shared_from_this(), why] { self->fail(why); });
  }

 private:
  void resolve() {
    deadline_.expires_after(kConnectTime);
    deadline_.async_wait([self = shared_from_this()](error_code error) {
      if (error || self->connected_) return;
      self->fail(fmt::format("no connection was made within {} s", kConnectTime.count()));
    });
    const Url& url = pool_->url;
    error_code error;
    if (const auto address = asio::ip::make_address(pool_->pinned.empty() ? url.host : pool_->pinned, error);
        !error) {
      return connect({tcp::endpoint(address, url.port)});
    }
    resolver_.emplace(pool_->context);
    resolver_->async_resolve(
        url.host, std::to_string(url.port), tcp::resolver::numeric_service,
        [self = shared_from_this()](error_code failure, const tcp::resolver::results_type& found) {
          if (self->closed_) return;
          if (failure) return self->fail("its name cannot be resolved: " + failure.message());
          std::vector<tcp::endpoint> endpoints(found.begin(), found.end());
          // A server that is given a name listens at its IPv4 address.
          std::ranges::stable_partition(endpoints, [](const auto& at) { return at.address().is_v4(); });
          self->connect(endpoints);
        });
  }

  void connect(const std::vector<tcp::endpoint>& endpoints) {
    asio::async_connect(socket_, endpoints,
                        [self = shared_from_this()](error_code error, const tcp::endpoint& reached) {
                          if (self->closed_) return;
                          if (error) return self->fail("cannot connect: " + error.message());
                          self->pool_->address = reached.address().to_string();
                          set_options(self->socket_);
                          self->pool_->url.tls ? self->shake_hands() : self->start();
                        });
  }

  void shake_hands() {
    wire_.async_connect_tls(
        pool_->tls, pool_->url.host, [self = shared_from_this()](error_code error, size_t) {
          if (self->closed_) return;
          if (!error) return self->start();
          const std::string why = self->wire_.why_untrusted();
          self->fail(why.empty() ? "it does not speak TLS" : "its certificate is not trusted: " + why);
        });
  }

  void start() {
    connected_ = true;
    deadline_.cancel();
    write();
    read();
  }

  // A server may refuse a request and close before it has read the body, so a failure is left to the read.
  void write() {
    writing_ = true;
    const std::array<asio::const_buffer, 3> pieces = {
        asio::buffer(head_), body_ ? asio::buffer(*body_) : asio::const_buffer(), asio::buffer(body_end_)};
    asio::async_write(wire_, pieces, [self = shared_from_this()](error_code, size_t) {
      self->writing_ = false;
      self->body_.reset();
      std::string().swap(self->body_end_);
    });
  }

  void read() {
    if (closed_ || paused_ || std::exchange(reading_, true)) return;
    wire_.async_read_some(buffer_.prepare(read_bytes_),
                          [self = shared_from_this()](error_code error, size_t bytes) {
                            if (!self->closed_) self->on_read(error, bytes);
                          });
  }

  void on_read(error_code error, size_t bytes) {
    if (!listener_) {
      close();
      if (const auto tell = pool_->on_hang_up) tell();
      return;
    }
    if (bytes > 0) pool_->last_heard = Clock::now();
    buffer_.commit(bytes);
    Arrival arrival{.failure = error ? parse_end(error) : parse()};
    // The listener may start this connection's next request, which gets a new parser.
    std::string body = std::move(parser_->bytes);
    arrival.head = std::exchange(parser_->head, std::nullopt);
    arrival.bytes = body;
    arrival.complete = !arrival.failure && parser_->is_done();

    const bool filled = bytes == read_bytes_;
    if (!filled && read_bytes_ == kLargeReadBytes) buffer_.shrink_to_fit();
    read_bytes_ = filled ? kLargeReadBytes : kSmallReadBytes;

    const auto listener = listener_;
    if (arrival.complete || arrival.failure) {
      end_request(arrival.complete && !error && parser_->keep_alive() && !writing_ && buffer_.size() == 0);
    }
    (*listener)(arrival);
    reading_ = false;
    read();
  }

  std::optional<std::string> parse() {
    error_code error;
    while (buffer_.size() > 0 && !parser_->is_done() && !error) {
      buffer_.consume(parser_->put(buffer_.data(), error));
    }
    // The second case bounds the buffer, whatever line the parser is waiting to see the end of.
    if (!error || (error == beast::http::error::need_more && buffer_.size() <= kHeaderBytes)) return {};
    return "its answer is not HTTP: " + error.message();
  }

  // An answer with no stated length ends with its connection.
  std::optional<std::string> parse_end(error_code error) {
    if (error != asio::error::eof) return "the connection was lost: " + error.message();
    if (parser_->is_header_done()) parser_->put_eof(error);
    if (parser_->is_done()) return {};
    return "the connection was closed before the answer's end";
  }

  void end_request(bool reusable) {
    listener_.reset();
    paused_ = false;
    if (!reusable || pool_->idle.size() == kIdleConnections) return close();
    pool_->idle.push_back(this);
  }

  void fail(std::string why) {
    close();
    Arrival arrival{.failure = std::move(why)};
    if (const auto listener = std::exchange(listener_, nullptr)) (*listener)(arrival);
  }

  void close() {
    if (std::exchange(closed_, true)) return;
    error_code ignored;
    socket_.close(ignored);
    deadline_.cancel();
    if (resolver_) resolver_->cancel();
    pool_->open.erase(this);
    std::erase(pool_->idle, this);
  }

  std::shared_ptr<Pool> pool_;
  tcp::socket socket_;
  Wire wire_{socket_};
  asio::steady_timer deadline_;  // for connecting
  std::optional<tcp::resolver> resolver_;
  beast::flat_buffer buffer_;
  size_t read_bytes_ = kSmallReadBytes;
  uint64_t requests_ = 0;
  bool connected_ = false;
  bool closed_ = false;
  bool reading_ = false;
  bool writing_ = false;

  // Of the request under way.
  std::shared_ptr<Exchange::Listener> listener_;  // shared, so that it outlives a call that ends the request
  std::string head_;
  std::shared_ptr<const std::string> body_;
  std::string body_end_;
  std::optional<AnswerParser> parser_;
  bool paused_ = false;
};

Exchange::Exchange(std::shared_ptr<Link> link) : link_(std::move(link)), number_(link_->requests()) {}

Exchange::~Exchange() {
  if (link_->is_carrying(number_)) link_->abandon();
}

void Exchange::pause() {
  if (link_->is_carrying(number_)) link_->set_paused(true);
}

void Exchange::resume() {
  if (link_->is_carrying(number_)) link_->set_paused(false);
}

Origin::Origin(Server& server, Url url, TlsContext tls, std::function<void()> on_hang_up)
    : pool_(std::make_shared<Pool>(server.context(), std::move(url), std::move(tls), std::move(on_hang_up))) {
}

Origin::~Origin() {
  pool_->on_hang_up = nullptr;
  while (!pool_->open.empty()) (*pool_->open.begin())->abandon();
}

std::unique_ptr<Exchange> Origin::send(Outgoing request, Exchange::Listener listener) {
  std::vector<Link*>& idle = pool_->idle;
  auto link = idle.empty() ? std::make_shared<Link>(pool_) : idle.back()->shared_from_this();
  if (!idle.empty()) idle.pop_back();
  link->begin(std::move(request), std::move(listener));
  return std::make_unique<Exchange>(std::move(link));
}

void Origin::cut(const std::string& why) {
  while (!pool_->open.empty()) (*pool_->open.begin())->cut(why);
}

void Origin::pin(std::string address) { pool_->pinned = std::move(address); }

const std::string& Origin::address() const { return pool_->address; }

Clock::time_point Origin::last_heard() const { return pool_->last_heard; }

struct Timer::State {
  asio::steady_timer timer;
  uint64_t setting = 0;  // a wait that has run out cannot be cancelled, and is known by this to be stale
};

Timer::Timer(Server& server) : state_(std::make_shared<State>(asio::steady_timer(server.context()))) {}

Timer::~Timer() = default;

void Timer::set(Clock::duration delay, std::function<void()> action) {
  state_->timer.expires_after(delay);
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), setting = ++state_->setting, action = std::move(action)](error_code) {
        if (const auto state = weak.lock(); state && state->setting == setting) action();
      });
}

}  // namespace baleen::http
