#pragma once

#include <string>

#include "server/served_model.h"

namespace baleen {

// Prometheus text, or nothing if the experts' load is not counted.
std::string scrape_experts(const ServedModel& model);

}  // namespace baleen
