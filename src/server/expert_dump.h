#pragma once

// The recorder's files, as docs/api.md describes them.

#include <filesystem>
#include <vector>

#include "core/layout.h"
#include "request/experts.h"
#include "server/json_writer.h"

namespace baleen {

// Makes the folder if need be. Throws Error unless a dump could be written there.
void check_dump_folder(const std::filesystem::path& folder);

// Returns the new files: one, or one for each rank. Each appears whole, under a name that nothing had. If it
// throws Error, it leaves none.
std::vector<std::filesystem::path> write_dump(const ExpertRecord& record, const Layout& layout,
                                              const std::filesystem::path& folder);

void write_placement(JsonWriter& out, const Placement& placement);

}  // namespace baleen
