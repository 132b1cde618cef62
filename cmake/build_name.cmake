# Run as a script: writes OUTPUT, the definition of build_name(). The digest covers what can change a result's bits,
# and no path, so that two builds of one tree agree wherever they were made.
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/src/* ${ROOT}/cmake/settings.cmake)
set(digests "${COMPILERS}")
foreach(file IN LISTS files)
  file(SHA256 ${ROOT}/${file} digest)
  string(APPEND digests " ${file}:${digest}")
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "engine/build_name.h"

std::string_view baleen::build_name() { return "${VERSION}+${digest}"; }
]])
