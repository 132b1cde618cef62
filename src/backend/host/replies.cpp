// The way back: from a holder into a tray, through a gateway if the home is in another node, and into the
// home's sum.

#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "backend/host/operations.h"

namespace baleen::host {
namespace {

using enum Fault::Kind;
using Form = Seal::Form;

struct Token {
  const Route& route;
  int home = 0;
  int row = 0;
};

// What one slice of the experts has made of some of a token's picks. An answer is filed under the first pick
// that it covers.
struct Answers {
  struct Answer {
    const std::byte* values = nullptr;
    Form form = Form::kPick;
    int16_t expert = -1;
    uint16_t covers = 0;
  };

  uint32_t picks = 0;
  std::array<Answer, kMaxPicks> by_pick;
};

uint32_t all_picks(const ExpertPort& port, const Route& route) {
  return picks_where(port, route, [](int) { return true; });
}

uint32_t sum_group_of(const ExpertPort& port, const Route& route, int pick) {
  const int group = route.experts[pick] / port.sum_group_size;
  return picks_where(port, route, [&](int p) { return route.experts[p] / port.sum_group_size == group; });
}

// Sums the answers to `picks`, which are whole sum groups. A sum that is already rounded passes through a
// weight of one unchanged, so it does not matter where a group was summed.
void sum_answers(const Clerk& clerk, const ExpertPort& port, const Route& route, const Answers& answers,
                 uint32_t picks, const void* shared, void* out) {
  std::array<Term, kMaxPicks> terms;
  size_t count = 0;
  while (picks != 0) {
    const int p = std::countr_zero(picks);
    const Answers::Answer& answer = answers.by_pick[p];
    picks &= ~uint32_t{answer.covers};
    terms[count++] = {answer.values, answer.form == Form::kPick ? route.weights[p] : 1.0F,
                      picks == 0 || route.experts[std::countr_zero(picks)] / port.sum_group_size !=
                                        route.experts[p] / port.sum_group_size};
  }
  clerk.machine.combine({terms.data(), count}, shared, port.hidden, out);
}

// Writes the fewest replies that stand for the answers, each to record_for(its first pick).
template <class Destination>
void send_answers(const Clerk& clerk, const ExpertPort& port, const Token& token, int slice,
                  const Answers& answers, const Destination& record_for) {
  for (uint32_t rest = answers.picks; rest != 0;) {
    const int p = std::countr_zero(rest);
    const Answers::Answer& first = answers.by_pick[p];
    const uint32_t whole = port.sums_slices() ? answers.picks : sum_group_of(port, token.route, p);
    Seal seal{.row = token.row,
              .home = static_cast<int16_t>(token.home),
              .expert = first.expert,
              .covers = first.covers,
              .slice = static_cast<uint8_t>(slice),
              .form = first.form};
    std::byte* record = record_for(p);
    if (first.form == Form::kPick && (whole & ~answers.picks) == 0) {
      seal.covers = static_cast<uint16_t>(whole);
      seal.form = port.sums_slices() ? Form::kSliceSum : Form::kGroupSum;
      sum_answers(clerk, port, token.route, answers, whole, nullptr, record + sizeof(Seal));
    } else {
      std::memcpy(record + sizeof(Seal), first.values, port.hidden * size_of(port.dtype));
    }
    seal.weights = digest_weights(token.route.weights, seal.covers);
    clerk.seal(record, port.reply_bytes(), seal);
    rest &= ~uint32_t{seal.covers};
  }
}

// Whether a reply is the one that belongs at this pick's place.
bool answers_pick(const ExpertPort& port, const Token& token, int slice, int pick, const Seal& seal) {
  if (seal.home != token.home || seal.row != token.row || seal.slice != slice ||
      seal.expert != token.route.experts[pick] || std::countr_zero(seal.covers) != pick) {
    return false;
  }
  if (port.sums_slices()) return seal.form == Form::kSliceSum && seal.covers == all_picks(port, token.route);
  if (seal.form == Form::kGroupSum) return seal.covers == sum_group_of(port, token.route, pick);
  return seal.form == Form::kPick && seal.covers == 1U << pick;
}

// Finds exactly one reply to each of `answers.picks`, and none to any other pick. Only a home has claims.
bool gather_answers(const Clerk& clerk, const ExpertPort& port, const Token& token, int slice,
                    Answers& answers) {
  const Layout& layout = port.layout;
  const bool has_claims = token.home == clerk.rank && layout.nodes > 1;
  const auto blame_origin = [&](Fault::Kind kind, const std::byte* record, int expert) {
    const int origin = seal_of(record).origin;
    return clerk.blame(kind, origin >= 0 && origin < layout.ranks() ? origin : clerk.rank, expert);
  };

  uint32_t covered = 0;
  for (int i = 0; i < port.places_per_slice(); ++i) {
    const int p = port.sums_slices() && answers.picks != 0 ? std::countr_zero(answers.picks) : i;
    const int expert = token.route.experts[p];
    const int place = port.place(token.row, slice, p);
    const std::byte* in_tray = record_at(port.trays[token.home], place, port.reply_bytes());
    if (seal_of(in_tray).stamp != clerk.stamp) in_tray = nullptr;
    const std::byte* relayed =
        has_claims && port.claims[place].stamp == clerk.stamp ? port.claims[place].record : nullptr;
    const std::byte* record = in_tray != nullptr ? in_tray : relayed;

    if (((answers.picks & ~covered) >> p & 1) == 0) {
      if (record == nullptr) continue;
      return blame_origin((covered >> p & 1) != 0 ? kDoubled : kMisrouted, record, expert);
    }
    const int holder = port.holder(token.route.slots[p], slice);
    const bool near = layout.node_of(holder) == layout.node_of(clerk.rank);
    const int sender = near ? holder : layout.gateway(clerk.rank, layout.node_of(holder));
    if (record == nullptr) return clerk.blame(kMissing, sender, expert);
    if (!near && in_tray != nullptr)
      return blame_origin(relayed != nullptr ? kDoubled : kMisrouted, in_tray, expert);
    if (!clerk.intact(record, port.reply_bytes(), sender, expert)) return false;
    const Seal& seal = seal_of(record);
    if (seal.origin != sender || !answers_pick(port, token, slice, p, seal) ||
        (seal.covers & ~answers.picks) != 0)
      return blame_origin(kMisrouted, record, expert);
    if (seal.weights != digest_weights(token.route.weights, seal.covers))
      return clerk.blame(kDamaged, sender, expert);
    answers.by_pick[p] = {record + sizeof(Seal), seal.form, seal.expert, seal.covers};
    covered |= seal.covers;
  }
  return true;
}

// Notes where a relayed reply lies, under the place that it would have in the tray.
bool claim(const Clerk& clerk, const SettleArgs& args, int node, const std::byte* record) {
  const ExpertPort& port = args.port;
  const int gateway = port.relay_inboxes[node].writer;
  const Seal& seal = seal_of(record);
  const int pick = std::countr_zero(seal.covers);
  if (seal.stamp != clerk.stamp) return clerk.blame(kStale, gateway);
  if (seal.row < 0 || seal.row >= port.rows || seal.slice >= port.layout.expert_slices || pick >= port.picks)
    return clerk.blame(kDamaged, gateway);
  if (seal.origin != gateway || seal.row >= args.routing.rows) return clerk.blame(kMisrouted, gateway);

  const auto expert = static_cast<int>(args.routing.picks[seal.row * port.picks + pick]);
  if (expert < 0) return clerk.blame(kMisrouted, gateway, expert);
  const int slot = args.routing.placement.slot(expert, step_of(clerk.stamp), clerk.rank, seal.row);
  if (port.layout.node_of(port.holder(slot, seal.slice)) != node)
    return clerk.blame(kMisrouted, gateway, expert);
  const Claim earlier =
      std::exchange(port.claims[port.place(seal.row, seal.slice, pick)], {clerk.stamp, record});
  return earlier.stamp != clerk.stamp || clerk.blame(kDoubled, gateway, expert);
}

void settle_row(const Clerk& clerk, const SettleArgs& args, int row) {
  const ExpertPort& port = args.port;
  const int slices = port.layout.expert_slices;
  const Route route = route_of(clerk, port, args.routing, row);
  const Token token{route, clerk.rank, row};
  const void* shared = args.shared.present() ? args.shared.row(row) : nullptr;
  Answers answers{.picks = all_picks(port, route)};
  if (slices == 1) {
    if (gather_answers(clerk, port, token, 0, answers))
      sum_answers(clerk, port, route, answers, answers.picks, shared, args.out.row(row));
    return;
  }

  const size_t row_bytes = port.hidden * size_of(port.dtype);
  const bool summed = port.sums_slices() && answers.picks != 0;
  std::vector<std::byte> slice_sums(summed ? 0 : slices * row_bytes);
  std::vector<const void*> rows;
  rows.reserve(slices + 1);
  for (int slice = 0; slice < slices; ++slice) {
    if (!gather_answers(clerk, port, token, slice, answers)) return;
    if (summed) {
      rows.push_back(answers.by_pick[std::countr_zero(answers.picks)].values);
    } else {
      sum_answers(clerk, port, route, answers, answers.picks, nullptr, &slice_sums[slice * row_bytes]);
      rows.push_back(&slice_sums[slice * row_bytes]);
    }
  }
  if (shared != nullptr) rows.push_back(shared);
  clerk.machine.sum(rows, port.dtype, port.hidden, args.out.row(row));
}

}  // namespace

void run(const Clerk& clerk, const ReplyArgs& args) {
  if (clerk.faulted()) return;
  const ExpertPort& port = args.port;
  const int slice = port.layout.slice_of(clerk.rank);
  const std::span<const Visit> visits = visits_of(port, args.round);
  clerk.machine.for_each(static_cast<int>(visits.size()), port.hidden, [&](int i) {
    const Visit& visit = visits[i];
    Answers answers{.picks = visit.picks};
    int output = visit.first_pick - args.round.first_pick;
    for (uint32_t rest = visit.picks; rest != 0; rest &= rest - 1) {
      const int p = std::countr_zero(rest);
      answers.by_pick[p] = {args.outputs.row<std::byte>(output++), Form::kPick,
                            static_cast<int16_t>(args.held[visit.route.slots[p] % port.slots_per_block]),
                            static_cast<uint16_t>(1U << p)};
    }
    send_answers(clerk, port, {visit.route, visit.source, visit.row}, slice, answers, [&](int pick) {
      return record_at(port.trays[visit.source], port.place(visit.row, slice, pick), port.reply_bytes());
    });
  });
}

void run(const Clerk& clerk, const RelayArgs& args) {
  const ExpertPort& port = args.port;
  const Layout& layout = port.layout;
  const Range neighbours = layout.node_ranks(layout.node_of(clerk.rank));
  const int token_bytes = token_record_bytes(args.token_dtype, port.hidden);
  for (int node = 0; node < layout.nodes && !clerk.faulted(); ++node) {
    const int home = layout.gateway(clerk.rank, node);
    if (home == clerk.rank) continue;
    const auto append = [&](int /*pick*/) {
      const int index = std::atomic_ref(port.sent[node]).fetch_add(1, std::memory_order_relaxed);
      return record_at(port.relay_outboxes[node].records, index, port.reply_bytes());
    };
    // This rank's survey has checked the tokens' indices, and their holders have checked the rest.
    clerk.machine.for_each(port.arrived[home], port.hidden, [&](int i) {
      const std::byte* record = record_at(port.inboxes[home].records, i, token_bytes);
      const Token token{route_in(record), home, seal_of(record).row};
      for (int slice = 0; slice < layout.expert_slices; ++slice) {
        Answers answers{.picks = picks_where(port, token.route, [&](int p) {
                          return neighbours.holds(port.holder(token.route.slots[p], slice));
                        })};
        if (!gather_answers(clerk, port, token, slice, answers)) return;
        send_answers(clerk, port, token, slice, answers, append);
      }
    });
  }
}

void run(const Clerk& clerk, const SettleArgs& args) {
  if (clerk.faulted()) return;
  const ExpertPort& port = args.port;
  for (int node = 0; node < port.layout.nodes; ++node) {
    if (node == port.layout.node_of(clerk.rank)) continue;
    for (int i = 0; i < port.relayed[node]; ++i) {
      if (!claim(clerk, args, node, record_at(port.relay_inboxes[node].records, i, port.reply_bytes())))
        return;
    }
  }
  clerk.machine.for_each(args.routing.rows, port.hidden * port.picks,
                         [&](int row) { settle_row(clerk, args, row); });
}

}  // namespace baleen::host
