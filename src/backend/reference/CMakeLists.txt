if(BALEEN_TESTS)
  baleen_library(reference SOURCES attention.cpp backend.cpp dense.cpp exchange.cpp moe.cpp sampling.cpp
    PUBLIC baleen_ops PRIVATE baleen_host)
endif()
