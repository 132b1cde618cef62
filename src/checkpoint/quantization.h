#pragma once

// Which of a model's weights are quantized, and to what.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace baleen {

class Fields;

// The projections that a checkpoint may quantize. All other weights are floats.
enum class Projections : uint8_t { kAttention, kDenseMlp, kSharedExperts, kRoutedExperts };
inline constexpr std::array kProjections = {Projections::kAttention, Projections::kDenseMlp,
                                            Projections::kSharedExperts, Projections::kRoutedExperts};

// Whose names a quantized weight's tensors have. See storage.h.
enum class Naming : uint8_t { kTransformers, kDeepseek, kGptOss };

struct WeightFormats {
  std::array<DType, kProjections.size()> dtypes = {DType::kBf16, DType::kBf16, DType::kBf16, DType::kBf16};
  Naming naming = Naming::kTransformers;

  DType& operator[](Projections kind) { return dtypes[static_cast<size_t>(kind)]; }
  DType operator[](Projections kind) const { return dtypes[static_cast<size_t>(kind)]; }
  bool has(DType dtype) const;
  bool quantized() const;
};

// "fp8", or "fp8 with mxfp4 routed experts".
std::string describe(const WeightFormats& formats);

// What `quantization_config` and `expert_dtype` declare. `plain` is the type of whatever they leave out.
WeightFormats read_formats(const Fields& config, DType plain);

// A value of --quantization.
enum class Scheme : uint8_t { kFp8, kW8a8Int8, kMxfp4, kCompressedTensors };
std::string_view name_of(Scheme scheme);
bool follows(const WeightFormats& formats, Scheme scheme);
// As the published checkpoints of that scheme have it: every projection in 8 bits, or routed experts in 4. A
// model without experts has its dense MLPs in their place.
WeightFormats imposed(WeightFormats formats, Scheme scheme, bool has_experts);

}  // namespace baleen
