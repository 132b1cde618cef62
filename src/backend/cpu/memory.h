#pragma once

#include <cstddef>
#include <span>

#include "ops/backend.h"

namespace baleen::cpu {

inline constexpr size_t kCacheLine = 64;

// Large buffers ask for huge pages, and take no memory until they are written.
Buffer allocate(size_t bytes);

// Hands out an operation's scratch as arrays. One that is made without scratch only counts, so that the same
// code both sizes the scratch and divides it.
class Arena {
 public:
  Arena() = default;
  explicit Arena(Scratch scratch) : scratch_(scratch), counting_(false) {}

  template <class T>
  T* take(size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }
  Matrix take_matrix(DType dtype, int rows, int cols);
  size_t used_bytes() const { return used_bytes_; }

 private:
  void* take_bytes(size_t bytes);

  Scratch scratch_;
  bool counting_ = true;
  size_t used_bytes_ = 0;
};

// The scratch that a type takes when it is constructed from an arena and these arguments.
template <class Parts, class... Args>
size_t scratch_bytes_of(const Args&... args) {
  Arena arena;
  [[maybe_unused]] const Parts parts(arena, args...);
  return arena.used_bytes();
}

}  // namespace baleen::cpu
