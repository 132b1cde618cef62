#include "http/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "core/error.h"
#include "http/connection.h"
#include "http/url.h"

namespace baleen::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// So many connections past the limit are told why they are refused. Any more wait to be accepted.
constexpr int kSpareConnections = 64;
constexpr int kFilesForOtherUses = 128;
constexpr auto kAcceptPause = std::chrono::milliseconds(20);

Limits fit_open_file_limit(Limits limits) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return limits;
  const rlimit raised{.rlim_cur = files.rlim_max, .rlim_max = files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  const auto allowed = static_cast<int>(std::min<rlim_t>(files.rlim_cur, 1 << 30));
  const int room = std::max(allowed - kSpareConnections - kFilesForOtherUses, allowed / 4);
  limits.connections = std::min(limits.connections, room);
  return limits;
}

tcp::endpoint resolve(asio::io_context& context, const std::string& host, uint16_t port) {
  error_code error;
  if (const auto address = asio::ip::make_address(host, error); !error) return {address, port};
  const auto found = tcp::resolver(context).resolve(host, "0", tcp::resolver::passive, error);
  require(!error && !found.empty(), "cannot resolve the host \"{}\": {}", host, error.message());
  // Where a name such as localhost has both kinds of address, more clients try IPv4.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return {entry.endpoint().address(), port};
  }
  return {found.begin()->endpoint().address(), port};
}

tcp::acceptor listen(asio::io_context& context, const std::string& host, uint16_t port) {
  const tcp::endpoint endpoint = resolve(context, host, port);
  try {
    return {context, endpoint};
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {} port {}: {}; choose another with {}", host, port, error.code().message(),
         error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied
             ? "--port"
             : "--host");
  }
}

}  // namespace

class Server::Impl {
 public:
  Impl(const std::string& host, uint16_t port, const Limits& limits, Handler& handler,
       const Certificate& certificate)
      : site{.limits = fit_open_file_limit(limits), .handler = handler, .tls = serving_context(certificate)},
        acceptor_(listen(context, host, port)),
        endpoint_(acceptor_.local_endpoint()) {
    accept();
    thread_ = std::thread([this] { context.run(); });
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }

  void await_signal(std::function<void()> action) {
    signals.async_wait([this, action = std::move(action)](error_code error, int) {
      if (error || !acceptor_.is_open()) return;
      action();
      await_signal(action);
    });
  }

  // With every socket closed, each coroutine runs to its end and the thread runs out of work.
  void close() {
    if (!thread_.joinable()) return;
    asio::post(context, [this] {
      error_code ignored;
      acceptor_.close(ignored);
      pause_.cancel();
      signals.cancel(ignored);
      signals.clear(ignored);
      for (Closable* connection : site.connections) connection->close();
    });
    thread_.join();
  }

  Site site;
  asio::io_context context{1};
  asio::signal_set signals{context};

 private:
  void accept() {
    if (!acceptor_.is_open()) return;
    if (std::ssize(site.connections) >= site.limits.connections + kSpareConnections) return accept_later();
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      // Out of files or memory, most likely: trying again at once would spin.
      if (error || !acceptor_.is_open()) return accept_later();
      start_connection(std::move(socket), site);
      accept();
    });
  }

  void accept_later() {
    if (!acceptor_.is_open()) return;
    pause_.expires_after(kAcceptPause);
    pause_.async_wait([this](error_code) { accept(); });
  }

  tcp::acceptor acceptor_;
  const tcp::endpoint endpoint_;
  asio::steady_timer pause_{context};
  std::thread thread_;
};

Server::Server(const std::string& host, uint16_t port, const Limits& limits, Handler& handler,
               const Certificate& certificate)
    : impl_(std::make_unique<Impl>(host, port, limits, handler, certificate)) {}

Server::~Server() { close(); }

uint16_t Server::port() const { return impl_->endpoint().port(); }

std::string Server::url() const {
  return Url{impl_->endpoint().address().to_string(), port(), impl_->site.tls != nullptr}.text();
}

bool Server::is_loopback() const { return impl_->endpoint().address().is_loopback(); }

int Server::requests_in_progress() const { return impl_->site.requests_in_progress; }

void Server::post(std::function<void()> task) { asio::post(impl_->context, std::move(task)); }

asio::io_context& Server::context() { return impl_->context; }

void Server::on_signal(std::function<void()> action) {
  // Added before the wait is posted, so that no signal after this call has its default effect.
  impl_->signals.add(SIGTERM);
  impl_->signals.add(SIGINT);
  post([impl = impl_.get(), action = std::move(action)] { impl->await_signal(action); });
}

void Server::close() { impl_->close(); }

}  // namespace baleen::http
