#pragma once

// The routes that describe the server. Each returns JSON.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/metrics.h"
#include "server/served_model.h"

namespace baleen {

// `created` is a Unix time.
std::string model_list(const ServedModel& model, int64_t created);
// Throws UnknownModel.
std::string model_entry(const ServedModel& model, std::string_view name, int64_t created);
std::string version_info(const ServedModel& model);

// SGLang's.
std::string model_info(const ServedModel& model);
std::string server_info(const ServedModel& model);
std::string load_report(const ServedModel& model, std::span<const Load> loads);

}  // namespace baleen
