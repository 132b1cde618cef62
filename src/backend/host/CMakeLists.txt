baleen_library(host SOURCES exchange.cpp heads.cpp mixing.cpp replies.cpp shares.cpp signals.cpp tokens.cpp upkeep.cpp PUBLIC baleen_ops)
