find_package(fmt REQUIRED)
baleen_library(core SOURCES dtype.cpp layout.cpp matrix.cpp units.cpp PUBLIC fmt::fmt Threads::Threads)
