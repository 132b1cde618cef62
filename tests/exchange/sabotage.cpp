#include "exchange/sabotage.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "exchange/post.h"

namespace baleen::test {
namespace {

using enum Fault::Kind;

struct Signalled {
  Leg leg = Leg::kShare;
  const ExpertPost* post = nullptr;
};

Signalled classify(const Post& post, const SignalArgs& args) {
  for (const LanePost& lane : post.lanes) {
    for (const std::optional<ExpertPost>& experts : lane.experts) {
      if (!experts) continue;
      if (args.boxes == experts->outboxes.on_device) return {Leg::kDispatch, &*experts};
      if (args.boxes == experts->replied.on_device) return {Leg::kReply, &*experts};
      if (args.boxes == experts->relay_outboxes.on_device) return {Leg::kRelay, &*experts};
    }
  }
  return {};
}

Leg leg_of(BoxName::Kind kind) {
  return kind == BoxName::Kind::kDispatch ? Leg::kDispatch
         : kind == BoxName::Kind::kRelay  ? Leg::kRelay
                                          : Leg::kShare;
}

std::vector<std::byte*> places_in(std::byte* records, int count, int record_bytes) {
  std::vector<std::byte*> places(count);
  for (size_t i = 0; i < places.size(); ++i) places[i] = records + i * record_bytes;
  return places;
}

// It is sealed anew, as a rank that had gone wrong would seal it.
void misroute(const ExchangePlan& plan, Leg leg, Record& record, Random& random) {
  const Layout& layout = plan.layout;
  if (leg == Leg::kDispatch) {
    // To the next slot, or to the next rank of the same node.
    const bool move = layout.node_size() > layout.expert_slices && random.below(2) == 0;
    for (int p = 0; p < plan.rule.picks; ++p)
      record.route().slots[p] ^= move ? layout.slots_per_block(plan.rule.experts) : 1;
  } else if (leg == Leg::kShare) {
    record.seal().row ^= 1;
  } else {
    record.seal().expert ^= 1;
  }
  record.reseal();
}

}  // namespace

std::vector<Site> find_sites(Cluster& cluster, const std::function<void()>& pass) {
  const Layout& layout = cluster.plan().layout;
  std::vector<std::vector<Site>> by_rank(cluster.size());
  for (int rank = 0; rank < cluster.size(); ++rank) {
    cluster[rank].stream.tap = [&, rank](const ExchangeOp& op) {
      const auto* args = std::get_if<SignalArgs>(&op.args);
      if (args == nullptr) return;
      const Leg leg = classify(cluster[rank].exchange.post(), *args).leg;
      by_rank[rank].push_back({rank, leg, args->turn.index});
      if (leg == Leg::kShare ? layout.group_size > layout.node_size()
                             : leg != Leg::kReply && layout.nodes > 1)
        by_rank[rank].push_back({rank, leg, args->turn.index, true});
    };
  }
  pass();
  std::vector<Site> sites;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    cluster[rank].stream.tap = nullptr;
    sites.insert(sites.end(), by_rank[rank].begin(), by_rank[rank].end());
  }
  return sites;
}

std::string describe(const Site& site) {
  constexpr std::array kLegs = {"dispatch", "reply", "relay", "share"};
  return fmt::format("rank {}'s {} of turn {}{}", site.rank, kLegs[static_cast<size_t>(site.leg)], site.turn,
                     site.in_flight ? ", in flight" : "");
}

Sabotage::Sabotage(Cluster& cluster, const Site& site, Random& random, Edit edit)
    : cluster_(cluster), rank_(cluster[site.rank]), site_(site), random_(random), edit_(std::move(edit)) {
  if (site.in_flight) {
    cluster.restart([this](int node, const BoxName& name, Signal& signal, std::span<std::byte> records) {
      if (name.writer == site_.rank && leg_of(name.kind) == site_.leg &&
          static_cast<uint16_t>(signal.stamp) == site_.turn && signal.count > 0 && !done_.exchange(true)) {
        edit_in_flight(node, signal, records);
      }
    });
    return;
  }
  rank_.stream.tap = [this](const ExchangeOp& op) {
    const auto* args = std::get_if<SignalArgs>(&op.args);
    if (args == nullptr || args->turn.index != site_.turn) return;
    const Signalled signalled = classify(rank_.exchange.post(), *args);
    if (signalled.leg != site_.leg || done_.exchange(true)) return;
    if (site_.leg != Leg::kReply) return edit_box(*args);
    edit_tray(signalled.post->port, make_stamp(rank_.read(args->turn.step, 1)[0], args->turn.index));
  };
}

Sabotage::~Sabotage() {
  rank_.stream.tap = nullptr;
  cluster_.restart();
}

int Sabotage::edit_places(Parcel parcel, const std::vector<std::byte*>& places, int count, int record_bytes) {
  for (int i = 0; i < count; ++i) parcel.records.push_back({rank_.read(places[i], record_bytes)});
  parcel.room = static_cast<int>(places.size()) - count;
  edit_(parcel);
  for (size_t i = 0; i < parcel.records.size(); ++i) rank_.write(places.at(i), parcel.records[i].bytes);
  return static_cast<int>(parcel.records.size());
}

// The count of a share is fixed when it is enqueued.
void Sabotage::edit_box(const SignalArgs& args) {
  const bool counted = args.counts != nullptr;
  const std::vector<Box> boxes = rank_.read(args.boxes, args.box_count);
  std::vector<int32_t> counts = counted ? rank_.read(args.counts, args.box_count) : std::vector{args.count};
  for (const int i : random_.permutation(args.box_count)) {
    if (counts[i] == 0) continue;
    const int room = counted ? boxes[i].capacity : counts[i];
    counts[i] = edit_places({site_.leg, i, counted}, places_in(boxes[i].records, room, args.record_bytes),
                            counts[i], args.record_bytes);
    if (counted) rank_.write(args.counts, counts);
    return;
  }
}

// Other ranks are writing the tray's other places meanwhile.
void Sabotage::edit_tray(const ExpertPort& port, uint64_t stamp) {
  const std::vector<Visit> visits = rank_.read(port.visits, rank_.read(port.totals, 1)[0].visits);
  if (visits.empty()) return;
  std::vector<int> homes;
  for (const Visit& visit : visits) homes.push_back(visit.source);
  std::ranges::sort(homes);
  const int home = homes[random_.below(static_cast<int>(homes.size()))];
  std::byte* tray = rank_.read(port.trays + home, 1)[0];

  std::vector<std::byte*> places;
  for (const Visit& visit : visits) {
    for (uint32_t rest = visit.source == home ? visit.picks : 0; rest != 0; rest &= rest - 1) {
      const size_t place = port.place(visit.row, port.layout.slice_of(site_.rank), std::countr_zero(rest));
      places.push_back(tray + place * port.reply_bytes());
      if (port.sums_slices()) break;
    }
  }
  std::ranges::sort(places);
  const auto vacant = std::ranges::stable_partition(places, [&](const std::byte* place) {
    return rank_.read(reinterpret_cast<const Seal*>(place), 1)[0].stamp == stamp;
  });
  edit_places({Leg::kReply}, places, static_cast<int>(places.size() - vacant.size()), port.reply_bytes());
}

void Sabotage::edit_in_flight(int node, Signal& signal, std::span<std::byte> records) {
  const ExchangePlan& plan = cluster_.plan();
  const int bytes = signal.record_bytes;
  // A berth is as large as its widest records need.
  const int capacity = site_.leg == Leg::kDispatch ? plan.low_latency_rows
                       : site_.leg == Leg::kShare  ? plan.group_rows
                                                   : static_cast<int>(records.size()) / bytes;
  Parcel parcel{site_.leg, node, true, capacity - signal.count};
  for (const std::byte* place : places_in(records.data(), signal.count, bytes))
    parcel.records.push_back({{place, place + bytes}});
  edit_(parcel);
  signal.count = static_cast<int>(parcel.records.size());
  for (size_t i = 0; i < parcel.records.size(); ++i)
    std::ranges::copy(parcel.records[i].bytes, &records[i * bytes]);
}

const char* name_of(Harm harm) {
  constexpr std::array kNames = {
      "misrouted", "dropped", "doubled", "stale", "flipped in its values", "flipped in its header"};
  return kNames[static_cast<size_t>(harm)];
}

bool Verdict::fits(const Fault& fault) const {
  return fault.kind == kind.value_or(fault.kind) && culprits.holds(fault.culprit) &&
         fault.reporter == reporter.value_or(fault.reporter);
}

std::optional<Verdict> inflict(Harm harm, const ExchangePlan& plan, int writer, Parcel& parcel,
                               Random& random) {
  const Layout& layout = plan.layout;
  const Leg leg = parcel.leg;
  const auto count = static_cast<int>(parcel.records.size());
  const int chosen = random.below(count);
  Record& record = parcel.records[chosen];
  const auto verdict = [&](std::optional<Fault::Kind> kind) { return Verdict{kind, {writer, 1}}; };
  const auto flip = [&](size_t first, size_t end) {
    record.bytes[first + random.below(static_cast<int>(end - first))] ^= std::byte{1} << random.below(8);
  };
  const size_t header = sizeof(Seal) + (leg == Leg::kDispatch ? sizeof(Route) : 0);

  switch (harm) {
    case Harm::kMisroute:
      misroute(plan, leg, record, random);
      return verdict(kMisrouted);
    case Harm::kDrop:
      if (!parcel.counted) {
        std::ranges::fill(record.bytes, std::byte{0});
        return verdict(leg == Leg::kReply ? kMissing : kStale);
      }
      parcel.records.erase(parcel.records.begin() + chosen);
      if (leg != Leg::kDispatch) return verdict(kMissing);
      // Only its home can miss a token, and it names the other end of the way.
      return Verdict{kMissing,
                     parcel.node == layout.node_of(writer) ? layout.node_ranks(parcel.node)
                                                           : Range{layout.gateway(writer, parcel.node), 1},
                     writer};
    case Harm::kDouble:
      if (parcel.room > 0) {
        parcel.records.push_back(Record(record));
        return verdict(kDoubled);
      }
      if (count == 1) return std::nullopt;
      // Where records have fixed places, the copy lies in the wrong one.
      parcel.records[(chosen + 1) % count] = record;
      return verdict(leg == Leg::kDispatch || leg == Leg::kRelay ? kDoubled : kMisrouted);
    case Harm::kStale:
      record.seal().stamp -= random.below(2) == 0 ? 1 : make_stamp(1, 0);
      record.reseal();
      return verdict(leg == Leg::kReply ? kMissing : kStale);
    case Harm::kFlipRow:
      flip(header, record.bytes.size());
      return verdict(kDamaged);
    case Harm::kFlipHeader:
      flip(0, header);
      return verdict(std::nullopt);
  }
  return std::nullopt;
}

}  // namespace baleen::test
