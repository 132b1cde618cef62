baleen_library(exchange SOURCES exchange.cpp lane.cpp post.cpp PUBLIC baleen_ops)
