#pragma once

// Private to this folder.

#include <array>
#include <boost/asio/compose.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>

#include "http/tls.h"

struct ssl_st;

namespace baleen::http {

// A socket's bytes, through TLS once that has begun. Unlike Asio's TLS stream, it can be read and written
// without waiting, and a wait for it can be cancelled at no cost to the connection.
class Wire {
 public:
  using Socket = boost::asio::ip::tcp::socket;
  using ErrorCode = boost::system::error_code;
  using executor_type = Socket::executor_type;  // NOLINT(readability-identifier-naming): Asio's name

  explicit Wire(Socket& socket) : socket_(socket) {}

  executor_type get_executor() { return socket_.get_executor(); }

  // A server's first read does its handshake. A client's comes before all else.
  void accept_tls(const TlsContext& context);
  template <class Token>
  auto async_connect_tls(const TlsContext& context, const std::string& host, Token&& token) {
    begin_connecting(context, host);
    return repeat([this](ErrorCode& error) { return shake_hands(error); }, std::forward<Token>(token));
  }
  std::string why_untrusted() const;  // or empty
  void end_sending();

  size_t read_some(boost::asio::mutable_buffer buffer, ErrorCode& error);
  template <class Buffers>
  size_t write_some(const Buffers& buffers, ErrorCode& error) {
    if (!tls_) return socket_.write_some(buffers, error);
    std::array<char, kRecordBytes> record;
    return write_record({record.data(), boost::asio::buffer_copy(boost::asio::buffer(record), buffers)},
                        error);
  }

  template <class Token>
  auto async_read_some(boost::asio::mutable_buffer buffer, Token&& token) {
    return repeat([this, buffer](ErrorCode& error) { return read_some(buffer, error); },
                  std::forward<Token>(token));
  }
  template <class Buffers, class Token>
  auto async_write_some(const Buffers& buffers, Token&& token) {
    return repeat(
        [this, buffers](ErrorCode& error) {
          wanted_ = Socket::wait_write;
          return write_some(buffers, error);
        },
        std::forward<Token>(token));
  }

 private:
  static constexpr size_t kRecordBytes = 16384;

  // Until the step would not block. It begins from the queue, so that a busy connection lets others have a
  // turn.
  template <class Step, class Token>
  auto repeat(Step step, Token&& token) {
    return boost::asio::async_compose<Token, void(ErrorCode, size_t)>(
        [this, step, queued = false](auto& self, ErrorCode error = {}) mutable {
          if (!std::exchange(queued, true)) return boost::asio::post(get_executor(), std::move(self));
          if (self.cancelled() != boost::asio::cancellation_type::none)
            error = boost::asio::error::operation_aborted;
          const size_t bytes = error ? 0 : step(error);
          if (error != boost::asio::error::would_block) return self.complete(error, bytes);
          socket_.async_wait(wanted_, std::move(self));
        },
        token, socket_);
  }

  void begin_connecting(const TlsContext& context, const std::string& host);
  size_t shake_hands(ErrorCode& error);
  size_t write_record(std::string_view bytes, ErrorCode& error);
  template <class Call>
  size_t attempt(const Call& call, ErrorCode& error);

  Socket& socket_;  // which does not block
  std::shared_ptr<ssl_st> tls_;
  Socket::wait_type wanted_ = Socket::wait_read;
};

}  // namespace baleen::http
