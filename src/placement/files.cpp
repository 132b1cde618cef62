#include "placement/files.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/error.h"
#include "core/units.h"
#include "placement/contents.h"

namespace baleen {
namespace {

constexpr size_t kMostBytes = kGiB;

bool is_json_text(std::string_view argument) {
  if (argument.starts_with("\uFEFF")) argument.remove_prefix(3);
  const size_t first = argument.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && (argument[first] == '{' || argument[first] == '[') &&
         !argument.ends_with(".json") && !argument.ends_with(".pt");
}

// In pieces, because the file may be a pipe, which has no size.
std::string bytes_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::string piece(kMiB, '\0');
  while (file.read(piece.data(), std::ssize(piece)) || file.gcount() > 0) {
    require(bytes.size() < kMostBytes, "{} is larger than the limit of {}", path, format_bytes(kMostBytes));
    bytes.append(piece, 0, file.gcount());
  }
  const int cause = errno;
  require(file.eof(), "cannot read {:.300}: {}", path, std::generic_category().message(cause));
  return bytes;
}

}  // namespace

ExpertFile read_expert_file(const std::string& argument) {
  if (is_json_text(argument)) return parse_expert_file(argument, "the JSON text");
  return parse_expert_file(bytes_of(argument), argument);
}

ExpertFile parse_expert_file(std::string_view bytes, const std::string& origin) {
  require(!bytes.empty(), "{} is empty", origin);
  Contents contents;
  try {
    read_json(bytes, contents);
    return contents.finish(origin);
  } catch (const Error& error) {
    const std::string place = contents.place();
    fail("{}: {}{}{}", origin, place, place.empty() ? "" : ": ", error.what());
  }
}

void check_placement(const Placement& placement, int first_layer, int experts, int slots,
                     const std::string& origin) {
  require(placement.width == slots,
          "{}: each layer has {} slots, but {} experts and {} redundant ones need {}{}", origin,
          placement.width, experts, slots - experts, slots,
          placement.width < experts
              ? ""
              : fmt::format("; it suits --ep-num-redundant-experts {}", placement.width - experts));
  for (int layer = first_layer; layer < placement.layers; ++layer) {
    std::vector<int> first_slot(experts, -1);
    int repeat = -1;
    for (int slot = 0; slot < slots; ++slot) {
      const int id = static_cast<int>(placement[layer][slot]);
      require(id >= 0 && id < experts, "{}: layer {}, slot {} has expert {}, but experts go from 0 to {}",
              origin, layer, slot, id, experts - 1);
      if (first_slot[id] < 0) {
        first_slot[id] = slot;
      } else if (repeat < 0) {
        repeat = slot;
      }
    }
    if (const auto missing = std::ranges::find(first_slot, -1); missing != first_slot.end()) {
      const int id = static_cast<int>(placement[layer][repeat]);
      fail("{}: layer {} has no slot for expert {}, while slots {} and {} both have expert {}", origin, layer,
           missing - first_slot.begin(), first_slot[id], repeat, id);
    }
  }
}

}  // namespace baleen
