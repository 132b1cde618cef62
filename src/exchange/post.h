#pragma once

// Where one rank's boxes lie. The code that lays them out is also the code that plans their size.

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "exchange/ferry.h"
#include "ops/arena.h"
#include "ops/exchange.h"
#include "ops/stream.h"
#include "plan/exchange_plan.h"

namespace baleen {

// A list of boxes on the host, and the place of its copy on the device.
struct BoxList {
  std::vector<Box> boxes;
  Box* on_device = nullptr;

  int size() const { return static_cast<int>(boxes.size()); }
};

// The boxes of one lane in one mode. One set serves every layer: a home writes again only after every holder
// has replied, and so has read. Without FFN ranks, the cells are the nodes.
struct ExpertPost {
  ExpertPort port;
  BoxList outboxes;
  BoxList inboxes;
  BoxList relay_outboxes;
  BoxList relay_inboxes;
  BoxList replied;     // this rank's signal that its replies are in the trays
  BoxList neighbours;  // that signal of every rank in the cell
  // For each cell, what this rank keeps as the gateway of its counterpart there, or for itself.
  std::vector<Box> arrivals;
  std::vector<std::byte*> trays;
  std::byte** trays_on_device = nullptr;
};

// One of the boxes through which a lane shares rows with its group.
struct GroupPost {
  size_t bytes = 0;
  BoxList own;
  BoxList members;
  std::vector<Box> arrivals;  // for each node of the group
  int32_t* counts = nullptr;
};

struct LanePost {
  // A member may still be reading one share while the next is written, so they alternate. The first of a pass
  // has a box of its own, because a captured pass cannot know where the one before it ended.
  static constexpr int kGroupPosts = 3;
  static constexpr int group_post_of(int share) { return share == 0 ? 0 : 1 + share % 2; }

  std::array<std::optional<ExpertPost>, 2> experts;  // by ExchangeMode
  std::vector<GroupPost> group;
};

struct Post {
  // Both arenas' memory must start as zeros.
  Post(const ExchangePlan& plan, int rank, Arena& device, Arena& host);

  // Fills in the boxes that the node's other ranks hold. The copies are finished on return.
  void connect(Stream& stream, std::span<const Post* const> node);
  std::vector<Convoy> convoys(const std::shared_ptr<DeviceLink>& link) const;

  ExchangePlan plan;
  int rank;
  uint64_t* step;
  Fault* fault;
  uint32_t* stop;       // in host memory, like the next
  VisitTotals* totals;  // of the survey that the host last asked for
  std::vector<LanePost> lanes;
};

}  // namespace baleen
