#pragma once

// The driver's own functions are looked up at run time, so that the binary starts on a machine without one.

#include <cuda.h>

#include <string_view>

namespace baleen::cuda {

// The function as cuda.h declares it. Throws Error if the driver lacks it.
#define BALEEN_DRIVER_FUNCTION(name) reinterpret_cast<decltype(&name)>(find_driver_function(#name))
void* find_driver_function(const char* name);

// As for the runtime's statuses.
void check(CUresult result, std::string_view doing);

}  // namespace baleen::cuda
