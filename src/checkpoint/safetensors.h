#pragma once

// The safetensors format: a 64-bit little-endian length, that many bytes of JSON, and then the tensors' bytes
// with no gaps. A sharded checkpoint adds an index.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/units.h"

namespace baleen {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
inline constexpr size_t kMaxIndexBytes = 128 * kMiB;

struct StoredTensor {
  std::string name;
  std::string dtype;  // as the header spells it
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;
};

// For the float types, FP8 among them.
std::string_view safetensors_name(DType dtype);
std::optional<DType> dtype_named(std::string_view safetensors_name);
// 0 for a dtype that no model here has.
int element_bytes(std::string_view safetensors_name);

// The length of the JSON, from a file's first bytes (64 are enough) and its size.
uint64_t parse_header_length(std::string_view opening, uint64_t file_bytes, std::string_view origin);

// The tensors in file order. They are checked to fill the rest of the file exactly, and each of a dtype that
// can be loaded to have the bytes that its shape needs.
std::vector<StoredTensor> parse_header(std::string_view json, uint64_t file_bytes, std::string_view origin);

// The names of each shard's tensors, by its file name, which is checked to be a plain one.
using ShardIndex = std::map<std::string, std::vector<std::string>>;
ShardIndex parse_index(std::string_view json, std::string_view origin);

}  // namespace baleen
