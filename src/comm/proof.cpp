#include "comm/proof.h"

#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "comm/bytes.h"

namespace baleen {
namespace {

Proof::Tag random_tag() {
  Proof::Tag tag;
  require(RAND_bytes(reinterpret_cast<unsigned char*>(tag.data()), tag.size()) == 1,
          "the system gives no random bytes");
  return tag;
}

Proof::Tag hmac(Proof::Bytes key, Proof::Bytes message) {
  Proof::Tag tag;
  require(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
               reinterpret_cast<const unsigned char*>(message.data()), message.size(),
               reinterpret_cast<unsigned char*>(tag.data()), nullptr) != nullptr,
          "OpenSSL cannot compute an HMAC");
  return tag;
}

}  // namespace

Proof::Proof(std::string secret, End end) : secret_(std::move(secret)), end_(end), challenge_(random_tag()) {}

void Proof::take_challenge(Bytes theirs) {
  std::vector both(theirs.begin(), theirs.end());
  both.insert(end_ == End::kCaller ? both.begin() : both.end(), challenge_.begin(), challenge_.end());
  key_ = hmac(std::as_bytes(std::span(secret_)), both);
  challenged_ = true;
}

bool Proof::check(Bytes frame, Bytes tag) {
  const Tag expected = tag_of(end_ == End::kCaller ? End::kCallee : End::kCaller, received_++, frame);
  return tag.size() == expected.size() && CRYPTO_memcmp(tag.data(), expected.data(), expected.size()) == 0;
}

Proof::Tag Proof::tag_of(End sender, uint64_t number, Bytes frame) const {
  return hmac(hmac(key_, ByteWriter().write(sender, number).bytes()), frame);
}

std::string make_secret() {
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<uint8_t, 32>>(random_tag()), ""));
}

}  // namespace baleen
