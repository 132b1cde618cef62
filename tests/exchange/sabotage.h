#pragma once

// Changes what a rank has written, just before it is signalled or on its way between nodes.

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "exchange/cluster.h"
#include "support/random.h"
#include "support/records.h"

namespace baleen::test {

enum class Leg : uint8_t { kDispatch, kReply, kRelay, kShare };

struct Record {
  std::vector<std::byte> bytes;

  Seal& seal() { return *reinterpret_cast<Seal*>(bytes.data()); }
  Route& route() { return *reinterpret_cast<Route*>(bytes.data() + sizeof(Seal)); }
  uint64_t checksum() const { return record_checksum(bytes); }
  void reseal() { seal().checksum = checksum(); }
};

// One box's records, or one rank's replies in one tray. There is at least one.
struct Parcel {
  Leg leg = Leg::kDispatch;
  int node = 0;          // where a box is going
  bool counted = false;  // records may be taken away, and the signal then says so
  int room = 0;          // for more; in a tray, places that a sum already covers
  std::vector<Record> records;
};

// One of the signals that a rank gives in a pass.
struct Site {
  int rank = 0;
  Leg leg = Leg::kDispatch;
  int turn = 0;
  bool in_flight = false;
};

// Every site that `pass` goes through. It runs one step.
std::vector<Site> find_sites(Cluster& cluster, const std::function<void()>& pass);
std::string describe(const Site& site);

// While it lives, the first parcel at the site is given to `edit`. Its end restarts the cluster.
class Sabotage {
 public:
  using Edit = std::function<void(Parcel&)>;

  // `random` chooses among a signal's boxes or a rank's trays.
  Sabotage(Cluster& cluster, const Site& site, Random& random, Edit edit);
  ~Sabotage();

 private:
  void edit_box(const SignalArgs& args);
  void edit_tray(const ExpertPort& port, uint64_t stamp);
  void edit_in_flight(int node, Signal& signal, std::span<std::byte> records);
  // `places` has an address for each record that there is or that there is room for.
  int edit_places(Parcel parcel, const std::vector<std::byte*>& places, int count, int record_bytes);

  Cluster& cluster_;
  ClusterRank& rank_;
  Site site_;
  Random& random_;
  Edit edit_;
  std::atomic<bool> done_ = false;
};

enum class Harm : uint8_t { kMisroute, kDrop, kDouble, kStale, kFlipRow, kFlipHeader };
inline constexpr int kHarms = 6;
const char* name_of(Harm harm);

// What the checks must make of a harm.
struct Verdict {
  std::optional<Fault::Kind> kind;  // nothing where any will do
  Range culprits;
  std::optional<int> reporter;

  bool fits(const Fault& fault) const;
};

// Returns nothing, and changes nothing, if the parcel is too small for this harm.
std::optional<Verdict> inflict(Harm harm, const ExchangePlan& plan, int writer, Parcel& parcel,
                               Random& random);

}  // namespace baleen::test
