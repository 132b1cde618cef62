#include "checkpoint/stored_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <span>

#include "core/error.h"

namespace baleen {
namespace {

constexpr std::string_view kDamaged = "holds a NaN or an infinity; the file is damaged";

// A value is NaN or infinite when these bits are all set, and adding the lowest of them then carries into the
// sign's place. That tests a word of values at a time.
bool all_finite(DType dtype, const std::byte* data, size_t bytes) {
  constexpr uint64_t kMasks[] = {0x7F8000007F800000, 0x7F807F807F807F80, 0x7C007C007C007C00,
                                 0x7F7F7F7F7F7F7F7F};
  if (dtype > DType::kFp8) return true;  // every code is a number
  const uint64_t mask = kMasks[static_cast<size_t>(dtype)];
  const uint64_t lowest = mask & ~(mask << 1);
  uint64_t sums = 0;
  uint64_t word = 0;
  for (; bytes >= sizeof word; data += sizeof word, bytes -= sizeof word) {
    std::memcpy(&word, data, sizeof word);
    sums |= (word & mask) + lowest;
  }
  std::memcpy(&word, data, bytes);
  sums |= (word & mask) + lowest;
  return (sums & (mask + lowest)) == 0;
}

void require_rows(const LocatedTensor& tensor, int first_row, int rows, int total) {
  if (first_row < 0 || rows < 0 || rows > total - first_row)
    tensor.refuse(fmt::format("has {} rows, and {} from row {} were asked for", total, rows, first_row));
}

void read_values(const StoredWeight& weight, int first_row, int rows, int first_col, int cols, void* out) {
  const WeightShape& shape = weight.shape;
  require_rows(*weight.values, first_row, rows, shape.rows);
  // Each piece is checked while it is still in the processor's cache.
  const auto read = [&](size_t start, size_t bytes, std::byte* to) {
    constexpr size_t kPieceBytes = kMiB / 4;
    for (size_t done = 0; done < bytes; done += kPieceBytes) {
      const size_t count = std::min(kPieceBytes, bytes - done);
      weight.values->read(start + done, count, to + done);
      if (!all_finite(shape.dtype, to + done, count)) weight.values->refuse(kDamaged);
    }
  };
  const size_t start = first_row * shape.row_bytes() + stored_bytes(shape.dtype, first_col);
  const size_t bytes = stored_bytes(shape.dtype, cols);
  auto* to = static_cast<std::byte*>(out);
  if (cols == shape.cols) return read(start, rows * bytes, to);
  for (int r = 0; r < rows; ++r) read(start + r * shape.row_bytes(), bytes, to + r * bytes);
}

// Rows of scales are short, so one read of whole rows beats a read for each row's part.
void read_scales(const StoredWeight& weight, int first_row, int rows, int first_col, int cols, float* out) {
  const LocatedTensor& tensor = *weight.scales;
  require_rows(tensor, first_row, rows, weight.shape.scale_rows());
  const size_t size = element_bytes(tensor.stored.dtype);
  const size_t row_bytes = size * weight.shape.scale_cols();
  std::vector<std::byte> bytes(rows * row_bytes);
  tensor.read(first_row * row_bytes, bytes.size(), bytes.data());

  const std::optional<DType> dtype = dtype_named(tensor.stored.dtype);
  const float largest = bits_of(weight.shape.dtype) == 4 ? kLargestNibbleScale : INFINITY;
  for (int r = 0; r < rows; ++r, out += cols) {
    const std::byte* row = bytes.data() + r * row_bytes + first_col * size;
    if (dtype) {
      widen(*dtype, row, out, cols);
    } else {
      std::transform(row, row + cols, out,
                     [](std::byte bits) { return from_e8m0(static_cast<uint8_t>(bits)); });
    }
    for (const float scale : std::span(out, cols)) {
      if (!std::isfinite(scale)) tensor.refuse(kDamaged);
      if (std::abs(scale) > largest)
        tensor.refuse(
            fmt::format("holds a scale of {:g}, and the limit is {:g}; the file is damaged", scale, largest));
    }
  }
}

void read_picks(const StoredWeight& weight, int first_row, int rows, void* out) {
  const LocatedTensor& tensor = *weight.values;
  require_rows(tensor, first_row, rows, weight.shape.rows);
  const size_t size = element_bytes(tensor.stored.dtype);
  const size_t cols = weight.shape.cols;
  std::vector<std::byte> bytes(rows * cols * size);
  tensor.read(first_row * cols * size, bytes.size(), bytes.data());
  auto* picks = static_cast<float*>(out);
  for (size_t i = 0; i < rows * cols; ++i) {
    uint64_t expert = 0;
    std::memcpy(&expert, &bytes[i * size], size);
    picks[i] = static_cast<float>(expert);
    if (expert >= static_cast<uint64_t>(weight.experts) ||
        std::count(picks + i - i % cols, picks + i, picks[i]) > 0) {
      tensor.refuse(fmt::format("does not give token {} distinct experts from 0 to {}", first_row + i / cols,
                                weight.experts - 1));
    }
  }
}

}  // namespace

void LocatedTensor::refuse(std::string_view reason) const {
  fail("{}: tensor {} {}", file->path().string(), quoted_text(stored.name), reason);
}

void LocatedTensor::read(size_t start, size_t bytes, std::byte* out) const {
  try {
    file->read_at(stored.offset + start, out, bytes);
  } catch (const Error& error) {
    refuse(fmt::format("cannot be read: {}", error.what()));
  }
}

bool holds_scales_for(std::string_view scales_dtype, DType dtype) {
  if (dtype == DType::kMxfp4) return scales_dtype == "F8_E8M0" || scales_dtype == "U8";
  if (dtype == DType::kInt4) return scales_dtype == "BF16";
  return scales_dtype == "F32" || scales_dtype == "BF16" || scales_dtype == "F16" ||
         scales_dtype == "F8_E8M0";
}

WeightSource StoredWeight::source() const {
  if (experts > 0) return {.shape = shape, .read_rows = std::bind_front(read_picks, *this)};
  WeightSource source{
      .shape = shape,
      .read_rows = [weight = *this](
                       int first_row, int rows,
                       void* out) { read_values(weight, first_row, rows, 0, weight.shape.cols, out); },
      .read_cols = std::bind_front(read_values, *this),
  };
  if (scales != nullptr) source.read_scales = std::bind_front(read_scales, *this);
  return source;
}

}  // namespace baleen
