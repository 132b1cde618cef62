#pragma once

// A whole server's engines in one process.

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/lagging_backend.h"

namespace baleen::test {

struct TinyModel {
  explicit TinyModel(std::string_view name, std::string_view overrides = {});

  ModelConfig config;
  std::unique_ptr<WeightStore> weights;
};

// V3's routing, with everything else as small as it can be where nothing is sliced.
inline constexpr std::string_view kNarrow =
    R"({"num_attention_heads": 1, "num_key_value_heads": 1, "moe_intermediate_size": 32, "intermediate_size": 64})";

// Small enough that a few requests take every kind of step.
EngineOptions small_steps(const Layout& layout);

class Cluster {
 public:
  struct Extras {
    bool graphs = true;  // on the CPU, by making its ranks lag
    std::function<std::unique_ptr<Stream>(int rank, std::unique_ptr<Stream>)> wrap_stream;
    Ferry::Inspector inspector;
    std::function<void(int node, EngineOptions&)> vary;
    HandOffSite hand_off;
  };

  // Opens the back ends, which serve any number of starts.
  Cluster(const std::string& backend, int ranks, const Extras& extras);
  Cluster(const std::string& backend, const TinyModel& model, const EngineOptions& options,
          const Extras& extras = {true});
  ~Cluster();

  // Returns what each node's start threw, or an empty string.
  std::vector<std::string> try_start(const TinyModel& model, const EngineOptions& options);
  void start(const TinyModel& model, const EngineOptions& options);
  void stop_node(int node) { engines_[node].reset(); }

  Engine& engine(int node = 0) { return *engines_[node]; }

 private:
  void stop();

  Extras extras_;
  std::deque<Lag> lags_;
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<std::unique_ptr<Network>> networks_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

// A request's updates joined into one, however it ends.
struct Pending {
  RequestId id;
  std::future<Update> result;
};
std::vector<Pending> submit(Engine& engine, const std::vector<Request>& requests);

// How many steps have run in this way.
int64_t count_steps(const Engine& engine, const std::function<bool(const StepKind&)>& matches);

}  // namespace baleen::test
