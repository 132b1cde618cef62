#include "comm/tcp_call.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <random>

#include "comm/bytes.h"

namespace baleen {
namespace {

constexpr Seconds kSendLimit{5};

}  // namespace

TcpCall::TcpCall(Descriptor socket, size_t max_bytes) : socket_(std::move(socket)), max_bytes_(max_bytes) {
  const int yes = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
}

pollfd TcpCall::entry() const {
  return {socket_.get(), static_cast<short>(unsent_bytes() > 0 ? POLLIN | POLLOUT : POLLIN)};
}

void TcpCall::send(FrameHead::Kind kind, Bytes body) {
  const Instant deadline = now() + kSendLimit;
  for (post(kind, body); unsent_bytes() > 0; flush()) {
    if (now() >= deadline) return give_up();
    pollfd writable{socket_.get(), POLLOUT};
    poll_until({&writable, 1}, deadline);
  }
}

void TcpCall::send(FrameHead::Kind kind, const std::string& text) {
  send(kind, ByteWriter().write(text).bytes());
}

void TcpCall::post(FrameHead::Kind kind, Bytes body) {
  const FrameHead head{.kind = kind, .bytes = static_cast<uint32_t>(body.size())};
  const size_t before = output_.size();
  output_.resize(before + sizeof(head) + body.size());
  std::ranges::copy(body, std::ranges::copy(bytes_of(head), output_.data() + before).out);
  flush();
}

void TcpCall::flush() {
  while (unsent_bytes() > 0) {
    const ssize_t sent = ::send(socket_.get(), output_.data() + sent_, unsent_bytes(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) break;
    if (sent < 0) return give_up();
    sent_ += sent;
  }
  if (sent_ <= unsent_bytes()) return;
  output_ = std::vector(output_.data() + sent_, output_.data() + output_.size());
  sent_ = 0;
}

void TcpCall::give_up() {
  shutdown(socket_.get(), SHUT_RDWR);
  output_.clear();
  sent_ = 0;
}

std::optional<Frame> TcpCall::receive() {
  if (!fill(sizeof(FrameHead))) return {};
  const auto head = ByteReader(input_).read<FrameHead>();
  if (head.magic != FrameHead::kMagic || head.bytes > max_bytes_) state_ = State::kForeign;
  if (!fill(sizeof(FrameHead) + head.bytes)) return {};
  input_.erase(input_.begin(), input_.begin() + sizeof(FrameHead));
  return Frame{head, std::exchange(input_, {})};
}

bool TcpCall::fill(size_t bytes) {
  std::array<std::byte, 16384> piece;
  while (state_ == State::kOpen && input_.size() < bytes) {
    const ssize_t got = recv(socket_.get(), piece.data(), std::min(piece.size(), bytes - input_.size()), 0);
    if (got > 0) {
      input_.insert(input_.end(), piece.begin(), piece.begin() + got);
      last_heard_ = now();
    } else if (got < 0 && errno == EAGAIN) {
      return false;
    } else {
      state_ = State::kClosed;
      error_ = got < 0 ? errno : 0;
    }
  }
  return state_ == State::kOpen;
}

uint64_t random_key() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

}  // namespace baleen
