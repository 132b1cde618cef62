// Text survives a round trip, quoted text yields no marker, and any bytes stream as they decode.

#include <cstdlib>

#include "text/detokenizer.h"
#include "text/stop_matcher.h"
#include "text/tiny_tokenizer.h"
#include "text/utf8.h"

namespace baleen {
namespace {

void check(bool condition) {
  if (!condition) std::abort();
}

Tokenizer normalizing_tokenizer() {
  std::string json = TinyTokenizer::tokenizer_json();
  json.replace(json.find("null"), 4, R"({"type": "NFC"})");
  return {json, "tiny"};
}

void fuzz(std::string_view bytes) {
  static const Tokenizer tokenizer(TinyTokenizer::tokenizer_json(), "tiny");
  static const Tokenizer normalizing = normalizing_tokenizer();
  const std::string text = repair_utf8(bytes);
  check(tokenizer.decode(tokenizer.encode(text, false), false) == text);
  for (const TokenId token : normalizing.encode(MarkedText::quoted(text))) {
    check(token < TinyTokenizer::kBos || token > TinyTokenizer::kAssistant);
  }

  const std::vector<std::string> stops{repair_utf8(bytes.substr(bytes.size() / 2, 5))};
  Detokenizer detokenizer(tokenizer, false);
  StopMatcher matcher(stops, false);
  std::string streamed;
  for (const char byte : bytes) {
    const std::string piece = matcher.push(detokenizer.push(static_cast<uint8_t>(byte)));
    check(is_utf8(piece));
    streamed += piece;
  }
  streamed += matcher.push(detokenizer.finish());
  check(streamed + matcher.finish() == text.substr(0, text.find(stops[0])));
}

}  // namespace
}  // namespace baleen

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baleen::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
