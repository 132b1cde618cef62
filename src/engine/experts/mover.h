#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>

#include "engine/experts/depot.h"
#include "ops/arena.h"
#include "plan/plan.h"

namespace baleen {

// Brings one rank the experts that a chunk gives it. They gather in staging memory while steps go on using
// the old ones: copied from a rank of this node if one has them, and otherwise in parcels. All of it happens
// on the rank's own stream and thread, a little after each step, so nothing needs a fence.
//
// Each expert has a digest from when it was loaded, which travels with it and is taken again on arrival.
class Mover {
 public:
  struct Memory {
    Memory(Arena& device, Arena& host, const Sizing& sizing, const Share& share, const StepPlan& plan);

    int slots = 0;            // none on a rank that only attends, which has just its tables to switch
    size_t expert_bytes = 0;  // of a place in staging
    std::byte* staging;
    uint64_t* digests;
    // On the host.
    uint64_t* host_digests;
    int32_t* tables;
    std::span<std::byte> inbox;
    std::span<std::byte> outbox;
  };

  // Takes the digests, and waits for that.
  Mover(const StepPlan& plan, const Memory& memory, const DeviceTraits& device, Stream& stream,
        ExpertBank& bank, Depot& depot, int rank, std::function<void(Tidings)> tell);

  // After every round. While `stepping` it takes about a quarter of a step's time, and waits for nothing.
  // Throws Error if an expert arrives damaged.
  void tend(bool stepping);
  // Between two steps, the same on every rank.
  void switch_over();

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  enum class State : uint8_t { kResting, kFetching, kChecking, kStaged, kSwitching };

  struct Fetch {
    int layer = 0;
    int slot = 0;  // among this rank's own
    ExpertId expert{};
    int holder = 0;
    int holder_slot = 0;
    size_t bytes = 0;
    size_t done = 0;
    HeldExpert promised;  // by the holder
  };

  void digest_own_experts();
  void begin(std::shared_ptr<const Chunk> chunk);
  Fetch plan_fetch(int row, int slot) const;
  Seconds allowance(bool stepping);
  void fetch_near(Seconds allowance);
  void fetch_far(Seconds allowance);
  void answer_parcels();
  void take_in(size_t index, size_t bytes);
  void check_arrivals() const;
  bool passed(std::unique_ptr<Event>& event) const;
  std::byte* place(size_t index) const { return memory_.staging + index * memory_.expert_bytes; }

  const ExpertPlan plan_;
  const Layout layout_;
  const Memory memory_;
  const bool on_host_;
  Stream& stream_;
  ExpertBank& bank_;
  Depot& depot_;
  const int rank_;
  std::function<void(Tidings)> tell_;

  State state_ = State::kResting;
  std::shared_ptr<const Chunk> chunk_;
  std::vector<Fetch> fetches_;  // each has the place in staging of its index
  std::deque<size_t> near_;     // unfinished ones
  std::deque<size_t> far_;
  std::unique_ptr<Event> state_ended_;

  bool asked_ = false;
  std::unique_ptr<Event> inbox_read_;
  std::optional<Parcel> answer_;
  std::unique_ptr<Event> outbox_written_;

  bool stepping_ = false;
  Clock::time_point last_tended_;
  std::array<Seconds, 4> latest_steps_ = {};
};

}  // namespace baleen
