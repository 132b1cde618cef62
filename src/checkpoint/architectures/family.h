#pragma once

// The architectures that are known. Each has a file here, which reads its config and lists its weights and
// caches.

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "checkpoint/architectures/table_builder.h"
#include "checkpoint/fields.h"

namespace baleen {

struct Family {
  std::string_view class_name;
  std::string_view model_type;
  Architecture architecture;
  void (*read)(const Fields&, ModelConfig&);  // after the keys that all have
  void (*describe)(TableBuilder&);
  std::optional<Gating::Kind> limited_gating;  // what swiglu_limit means here
  std::array<std::string_view, 3> own_keys;    // that other families refuse
};

std::span<const Family> families();

void read_deepseek(const Fields& fields, ModelConfig& config);
void read_deepseek_v4(const Fields& fields, ModelConfig& config);
void read_gpt_oss(const Fields& fields, ModelConfig& config);
void read_granite(const Fields& fields, ModelConfig& config);
void read_llama(const Fields& fields, ModelConfig& config);

void describe_deepseek(TableBuilder& table);
void describe_deepseek_v4(TableBuilder& table);
void describe_gpt_oss(TableBuilder& builder);
void describe_llama(TableBuilder& builder);

}  // namespace baleen
