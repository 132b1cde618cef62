find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
baleen_library(transfer
  SOURCES checksum.cpp claimant.cpp fetcher.cpp giver.cpp kv_store.cpp station.cpp task_thread.cpp
  PUBLIC baleen_comm baleen_ops baleen_request)
target_include_directories(baleen_transfer SYSTEM PRIVATE ${XXHASH_INCLUDE})
