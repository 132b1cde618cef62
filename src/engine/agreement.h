#pragma once

// How ranks come to run a step in the same way: every group's leader gives the same headers to the same pure
// function.

#include <span>
#include <vector>

#include "engine/engine.h"
#include "runtime/step_shape.h"

namespace baleen {

// What the front end has asked of steps.
struct StepControls {
  StepFreedom freedom;
  bool report_routing = false;
  bool trace_layers = false;
};

// What every rank is to do about its experts, before the round's step. The first three are for the recorder.
enum class Directive : uint8_t { kNone, kStart, kStop, kDump, kSwitch };

// What a group would like to run next.
struct StepHeader {
  int rows = 0;              // where it only decodes, as if every request had drafts
  bool plain_decode = true;  // every row is a generated token with a draw of its own
  bool stop = false;
  StepControls controls;
  Directive directive = Directive::kNone;  // only the first group gives any
};

struct Agreement {
  StepShape shape;  // without rows, nothing is launched
  bool stop = false;
  bool report_routing = false;
  bool trace_layers = false;
  bool counted = true;
  Directive directive = Directive::kNone;

  bool observed() const { return report_routing || trace_layers; }
};

// A step takes the low-latency exchange if its rows fit that, and a graph if besides every group only
// decodes. It is split if some group reaches its threshold, where a graph's padding counts, so that a bucket
// needs one graph.
Agreement agree(const StepPlan& plan, std::span<const StepHeader> headers);

// The shapes with graphs that `agree` can return: under full freedom, and with `unsplit` also without splits.
std::vector<StepShape> graph_shapes(const StepPlan& plan, bool unsplit);

}  // namespace baleen
