#include "comm/nodes.h"

#include <netinet/in.h>

#include <cstdlib>
#include <cstring>

#include "core/arithmetic.h"

namespace baleen {

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int yes = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  const Address any = resolve("127.0.0.1", 0).front();
  require(bind(socket_.get(), any.get(), any.size) == 0, "there is no free port");
  const std::string text = own_address(socket_).text();
  number_ = std::stoi(text.substr(text.find(':') + 1));
}

Rendezvous ReservedPort::rendezvous(int nodes, int node) const {
  return {.nodes = nodes,
          .node = node,
          .address = "127.0.0.1",
          .port = number_,
          .meeting_timeout = kPatience,
          .silence_timeout = kPatience};
}

Joining join(const Rendezvous& rendezvous) {
  return std::async(std::launch::async, connect_over_ucx, rendezvous);
}

Networks connect_all(const ReservedPort& port, int nodes) {
  std::vector<Joining> joining;
  for (int node = 0; node < nodes; ++node) joining.push_back(join(port.rendezvous(nodes, node)));
  Networks networks;
  for (Joining& one : joining) networks.push_back(one.get());
  return networks;
}

std::string error_of(Joining joining) {
  try {
    joining.get();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Variable::Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
Variable::~Variable() { unsetenv(name_); }

void Lines::add(std::string line) {
  const std::lock_guard lock(mutex_);
  lines_.push_back(std::move(line));
  changed_.notify_all();
}

std::string Lines::next() {
  std::unique_lock lock(mutex_);
  require(changed_.wait_for(lock, kPatience, [&] { return !lines_.empty(); }), "nothing was heard");
  std::string line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

void Lines::await(std::string_view part) {
  while (next().find(part) == std::string::npos) {
  }
}

bool Lines::empty() {
  const std::lock_guard lock(mutex_);
  return lines_.empty();
}

std::string noise(size_t bytes, uint64_t seed) {
  std::string text(round_up(bytes, sizeof(seed)), 0);
  for (char *word = text.data(), *end = word + text.size(); word < end; word += sizeof(seed)) {
    seed = mix64(seed);
    std::memcpy(word, &seed, sizeof(seed));
  }
  text.resize(bytes);
  return text;
}

void record(Network& network, Topic topic, Lines& lines) {
  network.listen(topic, [&](int from, Network::Bytes head, Network::Bytes body) {
    lines.add(std::to_string(from).append(":").append(as_text(head)).append(":").append(as_text(body)));
  });
}

void record_losses(Network& network, Lines& lines) {
  network.on_loss(
      [&](int node, const std::string& why) { lines.add(fmt::format("lost {}: {}", node, why)); });
}

}  // namespace baleen
