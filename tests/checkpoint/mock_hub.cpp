#include "checkpoint/mock_hub.h"

#include <fmt/ranges.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "core/error.h"

namespace baleen {
namespace {

constexpr size_t kPageEntries = 4;

std::string header_value(const std::string& head, const std::string& opening) {
  const size_t at = head.find(opening);
  if (at == std::string::npos) return {};
  return head.substr(at + opening.size(), head.find("\r\n", at) - at - opening.size());
}

bool take_prefix(std::string& text, const std::string& prefix) {
  if (!text.starts_with(prefix)) return false;
  text.erase(0, prefix.size());
  return true;
}

}  // namespace

MockHub::MockHub() : listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  require(::bind(listener_, generic, length) == 0 && ::listen(listener_, 16) == 0 &&
              ::getsockname(listener_, generic, &length) == 0,
          "cannot listen on loopback");
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    for (int connection; (connection = ::accept(listener_, nullptr, nullptr)) >= 0; ::close(connection))
      serve(connection);
  });
}

MockHub::~MockHub() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::string MockHub::publish(const Files& files, const std::string& revision) {
  const std::scoped_lock lock(mutex_);
  const std::string commit(40, static_cast<char>('a' + commits_.size()));
  commits_[commit] = files;
  return revisions_[commit] = revisions_[revision] = commit;
}

void MockHub::tamper(Tamper tamper) {
  const std::scoped_lock lock(mutex_);
  tamper_ = std::move(tamper);
}

std::vector<MockRequest> MockHub::take_requests(const std::string& part) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(requests_,
                [&](const MockRequest& each) { return each.target.find(part) == std::string::npos; });
  return std::exchange(requests_, {});
}

std::string MockHub::digest(const std::string& name, const std::string& contents) {
  const bool large = name.ends_with(".safetensors");
  const std::string hashed = large ? contents : fmt::format("blob {}{}{}", contents.size(), '\0', contents);
  unsigned char bytes[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_Digest(hashed.data(), hashed.size(), bytes, &length, large ? EVP_sha256() : EVP_sha1(), nullptr);
  return fmt::format("{:02x}", fmt::join(bytes, bytes + length, ""));
}

void MockHub::serve(int connection) {
  std::string head;
  char c = 0;
  while (!head.ends_with("\r\n\r\n")) {
    if (::read(connection, &c, 1) != 1) return;
    head += c;
  }
  const MockRequest request{.target = head.substr(4, head.find(' ', 4) - 4),
                            .authorization = header_value(head, "Authorization: "),
                            .first_byte = std::stoul("0" + header_value(head, "Range: bytes="))};
  MockReply reply;
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    reply = answer(request);
    if (tamper_) tamper_(request, reply);
  }
  const std::string text =
      fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", reply.status,
                  reply.body.size(), reply.headers, reply.body.substr(0, reply.sent_bytes));
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  if (reply.hang) ::recv(connection, &c, 1, 0);
}

MockReply MockHub::answer(const MockRequest& request) const {
  std::string rest = request.target;
  if (take_prefix(rest, fmt::format("/api/models/{}/revision/", kModel)) && revisions_.contains(rest)) {
    return {.body = fmt::format(R"({{"sha": "{}"}})", revisions_.at(rest))};
  }
  if (take_prefix(rest, fmt::format("/api/models/{}/tree/", kModel))) {
    return list(rest.substr(0, 40), rest.size() > 40 ? std::stoul(rest.substr(rest.find('=') + 1)) : 0);
  }
  if (take_prefix(rest, fmt::format("/{}/resolve/", kModel))) {
    const Files& files = commits_.at(rest.substr(0, 40));
    if (!files.contains(rest.substr(41))) return {404};
    const std::string& contents = files.at(rest.substr(41));
    if (request.first_byte == 0) return {.body = contents};
    return {206, contents.substr(request.first_byte),
            fmt::format("Content-Range: bytes {}-{}/{}\r\n", request.first_byte, contents.size() - 1,
                        contents.size())};
  }
  return {404, "not found"};
}

MockReply MockHub::list(const std::string& commit, size_t page) const {
  MockReply reply{.body = R"([{"type": "directory", "path": "figures"})"};
  size_t index = 0;
  for (const auto& [name, contents] : commits_.at(commit)) {
    if (index++ / kPageEntries != page) continue;
    const std::string facts =
        fmt::format(R"("oid": "{}", "size": {})", digest(name, contents), contents.size());
    reply.body += fmt::format(
        R"(, {{"type": "file", "path": "{}", {}}})", name,
        name.ends_with(".safetensors") ? R"("oid": "of the pointer", "lfs": {)" + facts + "}" : facts);
  }
  reply.body += "]";
  if (index > (page + 1) * kPageEntries) {
    reply.headers = fmt::format("Link: <{}/elsewhere?cursor={}>; rel=\"next\"\r\n", url(), page + 1);
  }
  return reply;
}

}  // namespace baleen
