#include "backend/cpu/memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <new>
#include <system_error>

#include "core/error.h"
#include "core/units.h"

namespace baleen::cpu {

Buffer allocate(size_t bytes) {
  constexpr size_t kHugePage = 2 * kMiB;
  if (bytes < kHugePage / 8) {
    constexpr std::align_val_t kAlignment{1024};
    return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
            [](std::byte* data) { operator delete(data, kAlignment); }};
  }

  // The spare room for alignment is never touched, and so is only address space.
  const size_t mapped_bytes = bytes + kHugePage;
  void* mapped = mapped_bytes < bytes ? MAP_FAILED
                                      : mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    const std::error_code cause(mapped_bytes < bytes ? ENOMEM : errno, std::generic_category());
    fail("cannot allocate {} of memory: {}", format_bytes(bytes), cause.message());
  }
  void* data = mapped;
  size_t room = mapped_bytes;
  std::align(kHugePage, bytes, data, room);
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only a wish: small pages work too
  return {static_cast<std::byte*>(data),
          [mapped, mapped_bytes](std::byte*) { munmap(mapped, mapped_bytes); }};
}

Matrix Arena::take_matrix(DType dtype, int rows, int cols) {
  return {take_bytes(size_of(dtype) * rows * cols), dtype, rows, cols, cols};
}

void* Arena::take_bytes(size_t bytes) {
  const size_t offset = used_bytes_;
  used_bytes_ += round_up(bytes, kCacheLine);
  if (counting_) return nullptr;
  require(used_bytes_ <= scratch_.size(), "an operation was given {} bytes of scratch and needs at least {}",
          scratch_.size(), used_bytes_);
  return scratch_.data() + offset;
}

}  // namespace baleen::cpu
