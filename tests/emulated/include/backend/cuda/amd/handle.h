#pragma once

// In place of src/backend/cuda/amd/handle.h.

#include <tuple>
#include <utility>

#include "emulated/machine.h"

namespace baleen::cuda {

template <class... Params>
const void* handle_of(void (*kernel)(Params...)) {
  return emulated::register_kernel(
      reinterpret_cast<const void*>(kernel), [kernel](void** params) -> emulated::Body {
        const auto copies = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
          return std::tuple<Params...>(*static_cast<const Params*>(params[kIndex])...);
        }(std::index_sequence_for<Params...>());
        return [kernel, copies] { std::apply(kernel, copies); };
      });
}

}  // namespace baleen::cuda
