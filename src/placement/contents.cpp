#include "placement/contents.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"

namespace baleen {
namespace {

// A whole table of these still adds up within 63 bits.
constexpr int64_t kMostCount = int64_t{1} << 40;

Placement as_placement(const Counts& ids) {
  Placement placement = Placement::filled(ids.layers, ids.width);
  std::ranges::transform(ids.cells, placement.cells.begin(), [](int64_t id) { return ExpertId(id); });
  return placement;
}

Counts by_expert(const Counts& by_slot, const Counts& ids) {
  require(ids.layers > 0, "it has records, but no last_physical_to_logical_map to say what each slot held");
  require(ids.layers == by_slot.layers && ids.width == by_slot.width,
          "global_physical_count has {} layers of {} slots, but last_physical_to_logical_map has {} of {}",
          by_slot.layers, by_slot.width, ids.layers, ids.width);
  const int64_t experts = std::clamp<int64_t>(std::ranges::max(ids.cells) + 1, 1, ids.width);
  Counts counts = Counts::filled(ids.layers, static_cast<int>(experts));
  for (int layer = 0; layer < ids.layers; ++layer) {
    for (int slot = 0; slot < ids.width; ++slot) {
      const int64_t id = ids[layer][slot];
      if (id < 0 && by_slot[layer][slot] == 0) continue;
      require(id >= 0 && id < experts,
              "last_physical_to_logical_map, layer {}, slot {}: {} is not an expert that {} slots can hold",
              layer, slot, id, ids.width);
      counts[layer][static_cast<size_t>(id)] += by_slot[layer][slot];
    }
  }
  return counts;
}

}  // namespace

void Table::open() {
  require(axes_ == 0 || at_.size() < axes_, "expected a number, and found a list");
  require(at_.size() < (kind_.counts ? 3U : 2U), "expected a number, and found a list");
  at_.push_back(0);
}

void Table::close() {
  const int64_t size = at_.back();
  at_.pop_back();
  require(size > 0, "the list is empty");
  if (const size_t axis = axes_ - at_.size(); axis <= 2) {
    int& known = axis == 1 ? grid_.width : grid_.layers;
    require(known == 0 || known == size, "it has {} {}s, and those before it have {}", size,
            axis == 1 ? kind_.column : "layer", known);
    known = static_cast<int>(size);
  }
  if (is_open()) ++at_.back();
}

void Table::add(int64_t value) {
  if (axes_ == 0 && at_.size() >= 2) axes_ = at_.size();
  require(axes_ > 0 && at_.size() == axes_, "expected a list, and found a number");
  const int64_t layer = at_[axes_ - 2];
  const int64_t column = at_.back();
  require(layer < kMostLayers && column < kMostSlots, "the limit is {} layers of {} {}s", kMostLayers,
          kMostSlots, kind_.column);
  require(grid_.width == 0 || column < grid_.width, "the layers before it have only {} {}s", grid_.width,
          kind_.column);
  require(grid_.layers == 0 || layer < grid_.layers, "the steps before it have only {} layers", grid_.layers);
  if (!is_read()) grid_.cells.push_back(0);
  int64_t& cell = grid_.cells[layer * grid_.width + column];
  if (kind_.counts) {
    require(value >= 0, "a count cannot be negative, and this is {}", value);
    require(value <= kMostCount - cell, "the count comes to more than the limit of {}", kMostCount);
  } else {
    require(std::in_range<int32_t>(value), "{} is not an expert", value);
  }
  cell += value;
  ++at_.back();
}

std::string Table::place() const {
  const std::string_view names[] = {"step", "layer", kind_.column};
  const size_t first = std::max(axes_, at_.size()) == 3 ? 0 : 1;
  std::string text(kind_.name);
  for (size_t i = 0; i < at_.size(); ++i) text += fmt::format(", {} {}", names[first + i], at_[i]);
  return text;
}

void Contents::enter(Field inside) {
  require(outer_.size() < kDeepest, "values are nested more than {} deep", kDeepest);
  outer_.push_back(std::exchange(field_, inside));
}

void Contents::open_object() {
  if (field_ != Field::kFile && field_ != Field::kRecord) other("an object");
  enter(Field::kIgnored);
}

void Contents::key(std::string_view name) {
  field_ = Field::kIgnored;
  const auto choose = [&](Table& table) {
    if (name != table.kind().name) return;
    require(&table == &slot_counts_ || !table.is_read(), "{} is given twice", name);
    field_ = Field::kTable;
    table_ = &table;
  };
  if (outer_.back() == Field::kRecord) choose(slot_counts_);
  if (outer_.back() != Field::kFile) return;
  for (Table* table : {&placement_, &last_placement_, &expert_counts_}) choose(*table);
  if (name == "version") field_ = Field::kVersion;
  if (name == "records") field_ = Field::kRecords;
}

void Contents::open_list() {
  if (field_ == Field::kRecords) return enter(Field::kRecord);
  if (field_ == Field::kTable) {
    table_->open();
  } else {
    other("a list");
  }
  enter(field_);
}

void Contents::close() {
  field_ = outer_.back();
  outer_.pop_back();
  if (field_ == Field::kTable) table_->close();
  if (field_ == Field::kRecord) ++records_;
}

void Contents::integer(int64_t value) {
  if (field_ == Field::kTable) return table_->add(value);
  if (field_ != Field::kVersion) return other("a number");
  require(value == kExpertFileVersion, "its version is {}, and this baleen reads version {}", value,
          kExpertFileVersion);
}

void Contents::real(double value) {
  if (value == std::trunc(value) && std::abs(value) < 0x1p63) return integer(static_cast<int64_t>(value));
  if (wanted()) other(fmt::format("{}", value));
}

void Contents::other(std::string_view what) {
  switch (field_) {
    case Field::kIgnored:
      return;
    case Field::kFile:
      fail("expected an object with physical_to_logical_map or logical_count, and found {}", what);
    case Field::kVersion:
      fail("its version should be a whole number, and is {}", what);
    case Field::kRecords:
      fail("records should be a list, and is {}", what);
    case Field::kRecord:
      fail("record {} should be an object, and is {}", records_, what);
    case Field::kTable:
      fail("expected {}, and found {}", table_->is_open() ? "a whole number" : "a list", what);
  }
}

std::string Contents::place() const {
  if (field_ != Field::kTable) return {};
  return table_ == &slot_counts_ ? fmt::format("record {}, {}", records_, table_->place()) : table_->place();
}

ExpertFile Contents::finish(const std::string& origin) const {
  ExpertFile file{origin};
  if (placement_.is_read()) file.placement = as_placement(placement_.grid());
  if (expert_counts_.is_read()) {
    file.counts = expert_counts_.grid();
  } else if (slot_counts_.is_read()) {
    file.counts = by_expert(slot_counts_.grid(), last_placement_.grid());
  }
  require(file.placement || file.counts,
          "it has no physical_to_logical_map, no logical_count, and no records with global_physical_count");
  return file;
}

}  // namespace baleen
