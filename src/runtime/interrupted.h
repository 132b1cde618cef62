#pragma once

#include "core/error.h"

namespace baleen {

// Unwinds a rank because of a failure elsewhere. It is never itself a cause.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted by another failure") {}
};

}  // namespace baleen
