#pragma once

#include <memory>
#include <vector>

#include "engine/engine.h"
#include "engine/experts/steward.h"
#include "engine/front_end.h"
#include "engine/gathering.h"
#include "engine/hand_off/wharf.h"
#include "engine/switchboard.h"
#include "engine/watch.h"
#include "exchange/exchange.h"

namespace baleen {

// What the ranks of one node share.
struct Crew {
  Crew(Node own_node, Plan own_plan)
      : node(std::move(own_node)),
        plan(std::move(own_plan)),
        ranks(layout().node_ranks(node_of(node.network))),
        watch(plan.steps, node.network),
        everyone(layout(), Gathering::Among::kRanks, node.network, Topic::kStartUp, on_failure()),
        leaders(layout(), Gathering::Among::kLeaders, node.network, Topic::kSteps, on_failure()),
        switchboard(layout(), node.network, on_failure()),
        front_end(plan.steps, switchboard, node.network, on_failure()),
        steward(plan.steps.experts.counts()
                    ? std::make_unique<Steward>(plan, switchboard, node.network, on_failure())
                    : nullptr),
        links(ranks.count),
        exchanges(ranks.count) {}

  const Layout& layout() const { return plan.steps.layout(); }
  FailureHandler on_failure() { return std::bind_front(&Watch::fail, &watch); }

  const Node node;
  Plan plan;  // final before a rank starts
  const Range ranks;

  Watch watch;
  Gathering everyone;
  Gathering leaders;
  Switchboard switchboard;
  FrontEnd front_end;
  std::unique_ptr<Steward> steward;  // null unless experts' load is counted

  // These two are set before a rank starts.
  std::string numerics;
  std::unique_ptr<Wharf> wharf;  // null unless the node hands KV over

  // Start-up fills these, with a barrier before they are read.
  std::vector<std::shared_ptr<DeviceLink>> links;
  std::vector<Exchange*> exchanges;
  std::unique_ptr<Ferry> ferry;  // null where there is only one node
};

}  // namespace baleen
