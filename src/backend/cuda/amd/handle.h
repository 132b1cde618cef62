#pragma once

namespace baleen::cuda {

// What the runtime knows a kernel by. tests/emulated has its own version of this header.
template <class... Params>
const void* handle_of(void (*kernel)(Params...)) {
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace baleen::cuda
