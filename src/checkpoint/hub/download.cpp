#include "checkpoint/hub/download.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "checkpoint/file.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/progress.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kConnections = 4;
constexpr int kMaxFailuresInARow = 5;
constexpr std::chrono::milliseconds kLockPoll{100};

std::string digest_of(const File& contents, const RemoteFile& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), &EVP_MD_CTX_free);
  const auto check = [](int result) { require(result == 1, "OpenSSL could not compute a checksum"); };
  check(EVP_DigestInit_ex(hash.get(), file.large() ? EVP_sha256() : EVP_sha1(), nullptr));
  const uint64_t size = contents.size();
  if (!file.large()) {
    const std::string header = fmt::format("blob {}", size);  // git hashes this and a zero byte first
    check(EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1));
  }
  for (uint64_t offset = 0; offset < size; offset += kMiB) {
    const std::string piece = contents.read_at(offset, std::min<uint64_t>(kMiB, size - offset));
    check(EVP_DigestUpdate(hash.get(), piece.data(), piece.size()));
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  check(EVP_DigestFinal_ex(hash.get(), digest, &length));
  return fmt::format("{:02x}", fmt::join(digest, digest + length, ""));
}

uint64_t bytes_at_hand(const ModelCache& cache, const RemoteFile& file) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(cache.partial_blob(file), error);
  return cache.has_blob(file) ? file.bytes : error ? 0 : std::min<uint64_t>(bytes, file.bytes);
}

// One file's download. It gives up when `stop` is requested.
class FileDownload {
 public:
  FileDownload(const Snapshot& snapshot, const RemoteFile& file, Progress& progress, std::stop_token stop)
      : snapshot_(snapshot),
        file_(file),
        progress_(progress),
        stop_(std::move(stop)),
        counted_bytes_(bytes_at_hand(snapshot.cache, file)) {}

  void run() {
    const ModelCache& cache = snapshot_.cache;
    fs::create_directories(cache.lock(file_).parent_path());
    File lock(cache.lock(file_), File::Mode::kAppend);
    wait_for(lock);
    if (!cache.has_blob(file_) && !cache.has_file(snapshot_.commit, file_)) fetch_blob();
    count(file_.bytes);
    cache.link(snapshot_.commit, file_);
  }

 private:
  [[noreturn]] void give_up(std::string_view reason) const {
    fail("cannot download {}: {}", quoted_text(file_.name), reason);
  }

  void count(uint64_t bytes) {
    progress_.advance(static_cast<int64_t>(bytes - counted_bytes_));
    counted_bytes_ = bytes;
  }

  // No deadline: the holder may be fetching gigabytes, and its lock ends with its process.
  void wait_for(File& lock) {
    if (lock.try_lock()) return;
    progress_.log(HubLevel::kInfo, fmt::format("Waiting for another download of {}, which holds {}",
                                               quoted_text(file_.name), lock.path().string()));
    while (!lock.try_lock()) {
      if (stop_.stop_requested()) give_up("another download failed");
      std::this_thread::sleep_for(kLockPoll);
    }
  }

  void fetch_blob() {
    File partial(snapshot_.cache.partial_blob(file_), File::Mode::kAppend);
    // The first mismatch may be the fault of what an earlier run left.
    for (int round = 0; round < 2; ++round) {
      receive_all(partial);
      if (digest_of(partial, file_) == file_.digest) {
        partial.sync();
        return fs::rename(partial.path(), snapshot_.cache.blob(file_));
      }
      partial.clear();
    }
    give_up("its contents do not match the hub's checksum");
  }

  void receive_all(File& partial) {
    uint64_t most = partial.size();
    for (int failures = 0; partial.size() < file_.bytes;) {
      HttpReply reply = receive_rest(partial);
      if (partial.size() == file_.bytes) return;
      if (reply.ok()) reply.failure = "the answer ended early";
      failures = partial.size() > most ? 1 : failures + 1;
      most = std::max(most, partial.size());
      const std::string reason = explain(snapshot_.settings, reply);
      if (!reply.worth_retrying() || failures == kMaxFailuresInARow || stop_.stop_requested())
        give_up(reason);
      progress_.log(HubLevel::kWarning, fmt::format("Trying {} again from {}: {}", quoted_text(file_.name),
                                                    format_bytes(partial.size()), reason));
      std::this_thread::sleep_for(snapshot_.settings.retry_pause * (1 << (failures - 1)));
    }
  }

  HttpReply receive_rest(File& partial) {
    uint64_t held = partial.size();
    const HttpRequest request{.path = fmt::format("/{}/resolve/{}/{}", snapshot_.model, snapshot_.commit,
                                                  escape_url_part(file_.name)),
                              .first_byte = held,
                              .stall_timeout = snapshot_.settings.stall_timeout,
                              .stop = stop_};
    bool first = true;
    return http_get(snapshot_.settings, request, [&](std::string_view piece, bool resumed) {
      if (std::exchange(first, false) && !resumed) {
        partial.clear();
        held = 0;
      }
      held += piece.size();
      if (held > file_.bytes)
        give_up(fmt::format("the server sends more than the listed {} bytes", file_.bytes));
      partial.append(piece);
      count(held);
    });
  }

  const Snapshot& snapshot_;
  const RemoteFile& file_;
  Progress& progress_;
  std::stop_token stop_;
  uint64_t counted_bytes_;
};

void download_in_parallel(const Snapshot& snapshot, std::span<const RemoteFile> files, Progress& progress) {
  std::atomic<size_t> next = 0;
  std::stop_source stop;
  std::exception_ptr first_failure;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < files.size() && !stop.stop_requested(); i = next++) {
        FileDownload(snapshot, files[i], progress, stop.get_token()).run();
      }
    } catch (...) {
      if (stop.request_stop()) first_failure = std::current_exception();
    }
  };
  std::vector<std::jthread> workers(std::min(kConnections, files.size()));
  for (std::jthread& worker : workers) worker = std::jthread(work);
  workers.clear();
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace

void download(const Snapshot& snapshot, std::span<const RemoteFile> files) {
  std::vector<RemoteFile> missing;
  uint64_t total = 0;
  uint64_t done = 0;
  for (const RemoteFile& file : files) {
    if (snapshot.cache.has_file(snapshot.commit, file)) continue;
    missing.push_back(file);
    total += file.bytes;
    done += bytes_at_hand(snapshot.cache, file);
  }
  if (missing.empty()) return;

  const fs::path blobs = snapshot.cache.blob(missing.front()).parent_path();
  fs::create_directories(blobs);
  const uintmax_t free_bytes = fs::space(blobs).available;
  require(total - done <= free_bytes,
          "the download needs {}, and {} has {} free; set HF_HOME to a larger disk",
          format_bytes(total - done), blobs.string(), format_bytes(free_bytes));

  Progress progress(snapshot.observer, total, done);
  const std::string what =
      missing.size() == 1 ? missing.front().name : fmt::format("{} files", missing.size());
  progress.log(HubLevel::kInfo,
               fmt::format("Downloading {} of {} ({})", what, snapshot.model, format_bytes(total - done)));
  download_in_parallel(snapshot, missing, progress);
}

}  // namespace baleen::hub
