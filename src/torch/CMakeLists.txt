# What python/baleen_torch loads. It does not link PyTorch, so one build serves every release of that.
if(BALEEN_SANITIZE OR BALEEN_SANITIZE_THREADS)
  return()
endif()
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)

add_library(baleen_torch MODULE operators.cpp)
target_link_libraries(baleen_torch PRIVATE baleen_audit baleen_cpu $<TARGET_NAME_IF_EXISTS:baleen_cuda>)
# The process may have loaded an older libstdc++ than the compiler's.
target_link_options(baleen_torch PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(baleen_torch PROPERTIES
  INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS baleen_torch DESTINATION baleen_torch COMPONENT torch EXCLUDE_FROM_ALL)
install(IMPORTED_RUNTIME_ARTIFACTS fmt::fmt hwy::hwy DESTINATION baleen_torch COMPONENT torch EXCLUDE_FROM_ALL)
