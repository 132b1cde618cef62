#pragma once

// Ways to plant a fault under an engine without touching its code.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/weight_store.h"
#include "ops/backend.h"

namespace baleen::test {

// Stands in for one of Stream's operations, and may use the stream's own.
template <class Args>
using Hook = std::function<void(Stream& stream, const Args& args)>;
using RouteHook = Hook<RouteArgs>;

struct Hooks {
  RouteHook route;
  Hook<HeadsArgs> prepare_heads;
  Hook<PoolArgs> pool;
  Hook<SelectArgs> select_keys;
  Hook<CompressedAttentionArgs> compressed_attention;
  Hook<GroupedAttentionArgs> grouped_attention;
  Hook<MixArgs> mix;
  Hook<SampleArgs> sample;
};
std::unique_ptr<Backend> with_hooks(std::unique_ptr<Backend> backend, Hooks hooks);

// A weight in F32, before its scales are applied.
struct OpenWeight {
  std::string name;
  WeightShape shape;  // as stored
  std::vector<float> values;
  std::vector<float> scales;  // if it is quantized; an edit that applies them itself empties this

  float& at(int row, int col) { return values[static_cast<size_t>(row) * shape.cols + col]; }
};

// Serves every weight of `store` in F32, after `edit` has had it. Only gpt-oss's experts stay as they are.
using WeightEdit = std::function<void(OpenWeight&)>;
std::unique_ptr<WeightStore> with_edit(std::unique_ptr<WeightStore> store, WeightEdit edit);

}  // namespace baleen::test
