# cmake --install, and the archive of cpack. Both can be moved anywhere.
install(TARGETS baleen)
install(DIRECTORY models/test-model recipes DESTINATION share/baleen)
install(DIRECTORY docs DESTINATION share/doc/baleen)
install(FILES CONTRIBUTING.md LICENSE README.md DESTINATION share/doc/baleen)

# A distribution's libraries stay where they are. Those of the pinned environment come along.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH environment)
cmake_path(GET environment PARENT_PATH environment)
if(EXISTS ${environment}/conda-meta)
  set(library_path $ORIGIN/../lib/baleen)
  # In the build too, where CMake would otherwise leave empty entries, which mean the working directory.
  set_target_properties(baleen PROPERTIES INSTALL_RPATH "${library_path};${environment}/lib" BUILD_WITH_INSTALL_RPATH ON)
  if(BALEEN_HIP)
    install(CODE "message(FATAL_ERROR \"The HIP build cannot be installed; run it from its build folder\")")
  endif()
  install(CODE "
    set(ENVIRONMENT [[${environment}]])
    set(PROGRAM [[$<TARGET_FILE:baleen>]])
    set(LIBRARY_PATH [[${library_path}]])
    set(XGRAMMAR [[${XGRAMMAR_SOURCE}]])
    set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])")
  install(SCRIPT cmake/bundle.cmake)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME baleen-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
