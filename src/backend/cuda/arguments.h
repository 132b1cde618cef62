#pragma once

// What the kernels assume of their arguments. A call that breaks it throws Error, where it would otherwise
// touch memory that is not its own.

#include "ops/stream.h"

namespace baleen::cuda {

void check_arguments(const EmbedArgs& args);
void check_arguments(const NormArgs& args);
void check_arguments(const Operand& to_quantize);
void check_arguments(const LinearArgs& args);
void check_arguments(const GatherArgs& args);
void check_arguments(const MlpArgs& args);
void check_arguments(const RouteArgs& args);
void check_arguments(const ExpertsArgs& args);
void check_arguments(const CombineArgs& args);
void check_arguments(const LatentAttentionArgs& args);
void check_arguments(const GroupedAttentionArgs& args);
void check_arguments(const BiasArgs& args);
void check_arguments(const MixArgs& args);
void check_arguments(const HeadsArgs& args);
void check_arguments(const PoolArgs& args);
void check_arguments(const SelectArgs& args);
void check_arguments(const CompressedAttentionArgs& args);
void check_arguments(const SampleArgs& args);
void check_arguments(const ExchangeOp& op);

}  // namespace baleen::cuda
