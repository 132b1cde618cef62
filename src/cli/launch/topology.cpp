#include "cli/launch/topology.h"

#include <cctype>
#include <charconv>

namespace baleen::launch {

std::array<Extent, 2> read_topology(const Argument& given, bool wide) {
  std::string_view rest = given.text();
  const auto check = [&](bool holds) {
    if (!holds)
      given.invalid(fmt::format("like 2P2D, or 2x1P1x4D for servers x nodes, with 1 to {} nodes in a role",
                                kMostNodes));
  };
  const auto take = [&](char letter) {
    const bool there = !rest.empty() && std::tolower(static_cast<unsigned char>(rest[0])) == letter;
    if (there) rest.remove_prefix(1);
    return there;
  };
  const auto number = [&] {
    int value = 0;
    rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), value).ptr - rest.data());
    check(value >= 1 && value <= kMostNodes);
    return value;
  };
  const auto extent = [&](char letter) {
    const int first = number();
    const Extent read = take('x') ? Extent{first, number()} : Extent::of_nodes(first, wide);
    check(take(letter) && read.servers * read.nodes <= kMostNodes);
    return read;
  };
  const Extent prefill = extent('p');
  take('/');
  const Extent decode = extent('d');
  check(rest.empty());
  return {prefill, decode};
}

}  // namespace baleen::launch
