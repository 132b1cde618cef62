#pragma once

#include <functional>
#include <memory>

#include "ops/backend.h"
#include "profile/track.h"

namespace baleen {

// A StepListener that has the device read its clock after every operation of a step, inside graphs too. It
// records whole steps while `room` stamps last, and gives them to `done` as it is destroyed.
std::unique_ptr<Stream> make_stamping_stream(Backend& backend, size_t room, std::function<void(Track)> done);

}  // namespace baleen
