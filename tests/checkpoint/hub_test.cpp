#include "checkpoint/hub.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "checkpoint/file.h"
#include "checkpoint/mock_hub.h"
#include "core/units.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

const std::string kFirst = "part-1.safetensors";
const std::string kSecond = "part-2.safetensors";

std::string varied_bytes(size_t count, uint64_t seed) {
  std::string bytes;
  while (bytes.size() < count) bytes += std::to_string(mix64(seed + bytes.size()));
  return bytes.substr(0, count);
}

class Hub : public testing::Test {
 protected:
  Hub() { ::setenv("no_proxy", "127.0.0.1", 1); }

  fs::path resolve() { return resolve_model(query_, observer_, settings_); }
  void expect_refusal(const std::vector<std::string>& parts) {
    expect_error([&] { resolve(); }, parts);
  }
  void expect_whole(const fs::path& folder) {
    for (const auto& [name, contents] : files_) {
      if (name.starts_with("unused")) {
        EXPECT_FALSE(fs::exists(folder / name)) << name;
      } else {
        EXPECT_TRUE(read_file(folder / name, 32 * kMiB) == contents) << name;
      }
    }
  }
  void tamper_with(const std::string& part, const std::function<void(MockReply&)>& change) {
    hub_.tamper([=](const MockRequest& request, MockReply& reply) {
      if (request.target.find(part) != std::string::npos) change(reply);
    });
  }
  fs::path model_folder() const { return settings_.cache / "models--acme--whale-1.5"; }
  fs::path blob(const std::string& name) const {
    return model_folder() / "blobs" / MockHub::digest(name, files_.at(name));
  }

  MockHub::Files files_ = {
      {"config.json", R"({"a": 1})"},
      {"generation_config.json", R"({"b": 2})"},
      {"tokenizer.json", R"({"c": 3})"},
      {"tokenizer_config.json", R"({"d": 4})"},
      {"chat_template.jinja", ""},
      {"model.safetensors.index.json",
       R"({"weight_map": {"x": "part-1.safetensors", "y": "part-2.safetensors"}})"},
      {kFirst, varied_bytes(30'000, 1)},
      {kSecond, varied_bytes(20'000, 2)},
      {"unused.py", "print()"},
      {"unused.safetensors", "another copy"},
  };
  TemporaryFolder home_;
  MockHub hub_;
  std::string commit_ = hub_.publish(files_);
  std::string log_;
  ModelQuery query_{.model = MockHub::kModel};
  HubObserver observer_{.log = [this](HubLevel level, const std::string& line) {
    log_ += (level == HubLevel::kWarning ? "warning: " : "") + line + "\n";
  }};
  HubSettings settings_{.endpoint = hub_.url(),
                        .cache = home_.path() / "hub",
                        .modelscope_cache = home_.path() / "modelscope",
                        .retry_pause = std::chrono::milliseconds(1)};
};

TEST_F(Hub, DownloadsIntoTheStandardLayoutOnce) {
  const fs::path folder = resolve();
  EXPECT_EQ(folder, model_folder() / "snapshots" / commit_);
  expect_whole(folder);
  EXPECT_EQ(read_file(model_folder() / "refs/main", 100), commit_);
  EXPECT_EQ(fs::read_symlink(folder / kFirst), "../../blobs" / blob(kFirst).filename());
  // The SHA-1 that git gives an empty file.
  EXPECT_TRUE(fs::exists(model_folder() / "blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"));

  hub_.take_requests();
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(hub_.take_requests("/resolve/"), IsEmpty());
}

TEST_F(Hub, FetchesOnlyWhatIsAskedFor) {
  query_ = {
      .model = MockHub::kModel, .download_dir = home_.path() / "other", .tokenizer = false, .weights = false};
  EXPECT_THAT(resolve().string(), HasSubstr("/other/models--acme--whale-1.5/"));
  EXPECT_THAT(hub_.take_requests("/resolve/"), SizeIs(2));
}

TEST_F(Hub, FetchesATokenizerThatHasNoModelBesideIt) {
  files_.erase("config.json");
  hub_.publish(files_);
  query_ = {.model = MockHub::kModel, .config = false, .weights = false};
  EXPECT_TRUE(fs::exists(resolve() / "tokenizer.json"));
}

TEST_F(Hub, FollowsRevisionsAndReusesTheirBlobs) {
  const fs::path old = resolve();
  files_[kSecond] = "retrained";
  const std::string newer = hub_.publish(files_, "refs%2Fpr%2F1");
  hub_.take_requests();
  query_.revision = "refs/pr/1";
  expect_whole(resolve());
  EXPECT_THAT(hub_.take_requests("/resolve/"), SizeIs(1));
  EXPECT_EQ(read_file(model_folder() / "refs/refs/pr/1", 100), newer);

  query_.revision = commit_;
  EXPECT_EQ(resolve(), old);
  query_.revision = "v9";
  expect_refusal({"404", "revision"});
}

TEST_F(Hub, LetsTheCallerRefuseBeforeTheWeights) {
  observer_.before_weights = [](const fs::path& folder) {
    fail("saw {}", read_file(folder / "config.json", 100));
  };
  expect_refusal({R"(saw {"a": 1})"});
  EXPECT_THAT(hub_.take_requests("/part-"), IsEmpty());
}

TEST_F(Hub, ResumesForAsLongAsBytesArrive) {
  tamper_with(kFirst, [](MockReply& reply) { reply.sent_bytes = 4000; });
  expect_whole(resolve());
  const std::vector<MockRequest> requests = hub_.take_requests(kFirst);
  ASSERT_THAT(requests, SizeIs(8));
  EXPECT_EQ(requests.back().first_byte, 28'000);
}

TEST_F(Hub, ResumesInALaterRun) {
  hub_.tamper([](const MockRequest& request, MockReply& reply) {
    if (request.target.ends_with(kFirst)) reply.sent_bytes = request.first_byte == 0 ? 5000 : 0;
  });
  expect_refusal({kFirst, "failed"});
  EXPECT_FALSE(fs::exists(blob(kFirst)));
  hub_.tamper({});
  hub_.take_requests();
  expect_whole(resolve());
  EXPECT_EQ(hub_.take_requests(kFirst).at(0).first_byte, 5000);
}

TEST_F(Hub, LeavesASilentConnection) {
  settings_.stall_timeout = std::chrono::seconds(1);
  query_ = {.model = MockHub::kModel, .tokenizer = false, .weights = false};
  tamper_with("/config.json", [first = true](MockReply& reply) mutable {
    reply.hang = std::exchange(first, false);
    if (reply.hang) reply.sent_bytes = 0;
  });
  EXPECT_TRUE(fs::exists(resolve() / "config.json"));
  EXPECT_THAT(log_, HasSubstr("warning: Trying \"config.json\" again"));
}

TEST_F(Hub, StartsAgainWhereAPartialFileIsNoUse) {
  write_file(blob(kFirst) += ".incomplete", "not its beginning");
  write_file(blob(kSecond) += ".incomplete", files_[kSecond].substr(0, 100));
  write_file(blob("config.json") += ".incomplete", "longer than the whole file");
  tamper_with(kSecond, [this](MockReply& reply) { reply = {.body = files_.at(kSecond)}; });  // ignores Range
  expect_whole(resolve());
  EXPECT_THAT(hub_.take_requests(kSecond), SizeIs(1));
}

TEST_F(Hub, FetchesAgainWeightsThatWereCut) {
  resolve();
  fs::resize_file(blob(kFirst), 10);
  expect_whole(resolve());
}

TEST_F(Hub, KeepsNothingThatFailsItsChecksum) {
  for (const std::string& name : {std::string("config.json"), kFirst}) {
    tamper_with("/" + name, [](MockReply& reply) { reply.body[3] ^= 1; });
    expect_refusal({name, "checksum"});
    EXPECT_FALSE(fs::exists(blob(name)));
  }
  tamper_with(kFirst, [](MockReply& reply) { reply.body += "more"; });
  expect_refusal({kFirst, "more than the listed"});
}

TEST_F(Hub, AsksABusyHubAgain) {
  hub_.tamper([seen = std::map<std::string, int>()](const MockRequest& request, MockReply& reply) mutable {
    if (seen[request.target]++ == 0) reply = {429, "slow down"};
  });
  expect_whole(resolve());
}

TEST_F(Hub, SendsTheTokenToTheEndpointAlone) {
  MockHub storage;
  storage.publish(files_);
  settings_.token = "secret";
  hub_.tamper([&](const MockRequest& request, MockReply& reply) {
    if (request.authorization != "Bearer secret") {
      reply = {401};
    } else if (request.target.starts_with("/moved")) {
      reply = {302, "found", "Location: " + storage.url() + request.target.substr(6) + "\r\n"};
    } else if (request.target.ends_with(".safetensors")) {
      reply = {307, "", "Location: /moved" + request.target + "\r\n"};
    }
  });
  expect_whole(resolve());
  const std::vector<MockRequest> requests = storage.take_requests();
  ASSERT_THAT(requests, SizeIs(2));
  for (const MockRequest& request : requests) EXPECT_EQ(request.authorization, "");
}

TEST_F(Hub, ExplainsARefusal) {
  tamper_with("/resolve/", [](MockReply& reply) { reply = {401, "gated"}; });
  expect_refusal({"401", "set HF_TOKEN"});
  settings_.token = "a\r\nb: c";
  expect_refusal({"control character"});
  settings_.token = "";
  settings_.endpoint = "hub.invalid";
  expect_refusal({"HF_ENDPOINT", "https://"});

  settings_.endpoint = "http://user:password@" + hub_.url().substr(7);
  query_.model = "acme/other";
  expect_refusal({"acme/other is not a folder", hub_.url() + " answered 404"});

  query_.model = MockHub::kModel;
  files_.erase("model.safetensors.index.json");
  hub_.publish(files_);
  expect_refusal({"no model.safetensors", "only safetensors"});
  files_.erase("tokenizer.json");
  hub_.publish(files_);
  expect_refusal({"no tokenizer.json", "--skip-tokenizer-init"});
}

TEST_F(Hub, RefusesNamesThatWouldLeaveTheCache) {
  for (const std::string model : {"../absent", "a/b/c", "a--b/c", "a/b?x", "/absent", "a/", ""}) {
    query_.model = model;
    expect_refusal({"neither a folder nor a hub name"});
  }
  query_ = {.model = MockHub::kModel, .revision = "../../x"};
  expect_refusal({"not a branch"});
  EXPECT_THAT(hub_.take_requests(), IsEmpty());

  query_.revision = "";
  tamper_with("/revision/", [](MockReply& reply) { reply.body = R"({"sha": "../../../escaped"})"; });
  expect_refusal({"sha is"});
  tamper_with("/tree/", [digest = blob("config.json").filename().string()](MockReply& reply) {
    if (const size_t at = reply.body.find(digest); at != std::string::npos)
      reply.body.replace(at, 16, "../../../escaped");
  });
  expect_refusal({"no checksum", "config.json"});
  hub_.tamper({});
  files_["model.safetensors.index.json"] = R"({"weight_map": {"x": "../../../../escaped"}})";
  files_["../../../../escaped"] = "x";
  hub_.publish(files_);
  expect_refusal({"beside the index"});
  EXPECT_EQ(std::distance(fs::directory_iterator(home_.path()), {}), 1);
}

TEST_F(Hub, RefusesADownloadLargerThanTheDisk) {
  tamper_with("/tree/", [](MockReply& reply) {
    if (const size_t at = reply.body.find(": 30000"); at != std::string::npos)
      reply.body.replace(at, 7, ": 17e12");
  });
  if (fs::space(home_.path()).available > 16e12) GTEST_SKIP() << "this disk is too large";
  expect_refusal({"free", "HF_HOME"});
}

TEST_F(Hub, UsesACompleteCachedCopyWhenTheHubIsAway) {
  const fs::path folder = resolve();
  tamper_with("/", [](MockReply& reply) { reply.sent_bytes = 0; });
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(log_, HasSubstr("warning: Using the cached copy of acme/whale-1.5 (commit aaaaaaa)"));
  fs::remove(blob(kSecond));
  expect_refusal({"cannot be fetched", hub_.url()});
}

TEST_F(Hub, AsksNothingWhenOffline) {
  const fs::path folder = resolve();
  hub_.take_requests();
  settings_.offline = true;
  EXPECT_EQ(resolve(), folder);
  fs::remove(folder / kSecond);
  expect_refusal({"HF_HUB_OFFLINE", kSecond});
  query_.weights = false;
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(Hub, WaitsForAnotherDownloadAndTakesItsResult) {
  const fs::path lock_path =
      settings_.cache / ".locks/models--acme--whale-1.5" / (blob(kFirst).filename() += ".lock");
  write_file(lock_path, "");
  std::optional<File> lock(std::in_place, lock_path, File::Mode::kAppend);
  ASSERT_TRUE(lock->try_lock());
  observer_.log = [&](HubLevel, const std::string& line) {
    if (!line.starts_with("Waiting for another download")) return;
    write_file(blob(kFirst), files_.at(kFirst));
    lock.reset();
  };
  expect_whole(resolve());
  EXPECT_THAT(hub_.take_requests(kFirst), IsEmpty());
}

TEST_F(Hub, FindsAModelInModelScopesCache) {
  const fs::path folder = settings_.modelscope_cache / "hub/models/acme/whale-1___5";
  for (const auto& [name, contents] : files_) write_file(folder / name, contents);
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
  fs::remove(folder / kFirst);
  EXPECT_EQ(resolve(), model_folder() / "snapshots" / commit_);
}

TEST_F(Hub, TakesAFolderAsItIs) {
  query_.model = home_.path();
  EXPECT_EQ(resolve(), home_.path());
  query_.model = home_.path() / "model.gguf";
  write_file(query_.model, "");
  expect_refusal({"model.gguf is a file"});
}

TEST_F(Hub, ShowsProgressAsLinesOrAsABar) {
  files_[kFirst] = std::string(16 * kMiB, 'x');
  hub_.publish(files_);
  resolve();
  EXPECT_THAT(log_, HasSubstr("Downloaded 100% of 16.02 MiB"));

  log_.clear();
  fs::remove(blob(kSecond));
  const int screen = ::posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0 || ::unlockpt(screen) != 0) GTEST_SKIP() << "no pseudo-terminal";
  observer_.terminal = ::fdopen(::open(::ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  resolve();
  std::fclose(observer_.terminal);
  std::string shown;
  for (char c = 0; ::read(screen, &c, 1) == 1;) shown += c;
  ::close(screen);
  EXPECT_THAT(shown, HasSubstr("[####################] 100% of 19.53 KiB"));
  EXPECT_THAT(log_, testing::Not(HasSubstr("%")));
}

HubSettings settings_with(const std::map<std::string, std::string>& variables) {
  return HubSettings::from([&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

TEST(HubSettings, FollowTheEnvironment) {
  EXPECT_EQ(settings_with({{"HOME", "/h"}}).cache, "/h/.cache/huggingface/hub");
  EXPECT_EQ(settings_with({{"HOME", "/h"}}).modelscope_cache, "/h/.cache/modelscope");
  EXPECT_EQ(settings_with({{"XDG_CACHE_HOME", "/x"}, {"HF_HOME", ""}}).cache, "/x/huggingface/hub");
  EXPECT_EQ(settings_with({{"HOME", "/h"}, {"XDG_CACHE_HOME", "/x"}, {"HF_HOME", "~/f"}}).cache, "/h/f/hub");
  EXPECT_EQ(settings_with({{"HF_HOME", "/f"}, {"HF_HUB_CACHE", "/c"}}).cache, "/c");
  EXPECT_EQ(settings_with({{"HF_ENDPOINT", "https://mirror.invalid/hf/"}}).endpoint,
            "https://mirror.invalid/hf");
  EXPECT_EQ(settings_with({{"SSL_CERT_FILE", "/ca.pem"}}).ca_file, "/ca.pem");
  EXPECT_TRUE(settings_with({{"HF_HUB_OFFLINE", "True"}}).offline);
  EXPECT_FALSE(settings_with({{"HF_HUB_OFFLINE", "0"}}).offline);
  EXPECT_EQ(settings_with({{"HF_HUB_DOWNLOAD_TIMEOUT", "90"}}).stall_timeout.count(), 90);
  expect_error([] { settings_with({{"HF_HUB_ETAG_TIMEOUT", "soon"}}); }, {"HF_HUB_ETAG_TIMEOUT", "soon"});

  const TemporaryFolder home;
  write_file(home.path() / "token", "\xEF\xBB\xBFsaved\r\n");
  EXPECT_EQ(settings_with({{"HF_HOME", home.path()}}).token, "saved");
  EXPECT_EQ(settings_with({{"HF_HOME", home.path()}, {"HF_TOKEN", "given"}}).token, "given");
}

}  // namespace
}  // namespace baleen
