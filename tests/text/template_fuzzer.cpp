// Any template is either refused with an Error, or renders valid UTF-8 within its limits.

#include <cstdlib>

#include "text/chat_values.h"
#include "text/jinja/render.h"
#include "text/utf8.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  static const jinja::Dict variables = parse_argument_values(
      R"({"s": " A é鲸\n", "n": 7, "f": 2.5, "nothing": null, "xs": [3, 1, 2], "d": {"b": 1, "a": [true, "\""]},
          "ms": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "n": {"k": 2}}]})");
  constexpr jinja::Limits kLimits{.steps = 20'000, .work_bytes = kMiB, .text_bytes = kMiB / 4};
  try {
    const MarkedText text =
        jinja::render(jinja::parse({reinterpret_cast<const char*>(data), size}), variables, kLimits);
    if (!is_utf8(text.str()) || text.size() > kLimits.text_bytes) std::abort();
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
