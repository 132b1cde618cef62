baleen_library(cuda_sizes SOURCES attention.cpp products.cpp PUBLIC baleen_ops)
