#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "request/experts.h"
#include "server/served_model.h"

namespace baleen {

// What the routes about experts do. They may take a while, and throw what `current_api_error` knows.
class ExpertRoutes {
 public:
  explicit ExpertRoutes(const ServedModel& model) : model_(model) {}

  // One thread at a time may call these three. Each returns a line of text.
  std::string start_recording();
  std::string stop_recording();
  std::string dump_record();

  // Both return JSON.
  std::string placement() const;
  std::string move(std::string_view body) const;

 private:
  ExpertService& recorder() const;

  const ServedModel& model_;
  std::optional<ExpertRecord> unwritten_;  // by a dump that failed
};

}  // namespace baleen
