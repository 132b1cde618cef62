#include "dashboard/dashboard.h"

#include "embedded/chat.js.h"
#include "embedded/index.html.h"
#include "embedded/page.js.h"
#include "embedded/style.css.h"
#include "embedded/watch.js.h"

namespace baleen {
namespace {

struct File {
  std::string_view path;
  std::string_view type;
  std::string_view text;
};

constexpr File kFiles[] = {
    {"/", "text/html", kPage},
    {"/dashboard/style.css", "text/css", kStyle},
    {"/dashboard/chat.js", "text/javascript", kChatScript},
    {"/dashboard/page.js", "text/javascript", kPageScript},
    {"/dashboard/watch.js", "text/javascript", kWatchScript},
};

// The browser then asks no other host for anything, and refuses to read a string as markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

}  // namespace

std::optional<http::Response> dashboard_file(const http::Request& head) {
  for (const File& file : kFiles) {
    if (head.method != "GET" || head.path != file.path) continue;
    return http::Response{.content_type = std::string(file.type) + "; charset=utf-8",
                          .body = std::string(file.text),
                          .headers = {{"content-security-policy", kPolicy},
                                      {"x-content-type-options", "nosniff"},
                                      {"cache-control", "no-cache"}}};
  }
  return std::nullopt;
}

}  // namespace baleen
