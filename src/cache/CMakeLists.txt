baleen_library(cache SOURCES page_pool.cpp page_stock.cpp window_pool.cpp PUBLIC baleen_core)
