find_package(hwy 1.4 REQUIRED)
baleen_library(cpu
  SOURCES attention.cpp attention_cache.cpp attention_generated.cpp attention_prompt.cpp attention_sparse.cpp
          backend.cpp ceilings.cpp exchange.cpp
          host.cpp kernels/kernels.cpp memory.cpp mlp.cpp products.cpp route.cpp rows.cpp sampling.cpp
          thread_pool.cpp weights.cpp
  PUBLIC baleen_ops PRIVATE baleen_host hwy::hwy)
