#include "checkpoint/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "checkpoint/fields.h"
#include "checkpoint/file.h"
#include "core/error.h"

namespace baleen {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxRank = 16;
constexpr std::string_view kDTypeNames[] = {"F32", "BF16", "F16", "F8_E4M3"};

StoredTensor read_entry(const std::string& name, const Fields& entry, uint64_t data_start) {
  StoredTensor tensor{.name = name, .dtype = entry.text("dtype"), .shape = entry.integers("shape")};
  if (tensor.shape.size() > kMaxRank || std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0; })) {
    entry.refuse("shape", fmt::format("it must hold at most {} sizes, none negative", kMaxRank));
  }
  const std::vector<int64_t> range = entry.integers("data_offsets");
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    entry.refuse("data_offsets", "it must hold a start and an end, in that order");
  }
  tensor.offset = data_start + range[0];
  tensor.bytes = range[1] - range[0];

  if (const int element = element_bytes(tensor.dtype)) {
    // Offsets are below 2^53, so a double is exact wherever it matters, and it cannot overflow here.
    auto needed = static_cast<double>(element);
    for (const int64_t size : tensor.shape) needed *= static_cast<double>(size);
    if (needed != static_cast<double>(tensor.bytes)) {
      entry.refuse("data_offsets", fmt::format("that is {} bytes, and {} {} takes {}", tensor.bytes,
                                               tensor.dtype, tensor.shape, needed));
    }
  }
  return tensor;
}

void check_tiling(const std::vector<StoredTensor>& tensors, uint64_t data_start, uint64_t file_bytes,
                  std::string_view origin) {
  uint64_t end = data_start;
  std::string_view previous;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset < end) {
      fail("{}: tensor {} overlaps tensor {}", origin, quoted_text(tensor.name), quoted_text(previous));
    }
    if (tensor.offset > end) {
      fail("{}: {} bytes before tensor {} belong to no tensor", origin, tensor.offset - end,
           quoted_text(tensor.name));
    }
    end += tensor.bytes;
    if (end > file_bytes) {
      fail("{} is cut short: tensor {} ends at byte {}, and the file has {}; fetch it again", origin,
           quoted_text(tensor.name), end, file_bytes);
    }
    previous = tensor.name;
  }
  require(end == file_bytes, "{}: {} bytes follow the last tensor, {}", origin, file_bytes - end,
          quoted_text(previous));
}

}  // namespace

std::string_view safetensors_name(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

std::optional<DType> dtype_named(std::string_view safetensors_name) {
  const auto* found = std::ranges::find(kDTypeNames, safetensors_name);
  if (found == std::end(kDTypeNames)) return std::nullopt;
  return static_cast<DType>(found - kDTypeNames);
}

int element_bytes(std::string_view safetensors_name) {
  if (const std::optional<DType> dtype = dtype_named(safetensors_name))
    return static_cast<int>(size_of(*dtype));
  if (safetensors_name == "I8" || safetensors_name == "U8" || safetensors_name == "F8_E8M0") return 1;
  return safetensors_name == "I32" ? 4 : safetensors_name == "I64" ? 8 : 0;
}

uint64_t parse_header_length(std::string_view opening, uint64_t file_bytes, std::string_view origin) {
  refuse_lfs_pointer(opening, origin);
  require(opening.size() >= kLengthBytes, "{} is cut short: it has {} bytes; fetch it again", origin,
          file_bytes);
  uint64_t length = 0;
  std::memcpy(&length, opening.data(), kLengthBytes);
  require(length >= 2 && length <= kMaxHeaderBytes, "{} is not a safetensors file: it opens with {}", origin,
          quoted_text(opening.substr(0, 16)));
  require(kLengthBytes + length <= file_bytes,
          "{} is cut short: its header ends at byte {}, and the file has {}; fetch it again", origin,
          kLengthBytes + length, file_bytes);
  return length;
}

std::vector<StoredTensor> parse_header(std::string_view json, uint64_t file_bytes, std::string_view origin) {
  const std::string header_origin = fmt::format("the header of {}", origin);
  const nlohmann::json root = parse_json(json, header_origin);
  const Fields header(root, header_origin);
  const uint64_t data_start = kLengthBytes + json.size();

  std::vector<StoredTensor> tensors;
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") tensors.push_back(read_entry(name, *header.object(name), data_start));
  }
  std::ranges::sort(tensors, {}, [](const StoredTensor& t) { return std::pair(t.offset, t.bytes); });
  check_tiling(tensors, data_start, file_bytes, origin);
  return tensors;
}

ShardIndex parse_index(std::string_view json, std::string_view origin) {
  const nlohmann::json root = parse_json(json, origin);
  const Fields fields(root, std::string(origin));
  const std::optional<Fields> map = fields.object("weight_map");
  if (!map) fields.refuse("weight_map", "it must give each tensor's file");
  ShardIndex index;
  for (std::string& name : map->keys()) {
    const std::string file = map->text(name);
    if (!is_plain_file_name(file)) map->refuse(name, "it must name a file beside the index");
    index[file].push_back(std::move(name));
  }
  return index;
}

}  // namespace baleen
