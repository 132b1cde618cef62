#include "runtime/step_buffer.h"

#include <algorithm>

#include "ops/arena.h"

namespace baleen {
namespace {

template <class T>
void copy_and_pad(const std::vector<T>& from, T* to, int count, T padding) {
  std::fill(std::ranges::copy(from, to).out, to + count, padding);
}

}  // namespace

void StepInput::clear() {
  tokens.clear();
  positions.clear();
  first_pages.clear();
  generated_rows = 0;
  segments.clear();
  pages.clear();
  samples.clear();
  sample_sources.clear();
  biases.clear();
}

StepBuffer::StepBuffer(std::byte* base, int row_count) : rows(row_count) {
  Arena arena(base, 16);
  tokens = arena.take<TokenId>(rows);
  positions = arena.take<int32_t>(rows);
  first_pages = arena.take<int32_t>(rows);
  segments = arena.take<PromptSegment>(rows);
  samples = arena.take<SampleRow>(rows);
  sample_sources = arena.take<int32_t>(rows);
  pages = arena.take<PageId>(0);
  bytes_before_pages = arena.used_bytes();
}

size_t StepBuffer::fill(const StepInput& input) const {
  copy_and_pad(input.tokens, tokens, rows, 0);
  copy_and_pad(input.positions, positions, rows, -1);
  copy_and_pad(input.first_pages, first_pages, rows, 0);
  copy_and_pad(input.samples, samples, rows, SampleRow{});
  copy_and_pad(input.sample_sources, sample_sources, rows, 0);
  std::ranges::copy(input.segments, segments);
  std::ranges::copy(input.pages, pages);
  return bytes_before_pages + input.pages.size() * sizeof(PageId);
}

}  // namespace baleen
