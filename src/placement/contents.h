#pragma once

// What the keys of an expert file mean, whatever its format. A reader reports the values in the order that it
// meets them, and only sums are kept, so a long recording takes no more memory than one step of it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "placement/files.h"

namespace baleen {

// Builds [layers][width] from nested lists of whole numbers.
class Table {
 public:
  struct Kind {
    std::string_view name;
    std::string_view column;  // what the last axis numbers
    bool counts;              // they are never negative, and a leading axis of steps is summed
  };

  explicit Table(Kind kind) : kind_(kind) {}

  // These throw Error, and leave it to the caller to say where.
  void open();
  void close();
  void add(int64_t value);

  bool is_open() const { return !at_.empty(); }
  bool is_read() const { return grid_.layers > 0; }
  const Kind& kind() const { return kind_; }
  const Counts& grid() const { return grid_; }
  // Of the value that comes next: "logical_count, layer 3, expert 7".
  std::string place() const;

 private:
  Kind kind_;
  size_t axes_ = 0;          // known from the first number on
  std::vector<int64_t> at_;  // an index for each open list
  Counts grid_;              // each size is 0 until a list has shown it
};

// Throws Error as Table does.
class Contents {
 public:
  static constexpr size_t kDeepest = 32;

  void open_object();
  void key(std::string_view name);
  void open_list();
  void close();
  void integer(int64_t value);
  void real(double value);
  void other(std::string_view what);  // such as "a string"

  // Whether the next value matters. A reader may leave out one that does not.
  bool wanted() const { return field_ != Field::kIgnored; }
  // Where the next value stands, or nothing if that is outside any table.
  std::string place() const;
  ExpertFile finish(const std::string& origin) const;

 private:
  enum class Field : uint8_t { kIgnored, kFile, kVersion, kRecords, kRecord, kTable };

  void enter(Field inside);

  Field field_ = Field::kFile;  // of the next value
  Table* table_ = nullptr;      // with kTable
  std::vector<Field> outer_;    // of each open object or list
  int64_t records_ = 0;
  Table placement_{{"physical_to_logical_map", "slot", false}};
  Table last_placement_{{"last_physical_to_logical_map", "slot", false}};
  Table expert_counts_{{"logical_count", "expert", true}};
  Table slot_counts_{{"global_physical_count", "slot", true}};
};

// In UTF-8, or in UTF-16 after a byte-order mark.
void read_json(std::string_view bytes, Contents& contents);
// What torch.save writes.
void read_torch(std::string_view bytes, Contents& contents);

}  // namespace baleen
