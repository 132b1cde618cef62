#include "model/model.h"

#include "core/error.h"
#include "model/architectures.h"

namespace baleen {
namespace {

using MakeModel = std::unique_ptr<Model> (*)(const BuildContext&);

MakeModel code_for(Architecture architecture) {
  switch (architecture) {
    case Architecture::kDeepseekV2:
    case Architecture::kDeepseekV3:
      return make_deepseek;
    case Architecture::kGraniteMoe:
      return make_granite_moe;
    case Architecture::kLlama:
      return make_llama;
    case Architecture::kDeepseekV32:
    case Architecture::kDeepseekV4:
    case Architecture::kGptOss:
      break;
  }
  return nullptr;
}

}  // namespace

std::optional<std::string> why_unservable(const ModelConfig& config) {
  if (code_for(config.architecture) != nullptr) return std::nullopt;
  return fmt::format("{} models cannot be served yet, only planned", config.model_type);
}

std::unique_ptr<Model> load_model(Backend& backend, const WeightStore& store, const Share& share,
                                  const StepPlan& steps, const Placement& placement,
                                  const WeightLoader::Progress& progress) {
  const ModelConfig& config = share.config();
  if (const std::optional<std::string> reason = why_unservable(config)) fail("{}", *reason);
  WeightLoader loader(backend, store, share, progress);
  const Buffer tables =
      share.table_words() > 0 ? loader.array(std::vector<int32_t>(share.table_words())).buffer : nullptr;
  auto model = code_for(config.architecture)(
      {config, loader, Precision(steps), steps.exchange, share, steps.experts, placement,
       std::make_shared<ExpertBank>(steps.experts, steps.layout(), share.rank(), tables)});

  const WeightBytes planned = share.weight_bytes(backend);
  for (size_t kind = 0; kind < kWeightKinds; ++kind) {
    require(loader.bytes().kinds[kind] == planned.kinds[kind],
            "the weights of {} took {} bytes, and {} were planned", name_of(static_cast<WeightKind>(kind)),
            loader.bytes().kinds[kind], planned.kinds[kind]);
  }
  return model;
}

}  // namespace baleen
