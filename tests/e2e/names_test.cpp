// DNS names and ranges, with a resolver of the test's own.

#include <fmt/ranges.h>

#include <set>
#include <thread>

#include "e2e/fleet.h"
#include "router/router.h"

namespace baleen {
namespace {

class Resolver {
 public:
  // Nothing is a resolver that does not answer.
  void set(const std::optional<Words>& addresses) {
    const std::scoped_lock lock(mutex_);
    addresses_ = addresses;
  }
  NameLookup lookup() {
    return [this](const std::string&) -> std::optional<std::vector<IpAddress>> {
      const std::scoped_lock lock(mutex_);
      ++lookups;
      if (!addresses_) return std::nullopt;
      std::vector<IpAddress> found;
      for (const std::string& text : *addresses_)
        found.push_back(IpAddress::parse(text).value_or(IpAddress()));
      return found;
    };
  }
  void await_lookups() const {
    const int first = lookups;
    eventually([&] { return lookups >= first + 2; });
  }

  std::atomic<int> lookups = 0;

 private:
  std::mutex mutex_;
  std::optional<Words> addresses_;
};

TEST(Names, TheAllowListFollowsThem) {
  Resolver resolver;
  const AllowedPeers peers({"prefill.test", "192.0.2.0/30"}, resolver.lookup());
  const auto allows = [&](const char* address) {
    return peers.allows(IpAddress::parse(address).value_or(IpAddress()));
  };
  resolver.set(Words{"192.0.2.8"});
  EXPECT_TRUE(allows("192.0.2.8") && allows("192.0.2.3"));
  EXPECT_FALSE(allows("192.0.2.9"));
  resolver.set(Words{"192.0.2.9"});
  EXPECT_TRUE(eventually([&] { return allows("192.0.2.9"); }));
  EXPECT_FALSE(allows("192.0.2.8"));
  resolver.set(std::nullopt);
  const int before = resolver.lookups;
  EXPECT_TRUE(eventually([&] { return !allows("192.0.2.8") && resolver.lookups > before; }));
  EXPECT_TRUE(allows("192.0.2.9"));
  for (const char* slip : {"10.0.0", "0x7f000001", "a/8", "a b"})
    EXPECT_THROW(AllowedPeers({std::string(slip)}), Error) << slip;
}

TEST(Names, ARouterHasAServerAtEachAddress) {
  const ReservedPort port;
  std::deque<ServerProcess> servers;
  for (const char* host : {"--host=127.0.0.1", "--host=127.0.0.2"})
    servers.emplace_back(Launch{{host, fmt::format("--port={}", port.number())}}, ServerProcess::NoWait{})
        .await_line("startup complete");
  const auto url = [&](const char* host) { return fmt::format("http://{}:{}", host, port.number()); };
  Resolver resolver;
  resolver.set(Words{"127.0.0.1", "127.0.0.2"});
  router::Router router({.port = 0, .handle_signals = false},
                        {.members = {{.url = http::parse_url(url("workers.test"))}},
                         .lookup_interval = {},
                         .lookup = resolver.lookup()},
                        Log({.level = LogLevel::kOff}));
  const std::jthread running([&](const std::stop_token& stop) {
    const std::stop_callback ending(stop, [&] { router.stop(); });
    router.run();
  });
  const auto comes_to = [&](const std::string& expected) {
    return eventually([&] {
      std::set<std::string> listed;
      for (const Json& server : Client(router.port()).get("/servers").json().value("servers", Json()))
        listed.insert(server["state"] == "up" ? server["address"] : server["state"]);
      return fmt::to_string(fmt::join(listed, " ")) == expected;
    });
  };
  const auto direct = [&](const char* route, const std::string& target) {
    return Client(router.port()).post(route, Json{{"url", target}, {"role", "worker"}}.dump()).status;
  };
  EXPECT_TRUE(comes_to("127.0.0.1 127.0.0.2"));
  resolver.set(std::nullopt);
  resolver.await_lookups();
  EXPECT_TRUE(comes_to("127.0.0.1 127.0.0.2"));
  resolver.set(Words{"127.0.0.2"});
  EXPECT_TRUE(comes_to("127.0.0.2"));
  EXPECT_EQ(Client(router.port()).post("/v1/completions", R"({"prompt": [5], "max_tokens": 1})").status, 200);
  EXPECT_THAT(servers[0].log(), Not(testing::HasSubstr("/v1/completions")));

  resolver.set(Words{"127.0.0.1", "127.0.0.2"});
  EXPECT_EQ(direct("/servers/drain", url("127.0.0.2")), 200);
  resolver.await_lookups();
  EXPECT_TRUE(comes_to("127.0.0.1"));
  EXPECT_EQ(direct("/servers/drain", url("workers.test")), 200);
  EXPECT_TRUE(comes_to(""));
  EXPECT_EQ(direct("/servers/join", url("127.0.0.0/30")), 200);
  EXPECT_TRUE(comes_to("127.0.0.1 127.0.0.2 down"));
  for (const char* wrong : {"127.0.0.1/30", "127.0.0.0/8"})
    EXPECT_EQ(direct("/servers/join", url(wrong)), 400);
}

}  // namespace
}  // namespace baleen
