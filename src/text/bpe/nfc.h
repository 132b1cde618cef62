#pragma once

#include "text/marked_text.h"

namespace baleen::bpe {

// Unicode's composed normal form. Whatever is made from quoted text is quoted.
MarkedText to_nfc(const MarkedText& text);

}  // namespace baleen::bpe
