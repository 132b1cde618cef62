#pragma once

#include "ops/speculation.h"
#include "ops/upkeep.h"

namespace baleen::host {

void tally(const TallyArgs& args);
void speculate(const SpeculateArgs& args);
void digest(const DigestArgs& args);
void stamp(int64_t* nanoseconds);

}  // namespace baleen::host
