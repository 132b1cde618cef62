#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>

#include "core/error.h"

namespace baleen::http {
namespace {

TlsContext make_context(const SSL_METHOD* method) {
  TlsContext context(SSL_CTX_new(method), SSL_CTX_free);
  require(context != nullptr, "cannot start OpenSSL");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP's own framing shows whether a message is whole.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  return context;
}

void check(int result, std::string_view what, const std::string& file) {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (result == 1) return;
  const char* reason = ERR_reason_error_string(code);
  fail("cannot use {} as {}: {}", file, what,
       ERR_SYSTEM_ERROR(code) ? std::generic_category().message(ERR_GET_REASON(code))
       : reason != nullptr    ? reason
                              : "it is not PEM");
}

}  // namespace

TlsContext serving_context(const Certificate& certificate) {
  const auto& [chain, key_file] = certificate;
  if (chain.empty() && key_file.empty()) return nullptr;
  require(!chain.empty(), "--ssl-keyfile needs --ssl-certfile");
  TlsContext context = make_context(TLS_server_method());
  // OpenSSL would otherwise wait at the terminal for a pass phrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const std::string& key = key_file.empty() ? chain : key_file;
  check(SSL_CTX_use_certificate_chain_file(context.get(), chain.c_str()), "a PEM certificate", chain);
  check(SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM), "its unencrypted PEM key",
        key);
  check(SSL_CTX_check_private_key(context.get()), "that certificate's key", key);
  return context;
}

TlsContext calling_context(const std::string& authorities_file) {
  TlsContext context = make_context(TLS_client_method());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (!authorities_file.empty())
    check(SSL_CTX_load_verify_file(context.get(), authorities_file.c_str()), "PEM certificates to trust",
          authorities_file);
  return context;
}

}  // namespace baleen::http
