#pragma once

// The flags about prefill and decode, of which several say the same thing in vLLM's way and in SGLang's.

#include <optional>

#include "cli/argument.h"

namespace baleen {

struct Settings;

struct HandOffFlags {
  using Given = std::optional<Argument>;

  Given mode;
  Given config;
  Given port;
  Given peers;
  Given lease;
  Given silence;
};

// Turns `settings.handing` into the options of the engine, the node and the server, once the ranks are
// resolved. Throws UsageError.
void resolve_hand_off(Settings& settings);

}  // namespace baleen
