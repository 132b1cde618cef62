#pragma once

#include <memory>
#include <vector>

#include "core/layout.h"
#include "ops/backend.h"

namespace baleen {

// Back ends for more ranks than a device can run side by side. All their streams are one stream of `device`,
// on which an await comes only after everything that its party's other members here enqueued before theirs.
// So no await ever stands in the way of what it waits for.
//
// They all capture together and get one graph, and all replay it together. These calls wait for the others as
// long as the stream's latest await would, whose `stop` must still exist, and then throw Error. After such a
// failure no await, capture or replay succeeds. There are no device links.
std::vector<std::unique_ptr<Backend>> take_turns(std::unique_ptr<Backend> device, Range ranks);

}  // namespace baleen
