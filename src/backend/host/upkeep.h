#pragma once

#include "ops/upkeep.h"

namespace baleen::host {

void tally(const TallyArgs& args);
void digest(const DigestArgs& args);

}  // namespace baleen::host
