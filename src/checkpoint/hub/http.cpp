#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <exception>
#include <memory>

#include "core/error.h"

namespace baleen::hub {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kMaxRedirects = 10;

// A mirror's address may carry a password.
std::string public_endpoint(const HubSettings& settings) {
  std::string endpoint = settings.endpoint;
  const size_t scheme = endpoint.find("://");
  const size_t host = scheme == std::string::npos ? 0 : scheme + 3;
  const size_t at = endpoint.rfind('@');
  return at != std::string::npos && at >= host ? endpoint.erase(host, at + 1 - host) : endpoint;
}

class Transfer {
 public:
  Transfer(const HubSettings& settings, const HttpRequest& request, const BodySink& sink)
      : request_(request), sink_(sink) {
    require(handle_ != nullptr, "libcurl could not start");
    const bool secure = settings.endpoint.starts_with("https://");
    require(secure || settings.endpoint.starts_with("http://"),
            "HF_ENDPOINT is {:?}; it must start with https:// or http://", public_endpoint(settings));
    require(std::ranges::all_of(settings.token, [](char c) { return c > ' ' && c <= '~'; }),
            "the hub token (HF_TOKEN or the token file) holds a space or a control character");

    set(CURLOPT_URL, (settings.endpoint + request.path).c_str());
    set(CURLOPT_USERAGENT, "baleen");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    set(CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    if (!settings.token.empty()) {
      // libcurl withholds this from a redirect to another scheme, host or port.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
    if (!settings.ca_file.empty()) set(CURLOPT_CAINFO, settings.ca_file.c_str());
    if (!settings.ca_folder.empty()) set(CURLOPT_CAPATH, settings.ca_folder.c_str());
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.stall_timeout.count()));
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_ERRORBUFFER, error_text_);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
  }

  HttpReply run() {
    const CURLcode code = curl_easy_perform(handle_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    HttpReply reply{.status = status(), .next_page = next_page()};
    if (code != CURLE_OK && !refused_)
      reply.failure = error_text_[0] != 0 ? error_text_ : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
      reply.failure += " (SSL_CERT_FILE names the CA bundle to trust)";
    return reply;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(handle_.get(), option, value);
    require(code == CURLE_OK, "libcurl refused option {}: {}", static_cast<int>(option),
            curl_easy_strerror(code));
  }

  int status() const {
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  // Only the query is taken, so that the next request stays on the endpoint whatever host the link names.
  std::string next_page() const {
    curl_header* link = nullptr;
    if (curl_easy_header(handle_.get(), "Link", 0, CURLH_HEADER, -1, &link) != CURLHE_OK) return {};
    std::string_view text = link->value;
    const size_t end = text.find(">; rel=\"next\"");
    if (end == std::string_view::npos) return {};
    text = text.substr(0, end);
    const size_t query = text.rfind('?');
    return query == std::string_view::npos ? std::string() : std::string(text.substr(query));
  }

  static size_t on_body(char* data, size_t, size_t bytes, void* self) noexcept {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const int status = transfer.status();
    transfer.refused_ = status != 200 && status != 206;
    if (transfer.refused_) return CURL_WRITEFUNC_ERROR;
    try {
      transfer.sink_({data, bytes}, status == 206);
      return bytes;
    } catch (...) {
      transfer.thrown_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
    return static_cast<Transfer*>(self)->request_.stop.stop_requested() ? 1 : 0;
  }

  const HttpRequest& request_;
  const BodySink& sink_;
  char error_text_[CURL_ERROR_SIZE] = {};
  bool refused_ = false;  // an error's body, which was not worth reading
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), &curl_easy_cleanup};
};

}  // namespace

HttpReply http_get(const HubSettings& settings, const HttpRequest& request, const BodySink& sink) {
  return Transfer(settings, request, sink).run();
}

std::string explain(const HubSettings& settings, const HttpReply& reply) {
  const std::string endpoint = public_endpoint(settings);
  if (!reply.failure.empty()) return fmt::format("the request to {} failed: {}", endpoint, reply.failure);
  std::string_view advice;
  if (reply.status == 401 || reply.status == 403) {
    advice = settings.token.empty()
                 ? "; check the name, and set HF_TOKEN if the model is private or gated"
                 : "; check the name, that the token is valid, and that its account has access to the model";
  } else if (reply.status == 404) {
    advice = "; check the name and the revision";
  }
  return fmt::format("{} answered {}{}", endpoint, reply.status, advice);
}

std::string escape_url_part(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text) {
    const bool plain = std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
    escaped += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return escaped;
}

}  // namespace baleen::hub
