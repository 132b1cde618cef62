#pragma once

// What one request may ask. docs/api.md states these, with those of http/limits.h and request/request.h.

#include <cstddef>
#include <cstdint>

namespace baleen {

inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonValues = size_t{1} << 22;
inline constexpr size_t kMaxJsonKeys = 4096;  // in one object

inline constexpr int kMaxN = 128;
inline constexpr size_t kMaxChoices = 1024;  // prompts times n
inline constexpr size_t kMaxStops = 64;
inline constexpr size_t kMaxStopBytes = 4096;  // of all stop strings together
inline constexpr size_t kMaxRequestIdBytes = 128;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxSchemaBytes = size_t{256}
                                          << 10;  // that are enforced, of an answer or of all tools
inline constexpr size_t kMaxOtherHosts = 32;      // of a prefill server, in kv_transfer_params

// These two bound the memory that an answer takes. Both count over all choices, as if each ran to max_tokens.
inline constexpr int64_t kMaxAnswerTokens = int64_t{1} << 25;  // prompts included
inline constexpr int64_t kMaxAnswerLogprobs = int64_t{1} << 23;

}  // namespace baleen
