// `baleen serve`, but for one fault in the second large parcel of KV that it sends. FAULT=cut kills it there,
// and FAULT=damage flips a bit.

#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "core/units.h"

int main(int argc, char** argv) {
  using namespace baleen;
  const char* fault = std::getenv("FAULT");  // NOLINT(concurrency-mt-unsafe): there is one thread
  if (argc < 2 || fault == nullptr) return 2;
  Settings settings = parse_settings(all_commands().front(), std::vector<std::string>(argv + 2, argv + argc));
  settings.model.hand_off.inspector = [cut = fault == std::string_view("cut"),
                                       parcels = 0](std::span<std::byte> load) mutable {
    if (load.size() < kMiB || ++parcels != 2) return;
    if (cut) std::raise(SIGKILL);
    load.back() ^= std::byte{1};
  };
  run_serve(settings, Log(settings.log));
}
