#pragma once

#include <cstdint>

namespace baleen {

// Tokens travel in bulk through JSON and device buffers, so they stay plain integers.
using TokenId = int32_t;

enum class RequestId : uint64_t {};

// A page of the KV pool. It has the same number in every layer.
enum class PageId : int32_t {};

// A running request's place in the per-request device state (latest token, penalty counts).
enum class SeatId : int32_t {};

// An expert as the checkpoint numbers it, wherever its weights are.
enum class ExpertId : int32_t { kNone = -1 };

// A place for an expert's weights. Slots are numbered through the blocks of a Layout, which all have as many.
enum class SlotId : int32_t { kNone = -1 };

}  // namespace baleen
