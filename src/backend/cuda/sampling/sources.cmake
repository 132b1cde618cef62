target_sources(baleen_cuda PRIVATE sampling/sampling.cu)
