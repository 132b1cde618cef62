#include "backend/host/operations.h"

namespace baleen::host {

void Clerk::adopt(const Fault& fault) const {
  Fault none;
  std::atomic_ref(*turn_.fault).compare_exchange_strong(none, fault, std::memory_order_relaxed);
}

bool Clerk::blame(Fault::Kind kind, int culprit, int expert) const {
  adopt({kind, turn_.layer, static_cast<int16_t>(rank), static_cast<int16_t>(culprit),
         static_cast<int16_t>(expert)});
  return false;
}

void Clerk::seal(std::byte* record, int bytes, Seal seal) const {
  seal.stamp = stamp;
  seal.origin = static_cast<int16_t>(rank);
  std::memcpy(record, &seal, sizeof(seal));
  reinterpret_cast<Seal*>(record)->checksum = turn_.checksums ? machine.checksum(record, bytes) : 0;
}

bool Clerk::intact(const std::byte* record, int bytes, int writer, int expert) const {
  return !turn_.checksums || seal_of(record).checksum == machine.checksum(record, bytes) ||
         blame(Fault::Kind::kDamaged, writer, expert);
}

void exchange(const Machine& machine, const ExchangeOp& op) {
  std::visit([&](const auto& args) { run(Clerk(machine, args.turn), args); }, op.args);
}

}  // namespace baleen::host
