#include "http/wire.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <csignal>

namespace baleen::http {

namespace asio = boost::asio;

void Wire::accept_tls(const TlsContext& context) {
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes with write(2)
  tls_.reset(SSL_new(context.get()), SSL_free);
  if (!tls_ || SSL_set_fd(tls_.get(), socket_.native_handle()) != 1) throw std::bad_alloc();
  SSL_set_accept_state(tls_.get());
}

void Wire::begin_connecting(const TlsContext& context, const std::string& host) {
  accept_tls(context);
  SSL_set_connect_state(tls_.get());
  if (SSL_set1_host(tls_.get(), host.c_str()) != 1) throw std::bad_alloc();
  ErrorCode is_name;
  asio::ip::make_address(host, is_name);
  if (is_name) SSL_set_tlsext_host_name(tls_.get(), host.c_str());
}

template <class Call>
size_t Wire::attempt(const Call& call, ErrorCode& error) {
  // The descriptor's number may be another connection's by now.
  error = socket_.is_open() ? ErrorCode() : asio::error::operation_aborted;
  if (error) return 0;
  ERR_clear_error();
  const int result = call(tls_.get());
  if (result > 0) return result;
  const int why = SSL_get_error(tls_.get(), result);
  wanted_ = why == SSL_ERROR_WANT_WRITE ? Socket::wait_write : Socket::wait_read;
  if (why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE) {
    error = asio::error::would_block;
  } else if (why == SSL_ERROR_ZERO_RETURN) {
    error = asio::error::eof;
  } else {
    error.assign(why == SSL_ERROR_SYSCALL ? ECONNRESET : EPROTO, boost::system::system_category());
  }
  return 0;
}

size_t Wire::shake_hands(ErrorCode& error) { return attempt(SSL_do_handshake, error); }

std::string Wire::why_untrusted() const {
  const long result = SSL_get_verify_result(tls_.get());
  return result == X509_V_OK ? "" : X509_verify_cert_error_string(result);
}

size_t Wire::read_some(asio::mutable_buffer buffer, ErrorCode& error) {
  wanted_ = Socket::wait_read;
  if (!tls_) return socket_.read_some(buffer, error);
  return attempt([&](SSL* tls) { return SSL_read(tls, buffer.data(), static_cast<int>(buffer.size())); },
                 error);
}

size_t Wire::write_record(std::string_view bytes, ErrorCode& error) {
  return attempt([&](SSL* tls) { return SSL_write(tls, bytes.data(), static_cast<int>(bytes.size())); },
                 error);
}

void Wire::end_sending() {
  ErrorCode ignored;
  if (tls_) attempt(SSL_shutdown, ignored);
  socket_.shutdown(Socket::shutdown_send, ignored);
}

}  // namespace baleen::http
