#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "exchange/lane.h"
#include "model/activations.h"
#include "model/expert_bank.h"
#include "model/weight_loader.h"
#include "plan/plan.h"

namespace baleen {

// The rows that go through the model together, and everything that belongs to them on the way.
struct MicroBatch {
  int rows = 0;
  const TokenId* tokens = nullptr;  // as EmbedArgs takes them
  const TokenId* latest_tokens = nullptr;
  std::array<RowLayout, kMaxPools> layouts;  // which differ only in their pages
  std::span<const PagedCache> caches;        // as the description lists them
  const Activations* activations = nullptr;
  Lane* lane = nullptr;  // null where there is only one rank
  // The pass is of the draft layer alone, under any number from the config's `layers` on. It starts from the
  // states that the rows' last pass has left, and `tokens` are those that follow them.
  bool drafting = false;
};

// A layer is cut where an exchange between ranks would start or end.
enum class Stage : uint8_t { kAttendAndRoute, kSharedExperts, kRoutedExperts, kCombine };
inline constexpr std::array kStages = {Stage::kAttendAndRoute, Stage::kSharedExperts, Stage::kRoutedExperts,
                                       Stage::kCombine};

// The device's copy of one layer's routing, valid until the micro-batch's next pass. A rank has only the
// picks of its Layout::own_rows, the first of which comes first. Those of all MoE layers are evenly spaced.
struct Picks {
  const ExpertId* ids = nullptr;  // [rows, per_row]; null in a dense layer
  int per_row = 0;
};

// What a layer hands to the next, on the device and without padding between rows. It is the same on every
// member of a group.
struct HiddenState {
  Matrix residual;  // F32 [rows, streams * hidden]
  Matrix branch;    // activation [rows, hidden]: the layer's last output, which is yet to be added
};

// One rank's weights, and the order of operations. A pass is `embed`, every stage of every layer, `finish`,
// then any `logits`. These only enqueue work, and change nothing in the model. Every rank goes through the
// stages, with rows or without, and the members of a group make all calls alike.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Share& share() const = 0;
  virtual ExpertBank& experts() = 0;

  virtual void embed(Stream& stream, const MicroBatch& batch) const = 0;
  virtual void run(Stream& stream, const MicroBatch& batch, int layer, Stage stage) const = 0;
  virtual void finish(Stream& stream, const MicroBatch& batch) const = 0;
  // Logits, before `logit_scale`, of the final states listed on the device in `rows`; or, if that is null, of
  // the first rows.
  virtual void logits(Stream& stream, const MicroBatch& batch, const int32_t* rows,
                      const Matrix& out) const = 0;

  // Row r of `to` takes what a pass has left of row rows[r] of `from`, unless that is negative.
  virtual void carry(Stream& stream, const MicroBatch& from, const int32_t* rows,
                     const MicroBatch& to) const = 0;

  virtual Picks picks(const Activations& activations, int layer) const = 0;
  // Valid from a layer's last stage until the micro-batch's next call.
  virtual HiddenState hidden_state(const MicroBatch& batch) const = 0;
};

// Why a model can be planned and not run, if so.
std::optional<std::string> why_unservable(const ModelConfig& config);

// Reads only the share's part of the store, and throws Error if that has not taken exactly the share's
// weight_bytes. The model must not outlive the back end.
std::unique_ptr<Model> load_model(Backend& backend, const WeightStore& store, const Share& share,
                                  const StepPlan& steps, const Placement& placement,
                                  const WeightLoader::Progress& progress = {});

}  // namespace baleen
