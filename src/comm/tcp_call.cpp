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

TcpCall::TcpCall(Descriptor socket, size_t max_bytes, const std::string& secret, Proof::End end)
    : socket_(std::move(socket)), max_bytes_(max_bytes), proven_(secret.empty()) {
  const int yes = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
  if (!proven_) write(FrameHead::Kind::kChallenge, proof_.emplace(secret, end).challenge(), false);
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
  if (proven_) return write(kind, body, proof_.has_value());
  held_.push_back({{.kind = kind}, {body.begin(), body.end()}});
}

void TcpCall::write(FrameHead::Kind kind, Bytes body, bool tagged) {
  const FrameHead head{.kind = kind, .bytes = static_cast<uint32_t>(body.size())};
  const size_t before = output_.size();
  const size_t size = sizeof(head) + body.size();
  output_.resize(before + size + (tagged ? sizeof(Proof::Tag) : 0));
  std::byte* end =
      std::ranges::copy(body, std::ranges::copy(bytes_of(head), output_.data() + before).out).out;
  if (tagged && proof_) std::ranges::copy(proof_->sign({end - size, size}), end);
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
  flush();
  while (std::optional<Frame> frame = read()) {
    if (proven_ && frame->head.kind != FrameHead::Kind::kChallenge) return frame;
    if (!hear_proof(*frame)) disbelieve();
  }
  return {};
}

std::optional<Frame> TcpCall::read() {
  if (!fill(sizeof(FrameHead))) return {};
  const auto head = ByteReader(input_).read<FrameHead>();
  if (head.magic != FrameHead::kMagic || head.bytes > max_bytes_) state_ = State::kForeign;
  const bool tagged = proven_ || head.kind == FrameHead::Kind::kProof;
  const size_t size = sizeof(FrameHead) + head.bytes;
  if (!fill(size + (proof_ && tagged ? sizeof(Proof::Tag) : 0))) return {};
  if (proof_ && tagged &&
      !(proof_->is_challenged() && proof_->check(Bytes(input_).first(size), Bytes(input_).subspan(size)))) {
    disbelieve();
    return {};
  }
  input_.resize(size);
  input_.erase(input_.begin(), input_.begin() + sizeof(FrameHead));
  return Frame{head, std::exchange(input_, {})};
}

// The caller goes first, so that a stranger who calls gets nothing to try guesses against.
bool TcpCall::hear_proof(const Frame& frame) {
  using enum FrameHead::Kind;
  if (!proof_ || proven_ || frame.head.kind != (proof_->is_challenged() ? kProof : kChallenge)) return false;
  proven_ = frame.head.kind == kProof;
  if (!proven_ && frame.body.size() != sizeof(Proof::Tag)) return false;
  if (!proven_) proof_->take_challenge(frame.body);
  if (proven_ == (proof_->end() == Proof::End::kCallee)) write(kProof, {}, true);
  if (proven_) {
    for (const Frame& held : std::exchange(held_, {})) post(held.head.kind, held.body);
  }
  return true;
}

void TcpCall::disbelieve() {
  state_ = State::kUnproven;
  write(FrameHead::Kind::kRefusal, ByteWriter().write(std::string(kNoProof)).bytes(), false);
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
