#include "model/model.h"

#include "core/error.h"
#include "model/architectures.h"

namespace baleen {

std::unique_ptr<Model> make_model(const ModelConfig& config, WeightLoader& loader, const StepPlan& steps,
                                  int rank) {
  const Precision precision{loader.backend().traits().activation_dtype, steps.fp8_activations(),
                            steps.cache_dtype};
  const BuildContext context{config, loader, precision, steps.exchange, rank};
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
