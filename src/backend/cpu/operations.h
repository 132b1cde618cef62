#pragma once

// The operations of Stream, each finished on return, and the scratch that they need on so many threads.

#include "backend/cpu/context.h"
#include "ops/backend.h"

namespace baleen::cpu {

void embed(const Context& context, const EmbedArgs& args);
void norm(const Context& context, const NormArgs& args);
void quantize(const Context& context, const Operand& operand);
void linear(const Context& context, const LinearArgs& args);
void gather(const Context& context, const GatherArgs& args);
void mlp(const Context& context, const MlpArgs& args);
void route(const Context& context, const RouteArgs& args);
void experts(const Context& context, const ExpertsArgs& args);
void combine(const Context& context, const CombineArgs& args);
void latent_attention(const Context& context, const LatentAttentionArgs& args);
void grouped_attention(const Context& context, const GroupedAttentionArgs& args);
void add_bias(const Context& context, const BiasArgs& args);
void mix(const Context& context, const MixArgs& args);
void prepare_heads(const Context& context, const HeadsArgs& args);
void pool(const Context& context, const PoolArgs& args);
void select_keys(const Context& context, const SelectArgs& args);
void compressed_attention(const Context& context, const CompressedAttentionArgs& args);
void sample(const Context& context, const SampleArgs& args);
void exchange(const Context& context, const ExchangeOp& op);

size_t linear_scratch_bytes(int threads, const WeightShape& shape, int rows);
size_t mlp_scratch_bytes(int threads, const MlpShape& shape, int rows);  // for experts, a row for each pick
size_t attention_scratch_bytes(int threads, const LatentShape& shape, const StepLimits& limits);
size_t attention_scratch_bytes(int threads, const GroupedShape& shape);
size_t attention_scratch_bytes(int threads, const CompressedShape& shape);
size_t attention_scratch_bytes(int threads, const IndexerShape& shape, int rows);
size_t sample_scratch_bytes(int threads, int vocabulary);

Ceilings measure_ceilings(const Context& context);

}  // namespace baleen::cpu
