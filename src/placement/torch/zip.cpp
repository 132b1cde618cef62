#include "placement/torch/zip.h"

#include <zlib.h>

#include "placement/torch/cursor.h"

namespace baleen {
namespace {

Cursor record_at(std::string_view archive, uint64_t offset, std::string_view signature) {
  Cursor cursor(archive);
  cursor.take(offset);
  require(cursor.take(signature.size()) == signature, "it is cut short or damaged");
  return cursor;
}

// The member's own header gives only where its bytes start: PyTorch leaves the sizes there empty.
std::string_view member_at(std::string_view archive, uint64_t offset, uint64_t bytes) {
  Cursor header = record_at(archive, offset, "PK\3\4");
  header.take(22);
  const uint64_t name_bytes = header.number(2);
  header.take(name_bytes + header.number(2));
  return header.take(bytes);
}

// Past 65,534 members, which a long dump of each pass has, their number is in the ZIP64 record alone.
uint64_t count_members(std::string_view archive, size_t end_offset, uint64_t stated) {
  constexpr size_t kLocatorBytes = 20;
  if (stated != 0xFFFF) return stated;
  Cursor locator = record_at(archive, end_offset - kLocatorBytes, "PK\6\7");
  locator.take(4);
  Cursor end = record_at(archive, locator.number(8), "PK\6\6");
  end.take(28);
  return end.number(8);
}

}  // namespace

ZipMembers read_zip(std::string_view archive) {
  const size_t end_offset = archive.rfind("PK\5\6");
  Cursor end = record_at(archive, end_offset, "PK\5\6");
  end.take(6);
  const uint64_t count = count_members(archive, end_offset, end.number(2));
  end.take(4);
  Cursor directory = record_at(archive, end.number(4), "");

  ZipMembers members;
  uint64_t total_bytes = 0;
  for (uint64_t i = 0; i < count; ++i) {
    require(directory.take(4) == "PK\1\2", "it is cut short or damaged");
    directory.take(6);
    const uint64_t method = directory.number(2);
    directory.take(4);
    const uint64_t checksum = directory.number(4);
    const uint64_t bytes = directory.number(4);
    directory.take(4);
    const uint64_t name_bytes = directory.number(2);
    const uint64_t extra_bytes = directory.number(2);
    const uint64_t comment_bytes = directory.number(2);
    directory.take(8);
    const std::string_view member = member_at(archive, directory.number(4), bytes);
    const std::string_view name = directory.take(name_bytes);
    directory.take(extra_bytes + comment_bytes);

    require(method == 0,
            "{:.80?} is compressed, which torch.save never does; if this is a zip of a dump, unpack it",
            name);
    total_bytes += bytes;
    require(total_bytes <= archive.size(), "it is damaged: its members overlap");
    // PyTorch can be told to leave checksums at zero.
    require(
        checksum == 0 || checksum == crc32_z(0, reinterpret_cast<const Bytef*>(member.data()), member.size()),
        "it is damaged: {:.80?} does not match its checksum", name);
    members.emplace(name.substr(name.find('/') + 1), member);
  }
  return members;
}

}  // namespace baleen
