target_sources(baleen_hopper PRIVATE
  attention/decode_boxes.cu attention/decode_narrow.cu attention/decode_wide.cu attention/indexer.cu
  attention/latent.cpp attention/latent_kernels.cu attention/prefill.cu)
