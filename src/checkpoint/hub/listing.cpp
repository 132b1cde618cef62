#include "checkpoint/hub/listing.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "checkpoint/fields.h"
#include "checkpoint/hub/http.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::hub {
namespace {

constexpr size_t kMaxAnswerBytes = 32 * kMiB;
constexpr int kMaxPages = 32;
constexpr int kAttempts = 3;
constexpr std::string_view kOrigin = "the hub's answer";

struct Page {
  nlohmann::json body;
  std::string next;
};

// A hub that is busy is asked again. One that is out of reach is not, so that a start from the cache is
// quick.
Page fetch_page(const HubSettings& settings, const std::string& path) {
  for (int attempt = 1;; ++attempt) {
    std::string body;
    const HttpReply reply = http_get(settings, {.path = path, .stall_timeout = settings.listing_timeout},
                                     [&](std::string_view piece, bool) {
                                       if (body.append(piece).size() > kMaxAnswerBytes)
                                         fail("{} is over {}", kOrigin, format_bytes(kMaxAnswerBytes));
                                     });
    if (reply.ok()) return {parse_json(body, kOrigin), reply.next_page};
    if (reply.status == 0 || !reply.worth_retrying() || attempt == kAttempts)
      throw Error(explain(settings, reply));
    std::this_thread::sleep_for(settings.retry_pause * attempt);
  }
}

void add_files(const nlohmann::json& entries, Listing& listing) {
  require(entries.is_array(), "{} is not a list of files", kOrigin);
  for (const nlohmann::json& entry : entries) {
    const Fields fields(entry, std::string(kOrigin));
    if (fields.text("type") != "file") continue;
    const Fields contents = fields.object("lfs").value_or(fields);
    const std::string name = fields.text("path");
    listing.files[name] = {.name = name,
                           .bytes = static_cast<uint64_t>(contents.count("size", 0, int64_t{1} << 44)),
                           .digest = contents.text("oid")};
  }
}

}  // namespace

Listing fetch_listing(const HubSettings& settings, const std::string& model, const std::string& revision) {
  const Page info =
      fetch_page(settings, fmt::format("/api/models/{}/revision/{}", model, escape_url_part(revision)));
  const Fields fields(info.body, std::string(kOrigin));
  Listing listing{.commit = fields.text("sha")};
  if (!is_hex(listing.commit, kSha1Digits)) fields.refuse("sha", "it must be a commit's 40 digits");

  std::string query;
  for (int count = 0; count < kMaxPages; ++count) {
    const Page page =
        fetch_page(settings, fmt::format("/api/models/{}/tree/{}{}", model, listing.commit, query));
    add_files(page.body, listing);
    if (page.next.empty()) return listing;
    query = page.next;
  }
  fail("the hub's list of files has more than {} pages", kMaxPages);
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace baleen::hub
