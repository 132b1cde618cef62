baleen_library(cache SOURCES page_pool.cpp PUBLIC baleen_core)
