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

StepBuffer::Arrays take_arrays(Arena& arena, int rows, const StepSize& size) {
  StepBuffer::Arrays arrays{.rows = rows,
                            .tokens = arena.take<TokenId>(rows),
                            .positions = arena.take<int32_t>(rows),
                            .samples = arena.take<SampleRow>(rows),
                            .sample_sources = arena.take<int32_t>(rows),
                            .following = arena.take<TokenId>(size.drafts ? rows : 0)};
  for (int pool = 0; pool < size.pools; ++pool) {
    arrays.first_pages[pool] = arena.take<int32_t>(rows);
    arrays.segments[pool] = arena.take<PromptSegment>(rows);
  }
  return arrays;
}

const PoolInput& pool_of(const LaneInput& lane, int pool) {
  static const PoolInput kNone;
  return lane.pools.empty() ? kNone : lane.pools[pool];
}

void fill_arrays(const LaneInput& from, const StepBuffer::Arrays& to, const StepSize& size) {
  require(from.rows() <= to.rows, "{} rows do not fit a micro-batch of {}", from.rows(), to.rows);
  copy_and_pad(from.tokens, to.tokens, to.rows, 0);
  copy_and_pad(from.positions, to.positions, to.rows, -1);
  copy_and_pad(from.samples, to.samples, to.rows, SampleRow{});
  copy_and_pad(from.sample_sources, to.sample_sources, to.rows, 0);
  if (size.drafts) copy_and_pad(from.following, to.following, to.rows, 0);
  for (int pool = 0; pool < size.pools; ++pool) {
    copy_and_pad(pool_of(from, pool).first_pages, to.first_pages[pool], to.rows, 0);
    std::ranges::copy(pool_of(from, pool).segments, to.segments[pool]);
  }
}

}  // namespace

StepBuffer::StepBuffer(std::byte* base, const StepSize& step_size) : size(step_size) {
  Arena arena(base, 16);
  for (int i = 0; i < kMaxLanes; ++i) lanes[i] = take_arrays(arena, size.rows[i], size);
  drafting = take_arrays(arena, size.draws, size);
  draws = arena.take<Draws>(size.draws);
  pages = arena.take<PageId>(0);
  bytes_before_pages = arena.used_bytes();
}

size_t StepBuffer::fill(const StepInput& input) const {
  for (int i = 0; i < kMaxLanes; ++i) fill_arrays(input.lanes[i], lanes[i], size);
  fill_arrays(input.drafting, drafting, size);
  copy_and_pad(input.draws, draws, size.draws, Draws{});
  std::ranges::copy(input.pages, pages);
  return bytes_before_pages + input.pages.size() * sizeof(PageId);
}

std::array<RowLayout, kMaxPools> StepBuffer::layouts(const Arrays& arrays, const LaneInput& input) const {
  std::array<RowLayout, kMaxPools> layouts;
  for (int pool = 0; pool < size.pools; ++pool) {
    layouts[pool] = {arrays.rows - (input.rows() - input.generated_rows),
                     arrays.positions,
                     arrays.first_pages[pool],
                     pages,
                     arrays.segments[pool],
                     pool_of(input, pool).segments};
  }
  return layouts;
}

}  // namespace baleen
