#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <exception>

#include "checkpoint/hub.h"
#include "cli/chat/responder.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

// Of one event, or of an answer that is not streamed.
constexpr size_t kMaxPendingBytes = 4 * kMiB;

// With a scheme, and ending in /v1.
std::string api_root(std::string url) {
  if (url.find("://") == std::string::npos) url = "http://" + url;
  for (const std::string_view tail : {"/", "/chat/completions", "/v1"}) {
    if (url.ends_with(tail)) url.resize(url.size() - tail.size());
  }
  return url + "/v1";
}

// The string at a JSON pointer, or an empty one.
std::string text_at(const Json& json, const char* path) {
  const Json::json_pointer pointer(path);
  return json.contains(pointer) && json.at(pointer).is_string() ? json.at(pointer).get<std::string>() : "";
}

// One HTTP request.
class Transfer {
 public:
  // Gets what has arrived of a successful answer's body, and erases what it has used.
  using Reader = std::function<void(std::string& pending)>;

  Transfer(std::string url, const std::string& api_key) : url_(std::move(url)) {
    require(curl_ != nullptr, "cannot start libcurl");
    require(api_key.find_first_of("\r\n") == std::string::npos, "the API key has a line break in it");
    add_header("Content-Type: application/json");
    if (!api_key.empty()) add_header("Authorization: Bearer " + api_key);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    for (const std::string_view host : {"://localhost:", "://127.0.0.1:", "://[::1]:"}) {
      if (url_.find(host) != std::string::npos) set(CURLOPT_PROXY, "");
    }
    const HubSettings host = HubSettings::from_environment();  // which knows where the certificates are
    if (!host.ca_file.empty()) set(CURLOPT_CAINFO, host.ca_file.c_str());
    if (!host.ca_folder.empty()) set(CURLOPT_CAPATH, host.ca_folder.c_str());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_data);
    set(CURLOPT_WRITEDATA, this);
  }

  std::string get() {
    set(CURLOPT_TIMEOUT, 30L);
    perform();
    return std::move(pending_);
  }

  // False if it was interrupted.
  bool post(const std::string& body, Reader reader, std::function<bool()> interrupted) {
    reader_ = std::move(reader);
    interrupted_ = std::move(interrupted);
    set(CURLOPT_POSTFIELDS, body.c_str());
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_progress);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    return perform();
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    require(code == CURLE_OK, "libcurl: {}", curl_easy_strerror(code));
  }

  void add_header(const std::string& header) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (code == CURLE_ABORTED_BY_CALLBACK) return false;
    require(code == CURLE_OK, "{}: {}", url_, curl_easy_strerror(code));
    if (status() == 200) return true;
    const std::string message = text_at(Json::parse(pending_, nullptr, false), "/error/message");
    fail("{} answered {}: {:.500}{}", url_, status(), message.empty() ? pending_ : message,
         status() == 401 ? " (give the key with --api-key)" : "");
  }

  static size_t on_data(char* data, size_t /*one*/, size_t size, void* user) {
    auto& self = *static_cast<Transfer*>(user);
    try {
      self.pending_.append(data, size);
      require(self.pending_.size() <= kMaxPendingBytes, "{} sent over {} at once", self.url_,
              format_bytes(kMaxPendingBytes));
      if (self.reader_ && self.status() == 200) self.reader_(self.pending_);
      return size;
    } catch (...) {  // nothing may unwind through libcurl
      self.failure_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  static int on_progress(void* user, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(user)->interrupted_() ? 1 : 0;
  }

  std::string url_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  Reader reader_;
  std::function<bool()> interrupted_;
  std::string pending_;
  std::exception_ptr failure_;
};

class RemoteResponder final : public Responder {
 public:
  RemoteResponder(const ChatOptions& options, std::string model, std::string api_key)
      : options_(options),
        root_(api_root(options.url)),
        model_(std::move(model)),
        api_key_(std::move(api_key)) {
    const std::string models = Transfer(root_ + "/models", api_key_).get();
    if (model_.empty()) model_ = text_at(Json::parse(models, nullptr, false), "/data/0/id");
    require(!model_.empty(), "{}/models lists no model", root_);
  }

  std::string name() const override { return fmt::format("{} at {}", model_, root_); }

  End answer(const Json& messages, const Listener& listener) override {
    Json body = {{"model", model_}, {"messages", messages}, {"stream", true}};
    if (options_.max_tokens) body["max_tokens"] = *options_.max_tokens;
    if (options_.temperature) body["temperature"] = *options_.temperature;

    std::string finish_reason;
    bool reasoning = false;
    const auto read_events = [&](std::string& pending) {
      size_t begin = 0;
      for (size_t end = 0; (end = pending.find('\n', begin)) != std::string::npos; begin = end + 1) {
        const std::string_view line = std::string_view(pending).substr(begin, end - begin);
        if (!line.starts_with("data:")) continue;
        const Json event = Json::parse(line.substr(5), nullptr, false);
        require(!event.contains("error"), "the server failed: {:.500}", text_at(event, "/error/message"));
        // Shown as a model that is loaded here would write it.
        const std::string thought = text_at(event, "/choices/0/delta/reasoning_content");
        const std::string content = text_at(event, "/choices/0/delta/content");
        reasoning |= !thought.empty();
        const bool ends = !content.empty() && std::exchange(reasoning, false);
        listener.text(fmt::format("{}{}{}", thought, ends ? "</think>" : "", content));
        if (finish_reason.empty()) finish_reason = text_at(event, "/choices/0/finish_reason");
      }
      pending.erase(0, begin);
    };
    if (!Transfer(root_ + "/chat/completions", api_key_)
             .post(body.dump(), read_events, listener.interrupted)) {
      return End::kInterrupted;
    }
    require(!finish_reason.empty() && finish_reason != "abort", "the server broke off its answer");
    return finish_reason == "length" ? End::kTooLong : End::kComplete;
  }

 private:
  ChatOptions options_;
  std::string root_;
  std::string model_;
  std::string api_key_;
};

}  // namespace

std::unique_ptr<Responder> make_remote_responder(const ChatOptions& options, const std::string& model,
                                                 const std::string& api_key) {
  return std::make_unique<RemoteResponder>(options, model, api_key);
}

}  // namespace baleen
