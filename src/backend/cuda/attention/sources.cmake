target_sources(baleen_cuda PRIVATE
  attention/decode_narrow.cu attention/decode_wide.cu attention/grouped.cu attention/latent.cpp
  attention/latent_kernels.cu attention/passes.cpp attention/prefill.cu attention/window.cu)
