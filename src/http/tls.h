#pragma once

#include <memory>
#include <string>

struct ssl_ctx_st;

namespace baleen::http {

// PEM files. With neither, a server speaks plain HTTP.
struct Certificate {
  std::string chain_file;
  std::string key_file;  // by default the same
};

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// For TLS 1.2 and later. Both throw Error, naming the file.
TlsContext serving_context(const Certificate& certificate);  // or null
TlsContext calling_context(const std::string& authorities_file);

}  // namespace baleen::http
