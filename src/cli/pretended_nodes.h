#pragma once

#include <functional>
#include <memory>

#include "cli/loading.h"

namespace baleen {

// Every node of a layout within this process, joined by links whose delay can be changed.
class PretendedNodes {
 public:
  PretendedNodes(const ModelOptions& options, const Log& log, bool unsplit_graphs);
  ~PretendedNodes();

  const DeviceTraits& device() const;
  void set_delay(const LinkDelay& delay);

  // Reads and plans the model, loads it if `check` does not throw, and gives `work` node 0's engine. Call it
  // once. If loading or `work` throws, nothing is ever freed, as in with_engine.
  void run(const ModelOptions& options, const Log& log, const std::function<void(const Plan&)>& check,
           const std::function<void(Engine&, const ModelConfig&)>& work);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baleen
