#include "exchange/post.h"

namespace baleen {
namespace {

constexpr std::array kModes = {ExchangeMode::kLowLatency, ExchangeMode::kHighThroughput};

int lane_rows(int rows, int lane) { return lane == 0 ? rows : ceil_div(rows, 2); }

// Codes and scales are never larger than the values.
int token_bytes(const ExpertPort& port) { return token_record_bytes(port.dtype, port.hidden); }

Range nodes_of_group(const Layout& layout, int rank) {
  const Range ranks = layout.group_ranks(layout.group_of(rank));
  const int first = layout.node_of(ranks.first);
  return {first, layout.node_of(ranks.end() - 1) - first + 1};
}

BoxList make_list(Arena& device, int count) { return {std::vector<Box>(count), device.take<Box>(count)}; }

Box make_box(Arena& signals, Arena& records, int capacity, size_t record_bytes, int writer) {
  return {signals.take<Signal>(1), records.take<std::byte>(capacity * record_bytes), capacity, writer};
}

// The most replies that one node can owe a home.
int relay_capacity(const ExpertPort& port) {
  return port.rows * std::min(port.layout.expert_slices, port.layout.node_size()) * port.places_per_slice();
}

// Whether tokens go from a rank to the cell of another, and so replies the other way.
bool sends_to(const Layout& layout, int home, int gateway) {
  return layout.attends(home) && layout.holders().holds(gateway);
}

// Boxes that nobody would write are left empty, and operations skip them.
ExpertPost make_expert_post(const ExchangePlan& plan, int rank, int rows, Arena& device, Arena& host,
                            Arena& wire) {
  const Layout layout = plan.layout.in_cells();
  const size_t all_rows =
      layout.holders().holds(rank) ? static_cast<size_t>(layout.attention_ranks()) * rows : 0;
  ExpertPost post{.outboxes = make_list(device, layout.nodes),
                  .inboxes = make_list(device, layout.ranks()),
                  .relay_outboxes = make_list(device, layout.nodes),
                  .relay_inboxes = make_list(device, layout.nodes),
                  .replied = make_list(device, 1),
                  .neighbours = make_list(device, layout.node_size()),
                  .arrivals = std::vector<Box>(layout.nodes),
                  .trays = std::vector<std::byte*>(layout.nodes),
                  .trays_on_device = device.take<std::byte*>(layout.ranks())};
  ExpertPort& port = post.port;
  port = {.layout = layout,
          .dtype = plan.dtype,
          .hidden = plan.hidden,
          .picks = plan.rule.picks,
          .sum_group_size = plan.rule.sum_group_size(),
          .slots_per_block = plan.slots_per_block(),
          .rows = rows,
          .outboxes = post.outboxes.on_device,
          .sent = device.take<int32_t>(layout.nodes),
          .inboxes = post.inboxes.on_device,
          .arrived = device.take<int32_t>(layout.ranks()),
          .seen = device.take<uint64_t>(all_rows),
          .visits = device.take<Visit>(all_rows),
          .totals = device.take<VisitTotals>(1),
          .trays = post.trays_on_device,
          .relay_outboxes = post.relay_outboxes.on_device,
          .relay_inboxes = post.relay_inboxes.on_device,
          .relayed = device.take<int32_t>(layout.nodes)};
  port.claims = device.take<Claim>(layout.nodes > 1 && layout.attends(rank) ? port.tray_places() : 0);
  post.replied.boxes[0] = make_box(device, device, 0, 0, rank);

  for (int cell = 0; cell < layout.nodes; ++cell) {
    const int other = layout.gateway(rank, cell);
    // A home looks into its own tray even where no reply can come that way.
    if (other == rank ? layout.attends(rank) : sends_to(layout, other, rank))
      post.trays[cell] = device.take<std::byte>(static_cast<size_t>(port.tray_places()) * port.reply_bytes());
    if (other == rank) {
      if (sends_to(layout, rank, rank))
        post.outboxes.boxes[cell] = post.arrivals[cell] =
            make_box(device, device, rows, token_bytes(port), rank);
      continue;
    }
    if (sends_to(layout, rank, other)) {
      post.outboxes.boxes[cell] = make_box(host, wire, rows, token_bytes(port), rank);
      post.relay_inboxes.boxes[cell] = make_box(host, wire, relay_capacity(port), port.reply_bytes(), other);
    }
    if (sends_to(layout, other, rank)) {
      post.arrivals[cell] = make_box(host, wire, rows, token_bytes(port), other);
      post.relay_outboxes.boxes[cell] = make_box(host, wire, relay_capacity(port), port.reply_bytes(), rank);
    }
  }
  return post;
}

// A group that spans nodes shares through host memory, which is all that the network can reach.
GroupPost make_group_post(const Layout& layout, int rank, int rows, size_t bytes, Arena& device,
                          Arena& host) {
  const Range nodes = nodes_of_group(layout, rank);
  Arena& memory = nodes.count > 1 ? host : device;
  GroupPost post{.bytes = bytes,
                 .own = make_list(device, 1),
                 .members = make_list(device, layout.group_size),
                 .counts = device.take<int32_t>(layout.group_size)};
  for (int node = nodes.first; node < nodes.end(); ++node) {
    post.arrivals.push_back(
        {memory.take<Signal>(1), memory.take<std::byte>(bytes), rows, layout.gateway(rank, node)});
  }
  post.own.boxes[0] = post.arrivals[layout.node_of(rank) - nodes.first];
  return post;
}

LanePost make_lane_post(const ExchangePlan& plan, int rank, int lane, Arena& device, Arena& host) {
  LanePost post;
  for (const ExchangeMode mode : kModes) {
    if (plan.rule.experts == 0 || plan.dispatch_rows(mode) == 0) continue;
    const bool linked = plan.device_links && mode == ExchangeMode::kHighThroughput;
    post.experts[static_cast<int>(mode)] = make_expert_post(
        plan, rank, lane_rows(plan.dispatch_rows(mode), lane), device, host, linked ? device : host);
  }
  if (plan.layout.group_size == 1 || !plan.layout.attends(rank)) return post;

  const int rows = lane_rows(plan.group_rows, lane);
  const auto bytes_of = [](size_t count, DType dtype, int cols) {
    return count * row_record_bytes(dtype, cols);
  };
  const size_t embeddings = bytes_of(rows, DType::kF32, plan.hidden);
  const size_t later = std::max(
      bytes_of(rows, plan.dtype, plan.hidden),
      bytes_of(std::min(rows, plan.logit_rows), DType::kF32, plan.layout.vocabulary_part(plan.vocabulary)));
  for (int i = 0; i < LanePost::kGroupPosts; ++i) {
    post.group.push_back(make_group_post(plan.layout, rank, rows, i == 0 ? embeddings : later, device, host));
  }
  return post;
}

Berth make_berth(BoxName name, int reader, int node, const Box& box, size_t bytes) {
  static_assert(Layout::kMaxRanks - 1 <= UINT8_MAX);
  name.reader = static_cast<uint8_t>(reader);
  name.writer = box.writer;
  return {name, node, box.signal, {box.records, bytes}};
}

}  // namespace

Post::Post(const ExchangePlan& exchange_plan, int own_rank, Arena& device, Arena& host)
    : plan(exchange_plan),
      rank(own_rank),
      step(device.take<uint64_t>(1)),
      fault(device.take<Fault>(1)),
      stop(host.take<uint32_t>(1)),
      totals(host.take<VisitTotals>(1)) {
  for (int lane = 0; lane < plan.lanes; ++lane)
    lanes.push_back(make_lane_post(plan, rank, lane, device, host));
}

void Post::connect(Stream& stream, std::span<const Post* const> node) {
  const Layout& layout = plan.layout;
  const auto upload = [&](const BoxList& list) {
    stream.upload(list.on_device, list.boxes.data(), list.boxes.size() * sizeof(Box));
  };
  std::vector<std::byte*> trays(layout.ranks());
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    // Of a rank in this node, or of its counterpart here.
    const auto post_of = [&](int other) -> const LanePost& {
      return node[layout.local_of(other)]->lanes[lane];
    };

    for (size_t mode = 0; mode < kModes.size(); ++mode) {
      if (!lanes[lane].experts[mode]) continue;
      ExpertPost& post = *lanes[lane].experts[mode];
      const Layout& cells = post.port.layout;
      for (int home = 0; home < layout.ranks(); ++home) {
        const ExpertPost& gateway = *post_of(cells.gateway(home, cells.node_of(rank))).experts[mode];
        post.inboxes.boxes[home] = gateway.arrivals[cells.node_of(home)];
        post.neighbours.boxes[cells.local_of(home)] = gateway.replied.boxes[0];
        trays[home] = gateway.trays[cells.node_of(home)];
      }
      for (const BoxList* list : {&post.outboxes, &post.inboxes, &post.relay_outboxes, &post.relay_inboxes,
                                  &post.replied, &post.neighbours}) {
        upload(*list);
      }
      stream.upload(post.trays_on_device, trays.data(), trays.size() * sizeof(std::byte*));
      stream.synchronize();
    }

    const Range members = layout.group_ranks(layout.group_of(rank));
    for (size_t i = 0; i < lanes[lane].group.size(); ++i) {
      GroupPost& post = lanes[lane].group[i];
      for (int member = members.first; member < members.end(); ++member) {
        post.members.boxes[member - members.first] =
            post_of(member).group[i].arrivals[layout.node_of(member) - layout.node_of(members.first)];
      }
      upload(post.own);
      upload(post.members);
    }
  }
  stream.synchronize();
}

std::vector<Convoy> Post::convoys(const std::shared_ptr<DeviceLink>& link) const {
  const Layout& layout = plan.layout;
  std::vector<Convoy> all;
  if (layout.nodes == 1) return all;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const auto name = [&](BoxName::Kind kind, size_t set) {
      return BoxName{kind, static_cast<uint8_t>(lane), static_cast<uint8_t>(set)};
    };

    for (size_t mode = 0; mode < kModes.size(); ++mode) {
      if (!lanes[lane].experts[mode]) continue;
      const ExpertPost& post = *lanes[lane].experts[mode];
      const auto add = [&](BoxName::Kind kind, std::span<const Box> out, std::span<const Box> in,
                           size_t record_bytes) {
        Convoy& convoy =
            all.emplace_back(Convoy{.link = kModes[mode] == ExchangeMode::kHighThroughput ? link : nullptr});
        const Layout& cells = post.port.layout;
        for (int cell = 0; cell < cells.nodes; ++cell) {
          const int other = cells.gateway(rank, cell);
          if (other == rank) continue;
          const auto berth = [&](const Box& box, int reader) {
            return make_berth(name(kind, mode), reader, layout.node_of(other), box,
                              box.capacity * record_bytes);
          };
          if (out[cell].signal != nullptr) convoy.out.push_back(berth(out[cell], other));
          if (in[cell].signal != nullptr) convoy.in.push_back(berth(in[cell], rank));
        }
      };
      add(BoxName::Kind::kDispatch, post.outboxes.boxes, post.arrivals, token_bytes(post.port));
      add(BoxName::Kind::kRelay, post.relay_outboxes.boxes, post.relay_inboxes.boxes,
          post.port.reply_bytes());
    }

    for (size_t i = 0; i < lanes[lane].group.size(); ++i) {
      const GroupPost& post = lanes[lane].group[i];
      Convoy convoy;
      for (const Box& box : post.arrivals) {
        if (box.writer == rank) continue;
        const int node = layout.node_of(box.writer);
        convoy.out.push_back(
            make_berth(name(BoxName::Kind::kShare, i), box.writer, node, post.own.boxes[0], post.bytes));
        convoy.in.push_back(make_berth(name(BoxName::Kind::kShare, i), rank, node, box, post.bytes));
      }
      if (!convoy.out.empty()) all.push_back(std::move(convoy));
    }
  }
  return all;
}

}  // namespace baleen
