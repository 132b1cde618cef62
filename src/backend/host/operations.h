#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backend/host/exchange.h"
#include "ops/exchange.h"

namespace baleen::host {

// What every operation does with its turn: sealing records, checking them and recording a fault. Any thread
// may use it.
class Clerk {
 public:
  Clerk(const Machine& back_end, const Turn& turn)
      : machine(back_end), rank(turn.rank), stamp(make_stamp(*turn.step, turn.index)), turn_(turn) {}

  Fault fault() const { return std::atomic_ref(*turn_.fault).load(std::memory_order_relaxed); }
  bool faulted() const { return fault().kind != Fault::Kind::kNone; }
  void adopt(const Fault& fault) const;
  // Returns false, for a check to pass on.
  bool blame(Fault::Kind kind, int culprit, int expert = -1) const;

  // Completes a record whose other parts are written: `seal` needs no stamp, origin or checksum.
  void seal(std::byte* record, int bytes, Seal seal) const;
  // Blames `writer` if the checksum does not match.
  bool intact(const std::byte* record, int bytes, int writer, int expert = -1) const;

  const Machine& machine;
  const int rank;
  const uint64_t stamp;

 private:
  const Turn& turn_;
};

inline std::byte* record_at(std::byte* records, int index, int record_bytes) {
  return records + static_cast<size_t>(index) * record_bytes;
}
inline const Seal& seal_of(const std::byte* record) { return *reinterpret_cast<const Seal*>(record); }
inline const Route& route_in(const std::byte* token) {
  return *reinterpret_cast<const Route*>(token + sizeof(Seal));
}

// Copies a row of `from` and fills up `room` bytes with zeros. Returns their end.
inline std::byte* put_row(const Matrix& from, int row, int room, std::byte* to) {
  const size_t bytes = from.cols * size_of(from.dtype);
  std::fill(std::copy_n(from.row<std::byte>(row), bytes, to), to + room, std::byte{0});
  return to + room;
}

// A bit for each of a token's picks that `chosen` accepts, given its index.
template <class Choice>
uint32_t picks_where(const ExpertPort& port, const Route& route, const Choice& chosen) {
  uint32_t picks = 0;
  for (int p = 0; p < port.picks; ++p) {
    if (route.experts[p] >= 0 && chosen(p)) picks |= 1U << p;
  }
  return picks;
}

// The route of one of a home's own rows. Its slots are all real ones, unless the rank now has a fault.
Route route_of(const Clerk& clerk, const ExpertPort& port, const Routing& routing, int row);
std::span<const Visit> visits_of(const ExpertPort& port, const Round& round);

void run(const Clerk& clerk, const SignalArgs& args);
void run(const Clerk& clerk, const AwaitArgs& args);
void run(const Clerk& clerk, const DispatchArgs& args);
void run(const Clerk& clerk, const SurveyArgs& args);
void run(const Clerk& clerk, const CollectArgs& args);
void run(const Clerk& clerk, const ReplyArgs& args);
void run(const Clerk& clerk, const RelayArgs& args);
void run(const Clerk& clerk, const SettleArgs& args);
void run(const Clerk& clerk, const ShareArgs& args);
void run(const Clerk& clerk, const MergeArgs& args);

}  // namespace baleen::host
