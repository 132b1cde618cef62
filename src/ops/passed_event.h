#pragma once

#include "ops/stream.h"

namespace baleen {

// What a stream records if it runs each call at once.
class PassedEvent final : public Event {
 public:
  bool reached() override { return true; }
  void wait() override {}
};

}  // namespace baleen
