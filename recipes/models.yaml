# Recipes for `baleen launch`, which has this file built in. docs/launch.md describes the layout.
# The plans of those for DeepSeek fit nodes of eight H200s. None of them has run on such nodes.
_version: 1

_wide: &wide
  WIDE_EP: 1
  GPU_MEMORY: 140GiB
  KV_CACHE_DTYPE: fp8
  PREFILL_CUDAGRAPH_MODE: NONE
  DECODE_CUDAGRAPH_MODE: FULL_DECODE_ONLY

_v3_env: &v3_env
  <<: *wide
  KV_BLOCK_SIZE: 64

# Any topology; 1P1D unless one is given.
DeepSeek-V3: &v3
  env: *v3_env
  base_flags: --speculative-config '{"method":"mtp","num_speculative_tokens":1}'
  prefill:
    dp: --max-num-seqs 32 --max-num-batched-tokens 8192
  decode:
    dp: --max-num-seqs 128 --max-num-batched-tokens 1024

DeepSeek-V3-1P1D:
  <<: *v3
  env: {<<: *v3_env, TOPOLOGY: 1P1D}

# Between nodes, overlap hides the exchange, and replicas of busy experts even out the load.
DeepSeek-V3-2P2D: &v3_across_nodes
  <<: *v3
  env: {<<: *v3_env, TOPOLOGY: 2P2D}
  dp_flags: --enable-dbo --enable-eplb --ep-num-redundant-experts 32

DeepSeek-V3-4P4D:
  <<: *v3_across_nodes
  env: {<<: *v3_env, TOPOLOGY: 4P4D}

DeepSeek-V4-Pro:
  env:
    <<: *wide
    TOPOLOGY: 2P2D
    KV_BLOCK_SIZE: 256
  dp_flags: --enable-dbo
  prefill:
    dp: --max-num-seqs 32 --max-num-batched-tokens 8192
  decode:
    dp: --max-num-seqs 128 --max-num-batched-tokens 1024

# For models/test-model, which runs anywhere.
test-model:
  env:
    WIDE_EP: 1
  base_flags: --max-num-seqs 8 --max-num-batched-tokens 2048
