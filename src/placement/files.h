#pragma once

// Placements and load records as users store them: baleen's JSON, and SGLang's JSON and .pt files.

#include <optional>
#include <string>
#include <string_view>

#include "placement/grid.h"

namespace baleen {

inline constexpr int kExpertFileVersion = 1;

// What a file says, with at least one of the two. Steps are summed. A dump of each pass gives counts alone,
// taken from slots to experts by the placement that it ended with.
struct ExpertFile {
  std::string origin;  // for errors
  std::optional<Placement> placement;
  std::optional<Counts> counts;
};

// A path, or JSON text. Throws Error, naming the layer and the slot or expert where there is one.
ExpertFile read_expert_file(const std::string& argument);
ExpertFile parse_expert_file(std::string_view bytes, const std::string& origin);

// Throws Error unless every row has `slots` slots, and each from `first_layer` on holds every expert and
// nothing else.
void check_placement(const Placement& placement, int first_layer, int experts, int slots,
                     const std::string& origin);
// The same for the layers that have any load, with a row for each row of `counts`.
void check_placement(const Placement& placement, const Counts& counts, int slots, const std::string& origin);

}  // namespace baleen
