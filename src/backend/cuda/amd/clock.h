#pragma once

namespace baleen::cuda::amd {

// Of s_memrealtime, which deadlines are measured by. A GPU that reports another rate is refused.
inline constexpr int kClockKhz = 100'000;

}  // namespace baleen::cuda::amd
