// `baleen serve`, but for one fault. FAULT=cut kills it in the second large parcel of KV that it sends, and
// FAULT=damage flips a bit there. FAULT=misroute gives each row to its expert's neighbour, where no check
// sees it.

#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "core/units.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"

namespace baleen {
namespace {

struct MisroutingStream final : ForwardingStream {
  using ForwardingStream::ForwardingStream;

  void experts(const ExpertsArgs& args) override {
    std::vector picks(args.picks, args.picks + (args.list.present() ? *args.list.count : args.out.rows));
    for (ExpertId& pick : picks) {
      if (pick != ExpertId::kNone) pick = ExpertId{static_cast<int>(pick) ^ 1};
    }
    ExpertsArgs wrong = args;
    wrong.picks = picks.data();
    inner_->experts(wrong);
  }
};

struct MisroutingBackend final : ForwardingBackend {
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<MisroutingStream>(inner_->make_stream());
  }
};

Backends open_misrouting(const ModelOptions& options, Range ranks, const Log& log) {
  Backends backends = open_backends(options, ranks, log);
  for (auto& backend : backends) backend = std::make_unique<MisroutingBackend>(std::move(backend));
  return backends;
}

}  // namespace
}  // namespace baleen

int main(int argc, char** argv) {
  using namespace baleen;
  const char* fault = std::getenv("FAULT");  // NOLINT(concurrency-mt-unsafe): there is one thread
  if (argc < 2 || fault == nullptr) return 2;
  Settings settings = parse_settings(all_commands().front(), std::vector<std::string>(argv + 2, argv + argc));
  if (fault == std::string_view("misroute")) {
    serve_on(open_misrouting, settings, Log(settings.log));
    return 0;
  }
  settings.model.hand_off.inspector = [cut = fault == std::string_view("cut"),
                                       parcels = 0](std::span<std::byte> load) mutable {
    if (load.size() < kMiB || ++parcels != 2) return;
    if (cut) std::raise(SIGKILL);
    load.back() ^= std::byte{1};
  };
  run_serve(settings, Log(settings.log));
}
