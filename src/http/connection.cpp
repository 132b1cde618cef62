#include "http/connection.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/cancel_at.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "http/wire.h"

namespace baleen::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Parser = beast::http::request_parser<beast::http::string_body>;

constexpr size_t kReadBytes = size_t{16} << 10;
constexpr size_t kSmallBodyBytes = size_t{64} << 10;
// Below this rate a body times out, however steadily it trickles.
constexpr size_t kSlowestBodyBytesPerMs = 16;
constexpr auto kLingerTime = std::chrono::seconds(5);
constexpr auto kWithError = asio::as_tuple(asio::use_awaitable);

enum class Transfer : uint8_t { kDone, kTimedOut, kClosed };

struct Refusal {
  int status = 0;  // 0 when there is nobody left to tell
  std::string why;
};

// How an answer is framed depends on how it was asked for.
struct Framing {
  bool keep_alive = false;
  bool may_chunk = true;
  bool has_body = true;
};

bool is_loopback(const asio::ip::address& address) {
  if (address.is_v6() && address.to_v6().is_v4_mapped()) {
    return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).is_loopback();
  }
  return address.is_loopback();
}

void copy_head(const Parser& parser, Request& request) {
  const auto& message = parser.get();
  const std::string_view target = message.target();
  request.method = message.method() == beast::http::verb::head ? "GET" : message.method_string();
  request.path = target.substr(0, target.find('?'));
  for (const auto& field : message) request.headers.emplace_back(field.name_string(), field.value());
}

std::optional<Refusal> check_encodings(const Request& head) {
  const auto other_than = [&](std::string_view name, std::string_view allowed) {
    return !head.header(name).empty() && !equal_ignoring_case(head.header(name), allowed);
  };
  if (other_than("transfer-encoding", "chunked"))
    return Refusal{400, "Transfer-Encoding can only be chunked"};
  if (other_than("content-encoding", "identity")) return Refusal{415, "compressed bodies are not supported"};
  return std::nullopt;
}

std::string format_head(const Response& response, bool streamed, const Framing& framing) {
  const auto status = beast::http::int_to_status(static_cast<unsigned>(response.status));
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  std::string head = fmt::format("HTTP/1.1 {} {}\r\ndate: {:%a, %d %b %Y %T} GMT\r\nconnection: {}\r\n",
                                 response.status, std::string_view(beast::http::obsolete_reason(status)), now,
                                 framing.keep_alive ? "keep-alive" : "close");
  if (!response.content_type.empty()) head += fmt::format("content-type: {}\r\n", response.content_type);
  if (!streamed) head += fmt::format("content-length: {}\r\n", response.body.size());
  if (streamed && framing.may_chunk) head += "transfer-encoding: chunked\r\n";
  for (const auto& [name, value] : response.headers) {
    // A line break in a value must not start a header of its own.
    head += fmt::format("{}: {}\r\n", name, std::string_view(value).substr(0, value.find_first_of("\r\n")));
  }
  return head + "\r\n";
}

class Connection final : public Closable, public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Site& site)
      : socket_(std::move(socket)), site_(site), news_(socket_.get_executor()) {
    if (site_.tls) wire_.accept_tls(site_.tls);
    site_.connections.insert(this);
    over_limit_ = std::ssize(site_.connections) > site_.limits.connections;
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.set_option(tcp::socket::keep_alive(true), ignored);
    socket_.non_blocking(true, ignored);
    from_loopback_ = is_loopback(socket_.remote_endpoint(ignored).address());
    own_address_ = socket_.local_endpoint(ignored).address().to_string();
  }

  ~Connection() override {
    end_exchange();
    site_.connections.erase(this);
  }

  void close() override {
    error_code ignored;
    socket_.close(ignored);
    wake();
  }

  // An exception ends this connection alone.
  static awaitable<void> run(std::shared_ptr<Connection> self) {
    bool again = true;
    while (again) {
      again = co_await self->exchange();
      self->end_exchange();
    }
    co_await self->linger();
  }

 private:
  // One request and its answer. False if the connection cannot carry another.
  awaitable<bool> exchange() {
    if (!co_await await_request()) co_return false;
    Request request{.from_loopback = from_loopback_, .own_address = own_address_, .arrived = Clock::now()};
    Parser parser;
    parser.header_limit(static_cast<uint32_t>(site_.limits.header_bytes));
    parser.body_limit(site_.limits.body_bytes);

    std::optional<Refusal> refusal = co_await read(parser);
    copy_head(parser, request);
    if (!refusal) refusal = check_encodings(request);
    if (!refusal && over_limit_) {
      refusal = {503, fmt::format("the server is at its limit of {} connections", site_.limits.connections)};
    }
    if (refusal) co_return co_await refuse(request, *refusal);

    in_progress_ = true;
    ++site_.requests_in_progress;
    Framing framing{.keep_alive = parser.keep_alive(),
                    .may_chunk = parser.get().version() >= 11,
                    .has_body = parser.get().method() != beast::http::verb::head};
    if (const std::optional<Response> answer = site_.handler.screen(request)) {
      framing.keep_alive = framing.keep_alive && parser.is_done();
      co_return co_await send_whole(*answer, framing);
    }

    if (!parser.is_done()) {
      if (equal_ignoring_case(request.header("expect"), "100-continue") && framing.may_chunk) {
        co_await send("HTTP/1.1 100 Continue\r\n\r\n");
      }
      refusal = co_await read(parser);
      if (refusal) co_return co_await refuse(request, *refusal);
      request.body = std::move(parser.get().body());
    }

    channel_ = std::make_shared<Channel>(site_.limits.backlog_bytes, waker());
    site_.handler.handle(std::move(request), Reply(channel_));
    watch_client();
    co_return co_await relay(framing);
  }

  void end_exchange() {
    if (const auto channel = std::exchange(channel_, nullptr)) {
      channel->detach();
      channel->lose(ClientEvent::kLeft);
      error_code ignored;
      socket_.cancel(ignored);
    }
    site_.body_bytes -= std::exchange(counted_body_bytes_, 0);
    if (std::exchange(in_progress_, false)) --site_.requests_in_progress;
  }

  awaitable<bool> await_request() {
    const auto deadline = Clock::now() + (over_limit_ ? kLingerTime : site_.limits.idle_time);
    for (;;) {
      // Some clients follow a body with a line break of their own.
      const std::string_view buffered(static_cast<const char*>(buffer_.data().data()), buffer_.size());
      buffer_.consume(std::min(buffered.find_first_not_of("\r\n"), buffered.size()));
      if (buffer_.size() > 0) co_return true;
      if (co_await receive(deadline) != Transfer::kDone) co_return false;
    }
  }

  // Reads the header if the parser has not had it yet, and otherwise the body.
  awaitable<std::optional<Refusal>> read(Parser& parser) {
    const bool in_body = parser.is_header_done();
    const Limits& limits = site_.limits;
    const auto start = Clock::now();
    for (;;) {
      error_code error;
      if (buffer_.size() > 0) buffer_.consume(parser.put(buffer_.data(), error));
      const bool starved = error == beast::http::error::need_more;
      if (error == beast::http::error::body_limit) {
        co_return Refusal{413,
                          fmt::format("the body is over the limit of {}", format_bytes(limits.body_bytes))};
      }
      // The second case bounds the buffer, whatever line the parser is waiting to see the end of.
      if (error == beast::http::error::header_limit || (starved && buffer_.size() > limits.header_bytes)) {
        co_return Refusal{
            431, fmt::format("the header is over the limit of {}", format_bytes(limits.header_bytes))};
      }
      if (error && !starved) co_return Refusal{400, "malformed HTTP: " + error.message()};

      const size_t body_bytes = parser.get().body().size();
      if (!count_body(body_bytes)) co_return Refusal{503, "the server holds too many large requests already"};
      if (in_body ? parser.is_done() : parser.is_header_done()) co_return std::nullopt;
      if (!starved && buffer_.size() > 0) continue;

      const auto earned = std::chrono::milliseconds(body_bytes / kSlowestBodyBytesPerMs);
      const Transfer result = co_await receive(std::min(Clock::now(), start + earned) + limits.stall_time);
      if (result == Transfer::kTimedOut) co_return Refusal{408, "the request took too long to arrive"};
      if (result == Transfer::kClosed) co_return Refusal{};
    }
  }

  bool count_body(size_t bytes) {
    if (bytes <= kSmallBodyBytes) return true;
    site_.body_bytes += bytes - std::exchange(counted_body_bytes_, bytes);
    return site_.body_bytes <= site_.limits.all_bodies_bytes;
  }

  awaitable<bool> refuse(const Request& head, const Refusal& refusal) {
    if (refusal.status == 0) co_return false;
    const Response response = site_.handler.refuse(head, refusal.status, refusal.why);
    co_return co_await send_whole(response, Framing{});
  }

  std::function<void()> waker() {
    return [executor = socket_.get_executor(), weak = weak_from_this()] {
      asio::post(executor, [weak] {
        if (const auto self = weak.lock()) self->wake();
      });
    };
  }

  void wake() {
    has_news_ = true;
    news_.cancel();
  }

  // Keeps a read pending while the answer is made, so that a client's leaving is seen with nothing being
  // written. Whatever arrives is the next request, pipelined.
  void watch_client() {
    socket_.async_wait(
        tcp::socket::wait_read, [weak = weak_from_this(), channel = channel_](error_code error) {
          const auto self = weak.lock();
          if (!self || self->channel_ != channel) return;
          if (!error) self->buffer_.commit(self->wire_.read_some(self->buffer_.prepare(kReadBytes), error));
          if (error && error != asio::error::would_block) {
            channel->lose(ClientEvent::kLeft);
          } else if (self->buffer_.size() <= self->site_.limits.header_bytes) {
            self->watch_client();
          }
        });
  }

  // Writes what the handler makes. A client that has closed only its own half still gets what is made.
  awaitable<bool> relay(Framing framing) {
    while (socket_.is_open()) {
      has_news_ = false;
      const Channel::Output output = channel_->take();
      if (output.abandoned) break;
      if (output.head && !output.streamed) co_return co_await send_whole(*output.head, framing);

      std::string before;
      std::string after;
      if (output.head) {
        framing.keep_alive = framing.keep_alive && framing.may_chunk && !output.head->close;
        before = format_head(*output.head, true, framing);
      }
      const std::string_view bytes = framing.has_body ? std::string_view(output.bytes) : "";
      if (framing.may_chunk && !bytes.empty()) {
        before += fmt::format("{:x}\r\n", bytes.size());
        after = "\r\n";
      }
      if (framing.may_chunk && framing.has_body && output.complete) after += "0\r\n\r\n";
      if (!co_await send(before, bytes, after)) break;
      if (output.complete) co_return framing.keep_alive;

      if (!has_news_) {
        news_.expires_at(Clock::time_point::max());
        co_await news_.async_wait(kWithError);
      }
    }
    co_return false;
  }

  awaitable<bool> send_whole(const Response& response, Framing framing) {
    framing.keep_alive = framing.keep_alive && !response.close;
    const std::string head = format_head(response, false, framing);
    const bool sent = co_await send(head, framing.has_body ? std::string_view(response.body) : "");
    co_return sent&& framing.keep_alive;
  }

  awaitable<bool> send(std::string_view first, std::string_view second = {}, std::string_view third = {}) {
    using Pieces = std::array<asio::const_buffer, 3>;
    beast::buffers_suffix<Pieces> rest(
        Pieces{asio::buffer(first), asio::buffer(second), asio::buffer(third)});
    while (asio::buffer_size(rest) > 0) {
      // Nearly every write fits the socket's buffer, and then costs no timer and no suspension.
      error_code error;
      rest.consume(wire_.write_some(rest, error));
      if (error == asio::error::would_block) {
        const auto deadline = Clock::now() + site_.limits.stall_time;
        std::tie(error) =
            co_await socket_.async_wait(tcp::socket::wait_write, asio::cancel_at(deadline, kWithError));
      }
      if (error) {
        const bool stalled = outcome(error) == Transfer::kTimedOut;
        if (channel_) channel_->lose(stalled ? ClientEvent::kStalled : ClientEvent::kLeft);
        close();
        co_return false;
      }
    }
    co_return true;
  }

  awaitable<Transfer> receive(Clock::time_point deadline) {
    if (Clock::now() >= deadline) co_return Transfer::kTimedOut;
    const auto [error, bytes] =
        co_await wire_.async_read_some(buffer_.prepare(kReadBytes), asio::cancel_at(deadline, kWithError));
    buffer_.commit(bytes);
    co_return outcome(error);
  }

  Transfer outcome(error_code error) const {
    if (!error) return Transfer::kDone;
    return error == asio::error::operation_aborted && socket_.is_open() ? Transfer::kTimedOut
                                                                        : Transfer::kClosed;
  }

  // Closing with input unread resets the connection, and a client that is still sending would lose the
  // answer.
  awaitable<void> linger() {
    wire_.end_sending();
    const auto deadline = Clock::now() + kLingerTime;
    Transfer result = Transfer::kDone;
    while (result == Transfer::kDone) {
      buffer_.clear();
      result = co_await receive(deadline);
    }
  }

  tcp::socket socket_;
  Wire wire_{socket_};
  Site& site_;
  beast::flat_buffer buffer_;
  bool from_loopback_ = false;
  std::string own_address_;
  bool over_limit_ = false;

  // Of the exchange under way.
  bool in_progress_ = false;
  size_t counted_body_bytes_ = 0;
  std::shared_ptr<Channel> channel_;
  asio::steady_timer news_;  // never expires: cancelling it wakes `relay`
  bool has_news_ = false;
};

}  // namespace

void start_connection(tcp::socket socket, Site& site) {
  const auto executor = socket.get_executor();
  asio::co_spawn(executor, Connection::run(std::make_shared<Connection>(std::move(socket), site)),
                 asio::detached);
}

}  // namespace baleen::http
