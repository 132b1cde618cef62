baleen_library(exchange SOURCES exchange.cpp ferry.cpp lane.cpp post.cpp probe.cpp PUBLIC baleen_comm baleen_ops)
