target_sources(baleen_cuda PRIVATE
  attention/compressed.cu attention/decode_boxes.cu attention/decode_narrow.cu attention/decode_wide.cu attention/grouped.cu
  attention/heads.cu attention/indexer.cu attention/latent.cpp attention/latent_kernels.cu attention/passes.cpp
  attention/pool.cu attention/prefill.cu attention/window.cu)
