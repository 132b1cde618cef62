#include "model/model.h"

#include "core/error.h"
#include "model/architectures.h"

namespace baleen {

std::unique_ptr<Model> make_model(const ModelConfig& config, WeightLoader& loader, bool fp8_activations,
                                  const ExchangePlan& exchange, int rank) {
  const BuildContext context{
      config, loader, {loader.backend().traits().activation_dtype, fp8_activations}, exchange, rank};
  switch (config.architecture) {
    case Architecture::kDeepseekV2:
    case Architecture::kDeepseekV3:
      return make_deepseek(context);
    case Architecture::kGraniteMoe:
      return make_granite_moe(context);
    case Architecture::kLlama:
      return make_llama(context);
  }
  fail("no model is written for {}", config.model_type);
}

}  // namespace baleen
