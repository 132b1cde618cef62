#include "text/text_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/error.h"
#include "core/units.h"
#include "text/utf8.h"

namespace baleen {

std::string read_text_file(const std::filesystem::path& path, size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  // In pieces, because the file may be a pipe, which has no size.
  for (std::string piece(size_t{64} << 10, '\0'); file;) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, file.gcount());
    if (text.size() > max_bytes)
      fail("{} is larger than the limit of {}", path.string(), format_bytes(max_bytes));
  }
  if (!file.eof()) {
    const std::string cause = std::generic_category().message(errno);
    fail("cannot read {}: {}", path.string(), cause);
  }
  require(is_utf8(text) && text.find('\0') == std::string::npos, "{} is not UTF-8 text; save it as UTF-8",
          path.string());
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return text;
}

}  // namespace baleen
