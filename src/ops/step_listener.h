#pragma once

#include <string>

namespace baleen {

// What a stream also is if it wants to know which work belongs to which step.
class StepListener {
 public:
  virtual ~StepListener() = default;
  virtual void begin_step(std::string kind) = 0;
  virtual void end_step() = 0;
};

}  // namespace baleen
