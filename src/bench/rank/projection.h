#pragma once

// What a cluster might serve, worked out from one rank's times and a link's bandwidth. See
// docs/performance.md.

#include <optional>

#include "bench/rank/rank_times.h"
#include "bench/speed_options.h"
#include "checkpoint/config.h"

namespace baleen {

struct Projection {
  struct Phase {
    RankCase measured;
    double link_seconds = 0;  // of a step

    // For each GPU: if the link's time adds to the step's, and if it passes wholly behind the work.
    double exposed_rate() const { return measured.tokens() / (measured.seconds + link_seconds); }
    double hidden_rate() const { return measured.tokens() / std::max(measured.seconds, link_seconds); }
  };

  RankTimes times;
  ProjectionOptions options;
  double link_bytes_per_token = 0;  // in a layer, each way
  Phase prefill;
  Phase decode;  // the batch that gives the most tokens
  int gpus = 0;

  // These take the link's time to be exposed.
  double prefill_to_decode() const;  // of GPUs, so that neither side waits for the other
  double requests_per_second() const;
};

// `gpus` is the size of the cluster; by default it has one decode layout, and the prefill GPUs to feed that.
// Throws Error unless the times are of this model, and have both phases.
Projection project(const RankTimes& times, const ModelConfig& config, const ProjectionOptions& options,
                   std::optional<int> gpus);

std::string to_table(const Projection& projection);
std::string to_json(const Projection& projection);

}  // namespace baleen
