#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace baleen {

// How the two ends of a call show that they know one secret, without sending it. Each sends a random
// challenge. From then on every frame has a tag: an HMAC-SHA256 of both challenges, its sender, its number
// and its bytes. So a frame cannot be made, changed, repeated or turned back by anyone in between.
class Proof {
 public:
  using Bytes = std::span<const std::byte>;
  using Tag = std::array<std::byte, 32>;
  enum class End : uint8_t { kCaller, kCallee };

  Proof(std::string secret, End end);

  End end() const { return end_; }
  Bytes challenge() const { return challenge_; }
  bool is_challenged() const { return challenged_; }
  void take_challenge(Bytes theirs);

  // These two come after that, once for each frame and in order.
  Tag sign(Bytes frame) { return tag_of(end_, sent_++, frame); }
  bool check(Bytes frame, Bytes tag);

 private:
  Tag tag_of(End sender, uint64_t number, Bytes frame) const;

  std::string secret_;
  End end_;
  Tag challenge_{};
  Tag key_{};
  bool challenged_ = false;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

// 256 random bits, in hexadecimal.
std::string make_secret();

}  // namespace baleen
