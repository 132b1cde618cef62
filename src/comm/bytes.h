#pragma once

// Values in messages, as they lie in memory: nodes that have met are the same build. A string or a vector is
// its length and then its elements, and an optional is a flag and then its value.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/error.h"

namespace baleen {

// Neither a pointer nor a view, whose bytes would mean nothing to another process.
template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T> &&
                !requires { typename T::element_type; } && !requires { typename T::traits_type; };

template <Plain T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

class ByteWriter {
 public:
  template <class... Values>
  ByteWriter& write(const Values&... values) {
    (put(values), ...);
    return *this;
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  void append(std::span<const std::byte> more) {
    if (more.empty()) return;
    const size_t size = bytes_.size();
    bytes_.resize(size + more.size());
    std::memcpy(bytes_.data() + size, more.data(), more.size());
  }

  template <Plain T>
  void put(const T& value) {
    append(bytes_of(value));
  }
  void put(std::string_view text) {
    put(uint64_t{text.size()});
    append(std::as_bytes(std::span(text)));
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(uint64_t{values.size()});
    if constexpr (Plain<T>) {
      append(std::as_bytes(std::span(values)));
    } else {
      for (const T& value : values) put(value);
    }
  }
  template <class T>
    requires(!Plain<std::optional<T>>)
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class A, class B>
  void put(const std::pair<A, B>& pair) {
    write(pair.first, pair.second);
  }

  std::vector<std::byte> bytes_;
};

// Throws Error at a message that ends too soon. What it allocates is in proportion to the message, whatever
// lengths that claims. It does not know which values of an enumeration or a struct make sense.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }
  template <class... Values>
  ByteReader& read_into(Values&... values) {
    (get(values), ...);
    return *this;
  }

  bool at_end() const { return rest_.empty(); }
  void expect_end() const { require(at_end(), "a message has {} bytes too many", rest_.size()); }

 private:
  void copy_to(void* out, size_t bytes) {
    require(bytes <= rest_.size(), "a message is {} bytes too short", bytes - rest_.size());
    if (bytes > 0) std::memcpy(out, rest_.data(), bytes);
    rest_ = rest_.subspan(bytes);
  }
  size_t read_length(size_t least_bytes_each) {
    const auto length = read<uint64_t>();
    require(length <= rest_.size() / least_bytes_each, "a message claims {} elements in {} bytes", length,
            rest_.size());
    return length;
  }

  template <Plain T>
  void get(T& value) {
    copy_to(&value, sizeof(T));
  }
  void get(bool& value) { value = read<uint8_t>() != 0; }
  void get(std::string& text) {
    text.resize(read_length(1));
    copy_to(text.data(), text.size());
  }
  template <class T>
  void get(std::vector<T>& values) {
    if constexpr (Plain<T>) {
      values.resize(read_length(sizeof(T)));
      copy_to(values.data(), values.size() * sizeof(T));
    } else {
      values.clear();
      for (size_t left = read_length(1); left > 0; --left) values.push_back(read<T>());
    }
  }
  template <class T>
    requires(!Plain<std::optional<T>>)
  void get(std::optional<T>& value) {
    value = read<bool>() ? std::optional(read<T>()) : std::nullopt;
  }
  template <class A, class B>
  void get(std::pair<A, B>& pair) {
    read_into(pair.first, pair.second);
  }

  std::span<const std::byte> rest_;
};

}  // namespace baleen
