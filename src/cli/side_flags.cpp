#include "cli/side_flags.h"

#include <algorithm>

#include "cli/flags.h"
#include "cli/json_argument.h"

namespace baleen {
namespace {

// Some have an older name too, which begins with "afd_".
constexpr std::pair<std::string_view, SideFlags::Given SideFlags::*> kKeys[] = {
    {"role", &SideFlags::role},
    {"host", &SideFlags::host},
    {"port", &SideFlags::port},
    {"num_attention_ranks", &SideFlags::attention_ranks},
    {"num_ffn_ranks", &SideFlags::ffn_ranks},
    {"num_attention_nodes", &SideFlags::attention_nodes},
    {"num_ffn_nodes", &SideFlags::ffn_nodes},
};

void read_key(std::string_view key, const Argument& a, SideFlags& flags, Settings& settings) {
  if (key.starts_with("afd_")) key.remove_prefix(4);
  if (const auto* known = std::ranges::find(kKeys, key, [](const auto& each) { return each.first; });
      known != std::end(kKeys)) {
    SideFlags::Given& place = flags.*known->second;
    if (place && place->text() != a.text()) misuse("{} disagrees with {}; give one", a.name, place->name);
    place = a;
  } else if (key == "connector" || key == "connector_extra_config") {
    note_no_effect(a, settings, "baleen has its own exchange");
  } else if (key == "compute_gate_on_attention") {
    if (!a.on()) note_no_effect(a, settings, "the router always runs beside attention");
  } else if (key == "async" || key == "async_dp") {
    if (a.on()) a.refuse("all attention groups take each step together");
  } else {
    misuse("{} is not a key of attention/FFN disaggregation", a.name);
  }
}

// A plug-in's keys can mean anything, so none is ignored.
void read_config(const Argument& config, Settings& settings) {
  for (const auto& [plug_in, keys] : members_of(config)) {
    if (plug_in != "afd") keys.refuse("of vLLM's plug-ins, only the keys of afd are read");
    SideFlags& flags = settings.ranks.sides.emplace(SideFlags{keys});
    for (const auto& [key, a] : members_of({keys.name, {merge_json("", keys, "")}})) {
      if (a.values.front() != "null") read_key(key, a, flags, settings);
    }
  }
}

}  // namespace

FlagGroup side_flags() {
  return {"Attention and experts apart",
          {{"--additional-config", "JSON",
            "Under afd: role (attention or ffn), num_attention_ranks, num_ffn_ranks, num_attention_nodes, "
            "num_ffn_nodes, and the host (127.0.0.1) and port (1239) of the first attention node",
            read_config}},
          true};
}

}  // namespace baleen
