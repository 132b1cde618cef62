// Any tokenizer.json is either refused with an Error, or gives a tokenizer whose ids all have text.

#include <cstdlib>

#include "core/error.h"
#include "text/tokenizer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  const std::string_view json(reinterpret_cast<const char*>(data), size);
  TokenizerConfig config;
  try {
    config = parse_tokenizer_config(json, "fuzz");  // the two files share no key, so one input can be both
  } catch (const Error&) {
    return 0;
  }
  try {
    const Tokenizer tokenizer(json, "fuzz", config);
    for (const TokenId token : tokenizer.encode("<s> ab aab\n12 e\u0301鲸 <s>ba ", true)) {
      if (!tokenizer.has_text(token)) std::abort();
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
