// The input is tried as an index, as the opening of a file, and as the header of a file with 64 bytes of
// data. Whatever is accepted must stay inside its folder or its file.

#include <cstdlib>

#include "checkpoint/safetensors.h"
#include "core/error.h"

namespace baleen {
namespace {

void try_index(std::string_view input) {
  for (const auto& [file, tensors] : parse_index(input, "index")) {
    if (file == ".." || file.find('/') != std::string::npos || file.find('\0') != std::string::npos)
      std::abort();
  }
}

void try_opening(std::string_view input) {
  if (parse_header_length(input.substr(0, 64), input.size(), "file") > input.size() - 8) std::abort();
}

void try_header(std::string_view input) {
  uint64_t end = 8 + input.size();
  const uint64_t file_bytes = end + 64;
  for (const StoredTensor& tensor : parse_header(input, file_bytes, "file")) {
    if (tensor.offset != end || tensor.bytes > file_bytes - end) std::abort();
    end += tensor.bytes;
    if (uint64_t bytes = element_bytes(tensor.dtype); bytes > 0) {
      for (const int64_t size : tensor.shape) bytes *= size;
      if (bytes != tensor.bytes) std::abort();
    }
  }
}

}  // namespace
}  // namespace baleen

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  for (const auto attempt : {try_index, try_opening, try_header}) {
    try {
      attempt({reinterpret_cast<const char*>(data), size});
    } catch (const Error&) {
      // A refusal is the right answer to most inputs. Any other exception is a finding.
    }
  }
  return 0;
}
