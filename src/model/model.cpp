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
    case Architecture::kDeepseekV32:
      return make_deepseek;
    case Architecture::kDeepseekV4:
      return make_deepseek_v4;
    case Architecture::kGptOss:
      return make_gpt_oss;
    case Architecture::kGraniteMoe:
      return make_granite_moe;
    case Architecture::kLlama:
      break;
  }
  return make_llama;
}

// What the config would need to be served, if it lacks anything.
std::string lack_of(const ModelConfig& config) {
  if (const IndexerConfig* indexer = indexer_of(config)) {
    if (indexer->head_size != IndexerShape::kHeadSize)
      return fmt::format("an index_head_dim of {}", IndexerShape::kHeadSize);
    if (indexer->heads > IndexerShape::kMaxHeads)
      return fmt::format("an index_n_heads of up to {}", IndexerShape::kMaxHeads);
  }
  if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) {
    if (compressed->head_size != CompressedShape::kHeadSize)
      return fmt::format("a head_dim of {}", CompressedShape::kHeadSize);
    if (compressed->output_rank % kFp8Block != 0)
      return fmt::format("an o_lora_rank that is a multiple of {}", kFp8Block);
    if (config.streams.count != MixArgs::kStreams) return fmt::format("an hc_mult of {}", MixArgs::kStreams);
  }
  if (config.moe && config.moe->biased && config.formats[Projections::kRoutedExperts] != DType::kMxfp4)
    return "its experts in MXFP4";
  return {};
}

}  // namespace

std::optional<std::string> why_unservable(const ModelConfig& config) {
  const std::string lack = lack_of(config);
  if (lack.empty()) return std::nullopt;
  return fmt::format("a {} model can be served only with {}, and this one can only be planned",
                     config.model_type, lack);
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
      {config, loader, Precision(steps), steps, share, placement,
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
