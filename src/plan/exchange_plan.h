#pragma once

#include "core/dtype.h"
#include "core/layout.h"
#include "core/routing_rule.h"

namespace baleen {

// What bounds the traffic between ranks. It is the same on all of them.
struct ExchangePlan {
  Layout layout;
  DType dtype = DType::kBf16;  // of activations
  int hidden = 0;
  int vocabulary = 0;
  RoutingRule rule;  // without experts in a dense model
  int redundant_experts = 0;
  int lanes = 1;  // 2 with dual-batch overlap; the second takes at most half of any step's rows

  int group_rows = 0;  // in a step
  int logit_rows = 0;
  // The most rows that one rank dispatches in a step of each mode; 0 where the mode is never used.
  int low_latency_rows = 0;
  int high_throughput_rows = 0;
  int round_picks = 0;  // in a high-throughput step, a rank's experts take at most this many picks at a time

  bool device_links = false;  // high-throughput rows go between nodes by DeviceLink, not through host memory
  double timeout_seconds = 0;
  bool checksums = true;  // see Turn

  int slots_per_block() const { return layout.slots_per_block(rule.experts + redundant_experts); }
  // What comes to a holder if every home sends so many rows, and the load is even.
  int even_picks(int rows) const {
    return ceil_div(layout.attention_ranks() * rows * rule.picks, layout.blocks());
  }
  int dispatch_rows(ExchangeMode mode) const {
    return mode == ExchangeMode::kLowLatency ? low_latency_rows : high_throughput_rows;
  }
};

}  // namespace baleen
