find_package(nlohmann_json REQUIRED)
set(XGRAMMAR_SOURCE $ENV{XGRAMMAR_SOURCE} CACHE PATH "XGrammar 0.2.8's source release, unpacked")
if(NOT EXISTS ${XGRAMMAR_SOURCE}/include/xgrammar/xgrammar.h)
  message(FATAL_ERROR "Set XGRAMMAR_SOURCE to XGrammar's source, which scripts/environment.sh fetches")
endif()

# Its own build is made for its Python package. grammar.cpp takes its log.
file(GLOB xgrammar_sources
  ${XGRAMMAR_SOURCE}/cpp/*.cc ${XGRAMMAR_SOURCE}/cpp/converter_ext/*.cc ${XGRAMMAR_SOURCE}/cpp/support/*.cc)
add_library(xgrammar STATIC ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(xgrammar PRIVATE -w -fno-sanitize=undefined)
target_compile_definitions(xgrammar PRIVATE
  XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${XGRAMMAR_SOURCE}/include ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include
  PRIVATE ${XGRAMMAR_SOURCE}/3rdparty/picojson)

baleen_library(grammar
  SOURCES grammar.cpp schema.cpp shape.cpp utf8_sieve.cpp
  PUBLIC baleen_text
  PRIVATE nlohmann_json::nlohmann_json xgrammar)
