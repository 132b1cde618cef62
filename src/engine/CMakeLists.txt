set(build_name ${CMAKE_CURRENT_BINARY_DIR}/build_name.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/* ${PROJECT_SOURCE_DIR}/cmake/*)
add_custom_command(OUTPUT ${build_name} DEPENDS ${sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_name} -DVERSION=${PROJECT_VERSION}
          "-DCOMPILERS=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CUDA_COMPILER_VERSION}"
          -P ${PROJECT_SOURCE_DIR}/cmake/build_name.cmake)

baleen_library(engine
  SOURCES agreement.cpp channel.cpp engine.cpp front_end.cpp gathering.cpp leader.cpp messages.cpp planner.cpp
          rank.cpp step_input.cpp switchboard.cpp watch.cpp ${build_name}
          experts/counter.cpp experts/depot.cpp experts/mover.cpp experts/policy.cpp experts/steward.cpp
          experts/tidings.cpp experts/upkeep.cpp hand_off/desk.cpp hand_off/wharf.cpp
  PUBLIC baleen_checkpoint baleen_exchange baleen_plan baleen_request
  PRIVATE baleen_comm baleen_runtime baleen_scheduler baleen_transfer)
