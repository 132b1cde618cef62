// Liveness, TLS and the cluster's secret.

#include "cli/program.h"
#include "e2e/fleet.h"
#include "server/server.h"

namespace baleen {
namespace {

using testing::HasSubstr;

constexpr std::string_view kRequest = R"({"prompt": [5, 6, 7], "max_tokens": 4})";

Launch knowing(const std::string& secret, const Words& flags = {}) {
  return {.flags = flags, .environment = {"BALEEN_CLUSTER_SECRET=" + secret}};
}

TEST(Liveness, AnswersWithProgressWhileHealthDoesNot) {
  Server loading({.port = 0, .api_keys = {"key"}}, Log({.level = LogLevel::kOff}));
  EXPECT_EQ(Client(loading.port()).get("/live").json(), Json({{"state", "starting"}}));
  loading.report_loading(1, 4);
  EXPECT_EQ(Client(loading.port()).get("/live").json(),
            Json({{"state", "loading"}, {"loaded_bytes", 1}, {"total_bytes", 4}, {"progress", 0.25}}));
  EXPECT_EQ(Client(loading.port()).get("/health").status, 503);

  const Json live = ServerProcess().get("/live").json();
  EXPECT_EQ(live["state"], "serving");
  EXPECT_EQ(live["progress"], 1);
}

class Tls : public testing::Test {
 protected:
  // Returns the flags that serve with it.
  Words certify(const std::string& name, std::string_view address = "127.0.0.1") const {
    const std::string command = fmt::format(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={1} -addext "
        "subjectAltName=IP:{2} "
        "-keyout {0}.key -out {0}.pem 2>/dev/null",
        files_.path(name), name, address);
    require(std::system(command.c_str()) == 0, "{} failed", command);
    return {"--ssl-certfile=" + files_.path(name + ".pem"), "--ssl-keyfile=" + files_.path(name + ".key")};
  }
  static std::string url_of(const ServerProcess& server) {
    return fmt::format("https://127.0.0.1:{}", server.port());
  }

  Files files_;
};

TEST_F(Tls, CarriesLongPromptsAndStreamsThroughARouter) {
  const Words flags = certify("own");
  const ServerProcess server(flags);
  ServerProcess router(
      with({.flags = {"--worker", url_of(server), "--server-ca-certs", files_.path("own.pem")},
            .routes = true},
           flags),
      ServerProcess::NoWait{});
  router.await_serving();
  const std::string bench =
      "bench serve --json --num-prompts 8 --output-len 300 --base-url " + url_of(router);
  const Outcome outcome = run(bench + " --input-len 5", "", "SSL_CERT_FILE=" + files_.path("own.pem"));
  EXPECT_EQ(Json::parse(outcome.out)["results"][0]["output_tokens"], 8 * 300);
  // Only the server knows its context, so each body has crossed both connections whole.
  EXPECT_THAT(run(bench + " --insecure --input-len 1000000 --random-vocab 100").out,
              HasSubstr("the prompt alone has 1000000"));

  EXPECT_THAT(run(bench).err, HasSubstr("certificate"));
  EXPECT_THROW(server.get("/health"), Error);
  EXPECT_EQ(run(bench + " --insecure --input-len 5").status, 0);
}

TEST_F(Tls, ARouterTrustsNoOtherCertificateOrAddress) {
  certify("other");
  const ServerProcess server(certify("own", "192.0.2.1"));
  for (const auto& [trusted, why] :
       {std::pair{"other.pem", "self-signed certificate"}, {"own.pem", "IP address mismatch"}}) {
    ServerProcess router(
        {.flags = {"--worker", url_of(server), "--server-ca-certs", files_.path(trusted)}, .routes = true},
        ServerProcess::NoWait{});
    router.await_line(fmt::format("its certificate is not trusted: {}", why));
  }
}

TEST_F(Tls, WrongFilesStopStartUp) {
  const Words own = certify("own");
  expect_failure(fmt::format("serve --port 0 {} {}", own[0], certify("other")[1]), 1, "other.key");
  expect_failure("route --port 0 " + own[1], 1, "needs --ssl-certfile");
  expect_failure("route --port 0 --ssl-certfile absent.pem", 1,
                 "absent.pem as a PEM certificate: No such file");
}

TEST(ClusterSecret, OnlyANodeThatKnowsItJoins) {
  const ReservedPort port;
  const auto node = [&](int rank, const std::string& secret) {
    return knowing(secret, {"-dp=2", "-ep", "--nnodes=2", fmt::format("--node-rank={}", rank),
                            fmt::format("--master-port={}", port.number())});
  };
  ServerProcess first(node(0, "the right secret!"), ServerProcess::NoWait{});
  for (const char* wrong : {"", "the wrong secret!"}) {
    ServerProcess stranger(node(1, wrong), ServerProcess::NoWait{});
    EXPECT_EQ(stranger.wait(), 1);
    EXPECT_THAT(stranger.log(), HasSubstr("does not share this process's BALEEN_CLUSTER_SECRET"));
  }
  const Files files;
  const ServerProcess second(with(node(1, ""), {"--cluster-secret-file",
                                                files.write("secret", "\xEF\xBB\xBFthe right secret!\r\n")}),
                             ServerProcess::NoWait{});
  first.await_serving();
  EXPECT_EQ(first.post("/v1/completions", kRequest).status, 200);
  expect_failure("serve --cluster-secret-file " + files.write("secret", "short\n"), 2,
                 "at least 16 characters");
}

TEST(ClusterSecret, OnlyAServerThatKnowsItPullsKv) {
  Fleet fleet;
  const ServerProcess& prefill = fleet.add("prefill", knowing("the right secret!"));
  const Json offer =
      prefill
          .post("/v1/completions",
                merged(kRequest, R"({"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": true}})"))
          .json();
  const std::string claim =
      merged(kRequest, Json{{"kv_transfer_params", offer.at("kv_transfer_params")}}.dump());
  for (const char* wrong : {"", "the wrong secret!"})
    EXPECT_THAT(fleet.add("decode", knowing(wrong)).post("/v1/completions", claim).body,
                HasSubstr("BALEEN_CLUSTER_SECRET"));
  EXPECT_EQ(fleet.add("decode", knowing("the right secret!")).post("/v1/completions", claim).status, 200);
}

}  // namespace
}  // namespace baleen
