// A token's way from its home to the rows that its experts read.

#include <bit>
#include <utility>

#include "backend/host/operations.h"
#include "core/error.h"

namespace baleen::host {
namespace {

using enum Fault::Kind;

bool is_slot(const ExpertPort& port, int slot) {
  return slot >= 0 && slot < port.layout.blocks() * port.slots_per_block;
}

// Whether a slice of one of the picks is held in this node.
bool concerns(const ExpertPort& port, const Route& route, int node) {
  const Layout& layout = port.layout;
  return picks_where(port, route, [&](int p) {
           return layout.node_of(port.holder(route.slots[p], 0)) <= node &&
                  layout.node_of(port.holder(route.slots[p], layout.expert_slices - 1)) >= node;
         }) != 0;
}

// Ascending experts are distinct, which bounds the picks that one token can have on a rank.
bool is_well_formed(const ExpertPort& port, const Route& route) {
  int last = -1;
  for (int p = 0; p < port.picks; ++p) {
    if (route.experts[p] == -1) continue;
    if (route.experts[p] <= last || !is_slot(port, route.slots[p])) return false;
    last = route.experts[p];
  }
  return true;
}

// Adds a visit if the token has picks here. Nothing in it can be trusted yet: `collect` checks the checksum.
bool survey_token(const Clerk& clerk, const SurveyArgs& args, int home, int index, VisitTotals& totals) {
  const ExpertPort& port = args.port;
  const std::byte* token =
      record_at(port.inboxes[home].records, index, token_record_bytes(args.token_dtype, port.hidden));
  const Seal& seal = seal_of(token);
  const Route& route = route_in(token);
  if (seal.stamp != clerk.stamp) return clerk.blame(kStale, home);
  if (seal.origin != home || seal.home != home || seal.form != Seal::Form::kToken)
    return clerk.blame(kMisrouted, home);
  if (seal.row < 0 || seal.row >= args.most_rows || !is_well_formed(port, route))
    return clerk.blame(kDamaged, home);
  if (std::exchange(port.seen[home * port.rows + seal.row], clerk.stamp) == clerk.stamp)
    return clerk.blame(kDoubled, home);

  const int block = port.layout.block_of(clerk.rank);
  const uint32_t picks =
      picks_where(port, route, [&](int p) { return route.slots[p] / port.slots_per_block == block; });
  // Nobody would read a token that concerns no rank here, and its home would then blame the holders.
  if (picks == 0)
    return concerns(port, route, port.layout.node_of(clerk.rank)) || clerk.blame(kMisrouted, home);
  for (uint32_t rest = picks; rest != 0; rest &= rest - 1) {
    const int p = std::countr_zero(rest);
    if (args.held[route.slots[p] % port.slots_per_block] != ExpertId{route.experts[p]})
      return clerk.blame(kMisrouted, home, route.experts[p]);
  }
  port.visits[totals.visits++] = {route, home, index, seal.row, totals.picks, picks};
  totals.picks += std::popcount(picks);
  return true;
}

void collect_visit(const Clerk& clerk, const CollectArgs& args, const Visit& visit) {
  const ExpertPort& port = args.port;
  const int bytes = token_record_bytes(port.token_dtype(args.out), port.hidden);
  const std::byte* token = record_at(port.inboxes[visit.source].records, visit.record, bytes);
  if (!clerk.intact(token, bytes, visit.source, visit.route.experts[std::countr_zero(visit.picks)])) return;

  const int row = visit.first_pick - args.round.first_pick;
  const std::byte* from = token + sizeof(Seal) + sizeof(Route);
  const auto take = [&](const Matrix& part) {
    std::memcpy(part.row(row), from, part.cols * size_of(part.dtype));
    from += padded_bytes(part.dtype, part.cols);
  };
  take(args.out.quantized() ? args.out.codes : args.out.values);
  if (args.out.quantized()) take(args.out.scales);

  int at = row;
  for (uint32_t rest = visit.picks; rest != 0; rest &= rest - 1, ++at) {
    args.picks[at] = ExpertId{visit.route.slots[std::countr_zero(rest)] % port.slots_per_block};
    args.sources[at] = row;
  }
}

}  // namespace

Route route_of(const Clerk& clerk, const ExpertPort& port, const Routing& routing, int row) {
  Route route{};
  std::ranges::fill(route.experts, -1);
  std::ranges::fill(route.slots, -1);
  for (int p = 0, at = row * port.picks; p < port.picks; ++p, ++at) {
    if (routing.picks[at] == ExpertId::kNone) continue;
    const auto expert = static_cast<int>(routing.picks[at]);
    const int slot = routing.placement.slot(expert, step_of(clerk.stamp), clerk.rank, row);
    if (!is_slot(port, slot)) {
      clerk.blame(kMisrouted, clerk.rank, expert);
      continue;
    }
    route.experts[p] = static_cast<int16_t>(expert);
    route.slots[p] = static_cast<int16_t>(slot);
    route.weights[p] = routing.weights[at];
  }
  return route;
}

std::span<const Visit> visits_of(const ExpertPort& port, const Round& round) {
  const std::span<const Visit> all(port.visits, port.totals->visits);
  return {std::ranges::lower_bound(all, round.first_pick, {}, &Visit::first_pick),
          std::ranges::lower_bound(all, round.first_pick + round.picks, {}, &Visit::first_pick)};
}

void run(const Clerk& clerk, const DispatchArgs& args) {
  if (clerk.faulted()) return;
  const ExpertPort& port = args.port;
  const Operand& input = args.input;
  require(args.routing.rows <= port.rows, "cannot dispatch {} rows through boxes of {}", args.routing.rows,
          port.rows);
  const int bytes = token_record_bytes(port.token_dtype(input), port.hidden);
  clerk.machine.for_each(args.routing.rows, port.hidden, [&](int row) {
    const Route route = route_of(clerk, port, args.routing, row);
    const std::byte* first = nullptr;
    for (int node = 0; node < port.layout.nodes; ++node) {
      if (!concerns(port, route, node)) continue;
      const int index = std::atomic_ref(port.sent[node]).fetch_add(1, std::memory_order_relaxed);
      std::byte* token = record_at(port.outboxes[node].records, index, bytes);
      if (first != nullptr) {
        std::memcpy(token, first, bytes);
        continue;
      }
      std::memcpy(token + sizeof(Seal), &route, sizeof(route));
      std::byte* to = token + sizeof(Seal) + sizeof(Route);
      const auto put = [&](const Matrix& part) {
        to = put_row(part, row, padded_bytes(part.dtype, part.cols), to);
      };
      put(input.quantized() ? input.codes : input.values);
      if (input.quantized()) put(input.scales);
      clerk.seal(token, bytes, {.row = row, .home = static_cast<int16_t>(clerk.rank)});
      first = token;
    }
  });
}

void run(const Clerk& clerk, const SurveyArgs& args) {
  const ExpertPort& port = args.port;
  VisitTotals totals;
  for (int home = 0; home < port.layout.ranks() && !clerk.faulted(); ++home) {
    bool sound = port.arrived[home] <= args.most_rows || clerk.blame(kDamaged, home);
    for (int i = 0; sound && i < port.arrived[home]; ++i) sound = survey_token(clerk, args, home, i, totals);
  }
  *port.totals = clerk.faulted() ? VisitTotals{} : totals;
}

void run(const Clerk& clerk, const CollectArgs& args) {
  *args.count = 0;
  if (clerk.faulted()) return;
  const std::span<const Visit> visits = visits_of(args.port, args.round);
  if (visits.empty()) return;
  std::fill_n(args.picks, visits.front().first_pick - args.round.first_pick, ExpertId::kNone);
  clerk.machine.for_each(static_cast<int>(visits.size()), args.port.hidden,
                         [&](int i) { collect_visit(clerk, args, visits[i]); });
  if (!clerk.faulted())
    *args.count = visits.back().first_pick + std::popcount(visits.back().picks) - args.round.first_pick;
}

}  // namespace baleen::host
