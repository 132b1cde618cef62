#pragma once

// Ranks that exchange random rows, with or without experts between, for `bench exchange`.

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "exchange/exchange.h"

namespace baleen {

class ExchangeRig {
 public:
  // What is timed.
  enum class Pass {
    kWhole,
    kOutward,  // the replies are signalled, but neither written nor summed
    kCopy,     // no exchange: each rank copies as many bytes as it would receive
  };

  // Of the rows themselves, in one layer.
  struct Rows {
    int64_t outward_bytes = 0;
    int64_t homeward_bytes = 0;

    void operator+=(const Rows& more) {
      outward_bytes += more.outward_bytes;
      homeward_bytes += more.homeward_bytes;
    }
  };

  // Every rank dispatches as many rows as the plan has room for in `mode`. `experts` has each rank's weights,
  // or is empty.
  ExchangeRig(std::span<const std::unique_ptr<Backend>> backends, const ExchangePlan& plan, ExchangeMode mode,
              bool fp8, std::span<const std::unique_ptr<PackedMlps>> experts = {});
  ~ExchangeRig();

  bool graphs() const { return graphs_; }
  // What the routing sends to every rank, a home's own included; and what it sends to other nodes.
  Rows to_ranks() const;
  Rows between_nodes() const;
  // What one whole layer puts on the network.
  int64_t measure_wire_bytes();

  // Runs a step of many layers, and returns the time of one. The first call for a pass warms it up.
  double time_layer(Pass pass);

 private:
  struct Rank;
  static constexpr size_t kPasses = 3;

  template <class Work>
  double on_ranks(const Work& work);
  double run_step(Pass pass, int layers, bool replay);
  Rows rows_between(int home, Range ranks) const;

  ExchangePlan plan_;
  ExchangeMode mode_;
  bool fp8_;
  bool graphs_;
  std::array<int, kPasses> layers_{};  // of each pass's step
  std::mutex mutex_;
  std::string ferry_failure_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::vector<std::unique_ptr<Network>> networks_;
  std::vector<std::unique_ptr<Ferry>> ferries_;
};

}  // namespace baleen
