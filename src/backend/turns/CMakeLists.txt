baleen_library(turns SOURCES barriers.cpp shared_stream.cpp turns.cpp PUBLIC baleen_ops PRIVATE Threads::Threads)
