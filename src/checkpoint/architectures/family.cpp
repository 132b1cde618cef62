#include "checkpoint/architectures/family.h"

namespace baleen {

std::span<const Family> families() {
  using enum Architecture;
  constexpr Gating::Kind kClamped = Gating::Kind::kClamped;
  // clang-format off
  static constexpr Family kFamilies[] = {
      {"DeepseekV2ForCausalLM", "deepseek_v2", kDeepseekV2, read_deepseek, describe_deepseek, kClamped},
      {"DeepseekV3ForCausalLM", "deepseek_v3", kDeepseekV3, read_deepseek, describe_deepseek, kClamped},
      {"DeepseekV3ForCausalLM", "kimi_k2", kDeepseekV3, read_deepseek, describe_deepseek},
      {"DeepseekV32ForCausalLM", "deepseek_v32", kDeepseekV32, read_deepseek, describe_deepseek, kClamped,
       {"index_topk"}},
      {"DeepseekV4ForCausalLM", "deepseek_v4", kDeepseekV4, read_deepseek_v4, describe_deepseek_v4, kClamped,
       {"index_topk", "sliding_window"}},
      {"GptOssForCausalLM", "gpt_oss", kGptOss, read_gpt_oss, describe_gpt_oss, Gating::Kind::kGptOss,
       {"attention_bias", "layer_types", "sliding_window"}},
      {"GraniteMoeForCausalLM", "granitemoe", kGraniteMoe, read_granite, describe_llama},
      {"LlamaForCausalLM", "llama", kLlama, read_llama, describe_llama},
  };
  // clang-format on
  return kFamilies;
}

}  // namespace baleen
