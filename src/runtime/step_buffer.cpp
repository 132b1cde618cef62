#include "runtime/step_buffer.h"

#include <algorithm>

#include "core/error.h"
#include "ops/arena.h"

namespace baleen {
namespace {

template <class T>
void copy_and_pad(const std::vector<T>& from, T* to, int count, T padding) {
  std::fill(std::ranges::copy(from, to).out, to + count, padding);
}

}  // namespace

StepBuffer::StepBuffer(std::byte* base, std::array<int, kMaxLanes> rows) {
  Arena arena(base, 16);
  for (int i = 0; i < kMaxLanes; ++i) {
    lanes[i] = {.rows = rows[i],
                .tokens = arena.take<TokenId>(rows[i]),
                .positions = arena.take<int32_t>(rows[i]),
                .first_pages = arena.take<int32_t>(rows[i]),
                .segments = arena.take<PromptSegment>(rows[i]),
                .samples = arena.take<SampleRow>(rows[i]),
                .sample_sources = arena.take<int32_t>(rows[i])};
  }
  pages = arena.take<PageId>(0);
  bytes_before_pages = arena.used_bytes();
}

size_t StepBuffer::fill(const StepInput& input) const {
  for (int i = 0; i < kMaxLanes; ++i) {
    const LaneInput& from = input.lanes[i];
    const Arrays& to = lanes[i];
    require(from.rows() <= to.rows, "{} rows do not fit a micro-batch of {}", from.rows(), to.rows);
    copy_and_pad(from.tokens, to.tokens, to.rows, 0);
    copy_and_pad(from.positions, to.positions, to.rows, -1);
    copy_and_pad(from.first_pages, to.first_pages, to.rows, 0);
    copy_and_pad(from.samples, to.samples, to.rows, SampleRow{});
    copy_and_pad(from.sample_sources, to.sample_sources, to.rows, 0);
    std::ranges::copy(from.segments, to.segments);
  }
  std::ranges::copy(input.pages, pages);
  return bytes_before_pages + input.pages.size() * sizeof(PageId);
}

}  // namespace baleen
