#include "profile/profile.h"

#include <fmt/os.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <map>

#include "core/error.h"
#include "ops/forwarding_backend.h"
#include "profile/stamping_stream.h"

namespace baleen {
namespace {

constexpr size_t kKindsInSummary = 4;
constexpr double kLeastShareInSummary = 0.01;

class WatchedBackend final : public ForwardingBackend {
 public:
  WatchedBackend(std::unique_ptr<Backend> inner, size_t room, std::function<void(Track)> done)
      : ForwardingBackend(std::move(inner)), room_(room), done_(std::move(done)) {}

  std::unique_ptr<Stream> make_stream() override { return make_stamping_stream(*inner_, room_, done_); }

 private:
  size_t room_;
  std::function<void(Track)> done_;
};

std::filesystem::path draft_of(const std::filesystem::path& path) {
  return fmt::format("{}.{}.part", path.string(), getpid());
}

void write_track(fmt::ostream& file, const Track& track, int64_t origin_ns) {
  file.print(R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}})", track.rank);
  const auto span = [&](std::string_view name, const char* category, int64_t begin_ns, int64_t end_ns,
                        int layer) {
    file.print(
        ",\n"
        R"({{"ph":"X","name":"{}","cat":"{}","pid":{},"tid":1,"ts":{:.3f},"dur":{:.3f}{}}})",
        name, category, track.rank, static_cast<double>(begin_ns - origin_ns) / 1e3,
        static_cast<double>(end_ns - begin_ns) / 1e3,
        layer < 0 ? "" : fmt::format(R"(,"args":{{"layer":{}}})", layer));
  };
  for (const Track::Step& step : track.steps) {
    span(step.kind, "step", step.begin_ns, step.end_ns(), -1);
    int64_t begin_ns = step.begin_ns;
    for (const Track::Span& each : step.spans)
      span(each.name, each.exchange ? "exchange" : "operation", std::exchange(begin_ns, each.end_ns),
           each.end_ns, each.layer);
  }
}

struct Totals {
  void add(const Track::Step& step) {
    ++steps;
    ns += step.end_ns() - step.begin_ns;
    int64_t begin_ns = step.begin_ns;
    for (const Track::Span& span : step.spans)
      parts[span.exchange ? "exchange" : span.name] += span.end_ns - std::exchange(begin_ns, span.end_ns);
  }

  std::string describe() const {
    const auto percent = [&](double part_ns) {
      return 100 * part_ns / static_cast<double>(std::max<int64_t>(ns, 1));
    };
    std::multimap<double, std::string_view, std::greater<>> by_share;
    for (const auto& [name, part_ns] : parts) by_share.emplace(percent(static_cast<double>(part_ns)), name);
    std::vector<std::string> shares;
    for (const auto& [share, name] : by_share) {
      if (share >= 100 * kLeastShareInSummary) shares.push_back(fmt::format("{} {:.0f}%", name, share));
    }
    std::string text = fmt::format("{} at {:.2f} ms: {}", steps, static_cast<double>(ns) / steps / 1e6,
                                   fmt::join(shares, ", "));
    if (idle_steps > 0)
      text += fmt::format("; between two, the device waits for {:.2f}% of that",
                          percent(static_cast<double>(idle_ns) * steps / idle_steps));
    return text;
  }

  int steps = 0;
  int64_t ns = 0;
  std::map<std::string_view, int64_t> parts;
  int idle_steps = 0;  // that followed one of their kind
  int64_t idle_ns = 0;
};

}  // namespace

Profile::Profile(std::filesystem::path path, size_t most_stamps)
    : path_(std::move(path)), most_stamps_(most_stamps) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path_, error);
  require(!exists(status) || is_regular_file(status), "--profile {} is not a plain file", path_.string());
  try {
    fmt::output_file(draft_of(path_).string()).close();
  } catch (const std::system_error& failure) {
    fail("--profile {} cannot be written: {}", path_.string(), failure.code().message());
  }
  std::filesystem::remove(draft_of(path_), error);
}

std::unique_ptr<Backend> Profile::watch(std::unique_ptr<Backend> backend, int rank) {
  return std::make_unique<WatchedBackend>(std::move(backend), most_stamps_, [this, rank](Track track) {
    if (track.steps.empty()) return;
    track.rank = rank;
    const std::scoped_lock lock(mutex_);
    tracks_.insert(std::ranges::upper_bound(tracks_, rank, {}, &Track::rank), std::move(track));
  });
}

void Profile::write() const {
  const std::scoped_lock lock(mutex_);
  int64_t origin_ns = std::numeric_limits<int64_t>::max();
  for (const Track& track : tracks_) origin_ns = std::min(origin_ns, track.steps.front().begin_ns);
  fmt::ostream file = fmt::output_file(draft_of(path_).string());
  file.print(R"({{"version":1,"displayTimeUnit":"ns","traceEvents":[)");
  for (const Track& track : tracks_) {
    file.print("{}\n", &track == tracks_.data() ? "" : ",");
    write_track(file, track, origin_ns);
  }
  file.print("\n]}}\n");
  file.close();
  std::filesystem::rename(draft_of(path_), path_);
}

std::vector<std::string> Profile::summary() const {
  const std::scoped_lock lock(mutex_);
  if (tracks_.empty()) return {"no step was run"};
  std::map<std::string_view, Totals> kinds;
  int64_t unrecorded = 0;
  for (const Track& track : tracks_) {
    if (track.rank != tracks_.front().rank) break;
    unrecorded += track.unrecorded_steps;
    for (size_t i = 0; i < track.steps.size(); ++i) {
      Totals& totals = kinds[track.steps[i].kind];
      totals.add(track.steps[i]);
      if (i == 0 || track.steps[i - 1].kind != track.steps[i].kind) continue;
      ++totals.idle_steps;
      totals.idle_ns += track.steps[i].begin_ns - track.steps[i - 1].end_ns();
    }
  }
  std::multimap<int64_t, std::string_view, std::greater<>> by_time;
  for (const auto& [kind, totals] : kinds) by_time.emplace(totals.ns, kind);
  std::vector<std::string> lines;
  for (const auto& [ns, kind] : by_time) {
    if (lines.size() < kKindsInSummary) lines.push_back(fmt::format("{}, {}", kind, kinds[kind].describe()));
  }
  if (unrecorded > 0)
    lines.push_back(fmt::format("the last {} steps are left out, as a rank has room for {} operations",
                                unrecorded, most_stamps_));
  return lines;
}

}  // namespace baleen
