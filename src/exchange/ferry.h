#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/network.h"
#include "ops/device_link.h"
#include "ops/wire.h"

namespace baleen {

// The same on the node that sends a box and on those that receive it.
struct BoxName {
  enum class Kind : uint8_t { kDispatch, kRelay, kShare };

  Kind kind = Kind::kDispatch;
  uint8_t lane = 0;
  uint8_t set = 0;     // the ExchangeMode, or which of a group's boxes
  uint8_t reader = 0;  // the rank that keeps it at the other end
  int32_t writer = 0;

  auto operator<=>(const BoxName&) const = default;
};

// One end of a box's way between nodes. Its signal is in host memory.
struct Berth {
  BoxName name;
  int node = 0;  // the other end
  Signal* signal = nullptr;
  std::span<std::byte> records;
};

// Boxes that one rank sends and receives in the same turn. With a link their records are in device memory and
// travel as one batch, and batches go in the order of their stamps. Without one they are in host memory, and
// each goes over the network as soon as it is signalled. One signal may have berths for several nodes.
struct Convoy {
  std::vector<Berth> out;
  std::vector<Berth> in;
  std::shared_ptr<DeviceLink> link;
};

// Carries a node's boxes to other nodes, only the records that their signals count, and signals them there.
// It is all that a device's kernels know of the network, and what GPU-initiated networking would replace.
class Ferry {
 public:
  struct Traffic {
    int64_t dispatch_bytes = 0;  // records and messages' heads that have left this node
    int64_t relay_bytes = 0;
    int64_t share_bytes = 0;
  };
  // Sees each box whose records come over the network before it is signalled, and may change it. `records` is
  // the whole berth. For injecting faults.
  using Inspector = std::function<void(const BoxName&, Signal& signal, std::span<std::byte> records)>;

  // Must be destroyed before the network, and before the boxes' memory.
  virtual ~Ferry() = default;

  // The ferry looks for signals only while one of these lives, and otherwise sleeps. It looks once more after
  // the last has gone.
  [[nodiscard]] virtual std::shared_ptr<void> keep_watch() = 0;
  virtual Traffic traffic() const = 0;
};

// `failed` hears, on another thread, of a link that broke or a message that fits no berth.
std::unique_ptr<Ferry> start_ferry(Network& network, std::vector<Convoy> convoys,
                                   std::function<void(const std::string&)> failed,
                                   Ferry::Inspector inspector = {});

}  // namespace baleen
