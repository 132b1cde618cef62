baleen_library(exchange SOURCES exchange.cpp ferry.cpp lane.cpp post.cpp PUBLIC baleen_comm baleen_ops)
