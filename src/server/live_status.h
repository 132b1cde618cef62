#pragma once

#include <span>
#include <string>

#include "server/metrics.h"
#include "server/served_model.h"

namespace baleen {

// GET /status: all that the dashboard shows of one server.
std::string live_status(const ServedModel& model, std::span<const Load> loads);

}  // namespace baleen
