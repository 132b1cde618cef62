# What every GPU runs, relative to this folder.
set(portable_kernels
  attention/compressed.cu attention/grouped.cu attention/heads.cu attention/pool.cu attention/select.cu
  attention/window.cu
  exchange/replies.cu exchange/shares.cu exchange/signals.cu exchange/tokens.cu
  portable/absorption.cu portable/decode.cu portable/exercise.cu portable/indexer.cu portable/prefill.cu
  portable/product.cu portable/sampling.cu
  products/grouping.cu products/place_rows.cu
  rows/bias.cu rows/combine.cu rows/int8.cu rows/lookup.cu rows/mix.cu rows/norm.cu rows/route.cu rows/upkeep.cu
  runtime/ceilings.cu)
set(portable_host_sources
  arguments.cpp backend.cpp stream.cpp attention/passes.cpp exchange/exchange.cpp link/link.cpp link/nccl.cpp
  portable/latent.cpp portable/mlp.cpp portable/portable.cpp products/packer.cpp
  runtime/device.cpp runtime/memory.cpp runtime/pinned_memory.cpp runtime/queue.cpp runtime/status.cpp)
