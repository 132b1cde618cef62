# baleen_cuda for gfx942. clang compiles the kernels against amd/language.cuh, with no headers of HIP's.
find_program(HIP_CLANG clang++-22 REQUIRED)
find_program(HIP_LLD ld.lld HINTS ${HIP_ROOT}/bin REQUIRED)
find_library(HIP_RUNTIME libamdhip64.so.6 HINTS ${HIP_ROOT}/lib REQUIRED)
find_path(HIP_DEVICE_LIBRARIES ocml.bc HINTS ${HIP_ROOT} PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode REQUIRED)
find_package(fmt REQUIRED)
cmake_path(GET HIP_LLD PARENT_PATH lld_folder)

set(objects)
foreach(kernel IN LISTS portable_kernels)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/hip/${kernel}.o)
  cmake_path(GET object PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  # The assembly is kept for scripts/check_amd_kernels.py.
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d VERBATIM COMMAND_EXPAND_LISTS
    COMMENT "Building HIP object ${kernel}.o"
    COMMAND ${HIP_CLANG} -x hip --offload-arch=gfx942 --no-offload-new-driver -mcode-object-version=5 -nogpuinc
            --hip-version=6.3.0 --rocm-device-lib-path=${HIP_DEVICE_LIBRARIES} -B${lld_folder}
            -std=c++20 -O3 -DNDEBUG -DBALEEN_HIP -DFMT_SHARED -fPIC -fvisibility=hidden -ffp-contract=off
            -fno-strict-aliasing -Wall -Wno-c++11-narrowing -Wno-missing-braces -Wno-pass-failed
            $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:-Werror>
            -I${PROJECT_SOURCE_DIR}/src "-isystem$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>"
            -include backend/cuda/amd/language.cuh -save-temps=obj -MD -MF ${object}.d
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${kernel} -o ${object})
  list(APPEND objects ${object})
endforeach()

# By flags, so that this folder is searched last: it has its own copies of other libraries.
cmake_path(GET HIP_RUNTIME PARENT_PATH runtime_folder)
baleen_library(cuda
  SOURCES ${objects} ${portable_host_sources} amd/runtime.cpp
  PUBLIC baleen_cuda_sizes baleen_ops
  PRIVATE baleen_turns -Wl,${HIP_RUNTIME} -Wl,-rpath,${runtime_folder} ${CMAKE_DL_LIBS})
target_compile_definitions(baleen_cuda PUBLIC BALEEN_HAS_CUDA PRIVATE BALEEN_HIP)
