#include "support/workbench.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace baleen::test {
namespace {

constexpr std::byte kPoison{0xFF};
constexpr size_t kGuardBytes = 2048;

}  // namespace

// `rows` runs of `row_bytes`, each `pitch` after the last, with `lead` bytes of guard before them and
// kGuardBytes after.
struct Workbench::Block {
  std::string name;
  size_t lead = kGuardBytes;
  size_t rows = 1;
  size_t row_bytes = 0;
  size_t pitch = 0;
  Access access = Access::kWritable;
  std::vector<std::byte> image;  // of the whole block as it was placed; empty if it was all poison
  Buffer memory;

  size_t size() const { return lead + rows * pitch + kGuardBytes; }
};

Workbench::Workbench(Backend& backend) : backend_(backend), stream_(backend.make_stream()) {}
Workbench::~Workbench() = default;

Matrix Workbench::input(const HostMatrix& values, DType dtype, Access access) {
  return place_matrix(&values, {.dtype = dtype, .rows = values.rows, .cols = values.cols}, 16, access);
}

Matrix Workbench::output(int rows, int cols, DType dtype) {
  return place_matrix(nullptr, {.dtype = dtype, .rows = rows, .cols = cols}, 16, Access::kWritable);
}

Operand Workbench::input_operand(const HostMatrix& values, bool quantized) {
  if (!quantized) return {.values = input(values, activation())};
  const Quantized fp8 = quantize(values);
  return {input(values, activation()), input(fp8.codes, DType::kFp8),
          place_matrix(&fp8.scales, {.rows = values.rows, .cols = fp8.scales.cols}, 4, Access::kReadOnly)};
}

Operand Workbench::output_operand(int rows, int cols, bool quantized) {
  if (!quantized) return {.values = output(rows, cols, activation())};
  return {output(rows, cols, activation()), output(rows, cols, DType::kFp8),
          place_matrix(nullptr, {.rows = rows, .cols = ceil_div(cols, kFp8Block)}, 4, Access::kWritable)};
}

Scratch Workbench::scratch(size_t bytes) {
  return {place({.name = fmt::format("scratch of {} bytes", bytes), .row_bytes = bytes, .pitch = bytes}),
          bytes};
}

Matrix Workbench::place_matrix(const HostMatrix* values, Matrix shape, size_t row_alignment, Access access) {
  const size_t row_bytes = shape.cols * size_of(shape.dtype);
  Block block{.name = fmt::format("{} {} [{}, {}]", values != nullptr ? "input" : "output",
                                  name_of(shape.dtype), shape.rows, shape.cols),
              .lead = kGuardBytes + row_alignment,
              .rows = static_cast<size_t>(shape.rows),
              .row_bytes = row_bytes,
              .pitch = round_up(row_bytes, row_alignment) + row_alignment,
              .access = access};
  if (values != nullptr) {
    block.image.assign(block.size(), kPoison);
    for (int r = 0; r < shape.rows; ++r) {
      narrow(shape.dtype, values->row(r), &block.image[block.lead + r * block.pitch], shape.cols);
    }
  }
  shape.stride = static_cast<int>(block.pitch / size_of(shape.dtype));
  shape.data = place(std::move(block));
  return shape;
}

void* Workbench::place_array(const void* host, size_t bytes, Access access) {
  Block block{
      .name = fmt::format("array of {} bytes", bytes), .row_bytes = bytes, .pitch = bytes, .access = access};
  if (host != nullptr) {
    block.image.assign(block.size(), kPoison);
    std::memcpy(&block.image[block.lead], host, bytes);
  }
  return place(std::move(block));
}

std::byte* Workbench::place(Block block) {
  block.memory = backend_.allocate(block.size());
  if (block.image.empty()) {
    stream_->fill(block.memory.get(), kPoison, block.size());
  } else {
    stream_->upload(block.memory.get(), block.image.data(), block.size());
  }
  blocks_.push_back(std::move(block));  // moves the image without changing its address
  return blocks_.back().memory.get() + blocks_.back().lead;
}

void Workbench::download(void* host, const void* device, size_t bytes) {
  if (bytes > 0) stream_->download(host, device, bytes);
  stream_->synchronize();
}

HostMatrix Workbench::read(const Matrix& matrix) {
  finish();
  HostMatrix values(matrix.rows, matrix.cols);
  if (matrix.rows == 0) return values;
  const size_t element = size_of(matrix.dtype);
  std::vector<std::byte> stored((static_cast<size_t>(matrix.rows - 1) * matrix.stride + matrix.cols) *
                                element);
  download(stored.data(), matrix.data, stored.size());
  for (int r = 0; r < matrix.rows; ++r) {
    widen(matrix.dtype, &stored[r * element * matrix.stride], values.row(r), matrix.cols);
  }
  return values;
}

void Workbench::finish() {
  stream_->synchronize();
  std::vector<std::byte> now;
  for (const Block& block : blocks_) {
    // Compares bytes [begin, end), but for writable rows, with what was placed there.
    const auto check = [&](size_t begin, size_t end) {
      now.resize(end - begin);
      download(now.data(), block.memory.get() + begin, now.size());
      if (!block.image.empty() && std::memcmp(now.data(), &block.image[begin], now.size()) == 0) return;
      size_t row = 0;
      for (size_t at = begin; at < end;) {
        if (block.access == Access::kWritable && row < block.rows && at == block.lead + row * block.pitch) {
          at += block.row_bytes;
          ++row;
        } else if (now[at - begin] == (block.image.empty() ? kPoison : block.image[at])) {
          ++at;
        } else {
          const auto offset = static_cast<int64_t>(at - block.lead);
          const auto pitch = static_cast<int64_t>(std::max<size_t>(block.pitch, 1));
          ADD_FAILURE() << fmt::format("a stray write at byte {} (row {}, byte {}) of the {}", offset,
                                       offset / pitch, offset % pitch, block.name);
          return;
        }
      }
    };
    if (block.access == Access::kWritable && block.pitch == block.row_bytes) {
      check(0, block.lead);
      check(block.size() - kGuardBytes, block.size());
    } else {
      check(0, block.size());
    }
  }
}

}  // namespace baleen::test
