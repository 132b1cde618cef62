#pragma once

#include "model/blocks.h"

namespace baleen {

std::unique_ptr<Model> make_deepseek(const BuildContext& context);
std::unique_ptr<Model> make_deepseek_v4(const BuildContext& context);
std::unique_ptr<Model> make_gpt_oss(const BuildContext& context);
std::unique_ptr<Model> make_granite_moe(const BuildContext& context);
std::unique_ptr<Model> make_llama(const BuildContext& context);

}  // namespace baleen
