#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "placement/contents.h"

namespace baleen {
namespace {

using Json = nlohmann::json;

// What nlohmann's parser calls for each value, in place of building a document.
class Events {
 public:
  explicit Events(Contents& contents) : contents_(contents) {}

  bool null() { return pass(&Contents::other, "null"); }
  bool boolean(bool value) { return pass(&Contents::other, value ? "true" : "false"); }
  bool string(const std::string&) { return pass(&Contents::other, "a string"); }
  bool binary(const Json::binary_t&) { return pass(&Contents::other, "bytes"); }
  bool number_integer(int64_t value) { return pass(&Contents::integer, value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? number_integer(static_cast<int64_t>(value))
                                         : pass(&Contents::real, static_cast<double>(value));
  }
  bool number_float(double value, const std::string&) { return pass(&Contents::real, value); }
  bool start_object(size_t) { return pass(&Contents::open_object); }
  bool key(const std::string& name) { return pass(&Contents::key, name); }
  bool end_object() { return pass(&Contents::close); }
  bool start_array(size_t) { return pass(&Contents::open_list); }
  bool end_array() { return pass(&Contents::close); }

  // The library's message goes on to quote the input, at any length.
  static bool parse_error(size_t, const std::string&, const Json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    fail("not valid JSON: {:.200}", message.substr(0, message.find("; last read")));
  }

 private:
  template <class Event, class... Args>
  bool pass(Event event, const Args&... args) {
    (contents_.*event)(args...);
    return true;
  }

  Contents& contents_;
};

}  // namespace

void read_json(std::string_view bytes, Contents& contents) {
  Events events(contents);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) {
    Json::sax_parse(bytes, &events);
    return;
  }
  std::u16string text;
  text.reserve(bytes.size() / 2);
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const uint8_t first = bytes[i];
    const uint8_t second = bytes[i + 1];
    text.push_back(big_endian ? first << 8 | second : second << 8 | first);
  }
  Json::sax_parse(text, &events);
}

}  // namespace baleen
