#include "placement/files.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "core/error.h"
#include "core/units.h"
#include "placement/balance.h"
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
  const auto check_size = [&](size_t size) {
    if (size > kMostBytes) fail("{} is larger than the limit of {}", path, format_bytes(kMostBytes));
  };
  std::string bytes;
  std::error_code no_size;
  if (const auto size = std::filesystem::file_size(path, no_size); !no_size) {
    check_size(size);
    bytes.reserve(size);
  }
  std::ifstream file(path, std::ios::binary);
  std::string piece(kMiB, '\0');
  while (file.read(piece.data(), std::ssize(piece)) || file.gcount() > 0) {
    check_size(bytes.size() + file.gcount());
    bytes.append(piece, 0, file.gcount());
  }
  const int cause = errno;
  require(file.eof(), "cannot read {:.300}: {}", path, std::generic_category().message(cause));
  return bytes;
}

void check_width(const Placement& placement, int experts, int slots, const std::string& origin) {
  if (placement.width == slots) return;
  const int extra = placement.width - experts;
  fail("{}: each layer has {} slots, but {} experts and {} redundant ones need {}{}", origin, placement.width,
       experts, slots - experts, slots,
       extra < 0 ? "" : fmt::format("; it suits --ep-num-redundant-experts {}", extra));
}

void check_layer(const Placement& placement, int layer, int experts, const std::string& origin) {
  std::vector<int> first_slot(experts, -1);
  int repeat = -1;
  for (int slot = 0; slot < placement.width; ++slot) {
    const int id = static_cast<int>(placement[layer][slot]);
    require(id >= 0 && id < experts, "{}: layer {}, slot {} has expert {}, but experts go from 0 to {}",
            origin, layer, slot, id, experts - 1);
    if (first_slot[id] < 0) {
      first_slot[id] = slot;
    } else if (repeat < 0) {
      repeat = slot;
    }
  }
  const auto missing = std::ranges::find(first_slot, -1);
  if (missing == first_slot.end()) return;
  const std::string lack =
      fmt::format("{}: layer {} has no slot for expert {}", origin, layer, missing - first_slot.begin());
  require(repeat >= 0, "{}", lack);
  const int id = static_cast<int>(placement[layer][repeat]);
  fail("{}, while slots {} and {} both have expert {}", lack, first_slot[id], repeat, id);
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
    require(!bytes.starts_with('\x80'),
            "it is a bare pickle, or from before PyTorch 1.6; save it again with torch.save, or as JSON");
    require(!bytes.starts_with("version https://git-lfs"),
            "it is a Git LFS pointer and not the file itself; run `git lfs pull`");
    (bytes.starts_with("PK") ? read_torch : read_json)(bytes, contents);
    return contents.finish(origin);
  } catch (const Error& error) {
    const std::string place = contents.place();
    fail("{}: {}{}{}", origin, place, place.empty() ? "" : ": ", error.what());
  }
}

void check_placement(const Placement& placement, int first_layer, int experts, int slots,
                     const std::string& origin) {
  check_width(placement, experts, slots, origin);
  for (int layer = first_layer; layer < placement.layers; ++layer)
    check_layer(placement, layer, experts, origin);
}

void check_placement(const Placement& placement, const Counts& counts, int slots, const std::string& origin) {
  require(placement.layers == counts.layers, "{} has {} layers, but the counts have {}", origin,
          placement.layers, counts.layers);
  check_width(placement, counts.width, slots, origin);
  for (int layer = 0; layer < placement.layers; ++layer) {
    if (has_load(counts[layer])) check_layer(placement, layer, counts.width, origin);
  }
}

}  // namespace baleen
