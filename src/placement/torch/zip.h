#pragma once

#include <map>
#include <string_view>

namespace baleen {

// By name, less the folder that PyTorch puts everything in. These are views of the archive.
using ZipMembers = std::map<std::string_view, std::string_view>;

// Of an archive under 4 GiB whose members are not compressed. Checks their checksums, and throws Error.
ZipMembers read_zip(std::string_view archive);

}  // namespace baleen
