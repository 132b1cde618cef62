#include "eval/load.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "core/arithmetic.h"
#include "core/error.h"
#include "eval/haystack.h"
#include "eval/progress.h"

namespace baleen::eval {
namespace {

using client::Clock;

constexpr int kFewestUsualRequests = 100;
constexpr size_t kMostKindsOfFailure = 20;

double milliseconds(Clock::duration span) { return 1000 * client::seconds_in(span); }

// What one stream has brought.
struct Trace {
  std::vector<Clock::time_point> arrivals;  // of the events with tokens
  Json usage;
  std::string finish_reason;

  void add(const Json& event, Clock::time_point arrived) {
    if (const auto given = event.find("usage"); given != event.end() && given->is_object()) usage = *given;
    const auto choices = event.find("choices");
    if (choices == event.end() || !choices->is_array() || choices->empty()) return;
    const Json& choice = choices->front();
    const auto text_of = [](const Json& object, const char* key) {
      const auto found = object.find(key);
      return found != object.end() && found->is_string()
                 ? std::string_view(found->get_ref<const std::string&>())
                 : "";
    };
    if (finish_reason.empty()) finish_reason = text_of(choice, "finish_reason");
    // A token may have no text of its own. A chat's first event and any stream's last may have no token.
    const Json& delta = choice.contains("delta") ? choice["delta"] : choice;
    const bool has_text = std::ranges::any_of(std::array{"text", "content", "reasoning_content", "reasoning"},
                                              [&](const char* key) { return !text_of(delta, key).empty(); });
    if (has_text || (finish_reason.empty() && !delta.contains("role"))) arrivals.push_back(arrived);
  }

  int64_t count(const char* pointer, int64_t otherwise) const {
    const Json& value = client::value_at(usage, pointer);
    return value.is_number_integer() ? value.get<int64_t>() : otherwise;
  }
};

class Tally {
 public:
  explicit Tally(const LoadPoint& point) : result_{point} {}

  // Returns whether it succeeded.
  bool add(Trace trace, const client::Reply& reply) {
    start_ = std::min(start_, reply.sent);
    end_ = std::max(end_, reply.ended);
    if (!reply.error.empty() || trace.finish_reason.empty() || trace.finish_reason == "abort") {
      const std::string why = reply.error.empty() ? "the stream ended before its answer did" : reply.error;
      ++result_.failed;
      ++result_.failures[result_.failures.contains(why) || result_.failures.size() < kMostKindsOfFailure
                             ? why
                             : "others"];
      return false;
    }
    std::vector<Clock::time_point>& arrivals = trace.arrivals;
    if (arrivals.empty()) arrivals.push_back(reply.ended);
    const int64_t tokens = trace.count("/completion_tokens", std::ssize(arrivals));
    ++result_.completed;
    result_.input_tokens += trace.count("/prompt_tokens", result_.point.input_length);
    result_.cached_tokens += trace.count("/prompt_tokens_details/cached_tokens", 0);
    result_.output_tokens += tokens;
    ttft_.push_back(milliseconds(arrivals.front() - reply.sent));
    latency_.push_back(milliseconds(reply.ended - reply.sent));
    if (tokens > 1)
      tpot_.push_back(milliseconds(arrivals.back() - arrivals.front()) / static_cast<double>(tokens - 1));
    for (size_t i = 1; i < arrivals.size(); ++i) itl_.push_back(milliseconds(arrivals[i] - arrivals[i - 1]));
    return true;
  }

  LoadResult finish() {
    result_.seconds = client::seconds_in(end_ - start_);
    result_.requests_per_second = result_.completed / result_.seconds;
    result_.input_tokens_per_second = static_cast<double>(result_.input_tokens) / result_.seconds;
    result_.output_tokens_per_second = static_cast<double>(result_.output_tokens) / result_.seconds;
    result_.ttft_ms = Spread::of(std::move(ttft_));
    result_.tpot_ms = Spread::of(std::move(tpot_));
    result_.itl_ms = Spread::of(std::move(itl_));
    result_.latency_ms = Spread::of(std::move(latency_));
    return result_;
  }

 private:
  LoadResult result_;
  Clock::time_point start_ = Clock::time_point::max();
  Clock::time_point end_ = Clock::time_point::min();
  std::vector<double> ttft_, tpot_, itl_, latency_;
};

class Generator {
 public:
  Generator(const Setting& setting, const LoadOptions& options, uint64_t seed)
      : setting_(setting),
        options_(options),
        prompts_(options.prompts.empty() ? std::vector<std::string>() : read_prompts(options.prompts)),
        server_(setting.connect()),
        state_(mix64(seed)) {}

  const client::Endpoint& endpoint() const { return server_.endpoint(); }

  void warm_up() { server_.send(call(fmt::format("{}", fmt::join(filler_words(8, state_++), " ")), 2)); }

  LoadResult run(const LoadPoint& point) {
    const int usual = prompts_.empty() ? std::max(kFewestUsualRequests, 4 * point.concurrency)
                                       : static_cast<int>(prompts_.size());
    const int count = options_.requests.value_or(usual);
    // Arrivals are a Poisson process, stretched to have exactly the rate.
    std::vector<double> due(count + 1);
    for (int i = 1; i <= count; ++i)
      due[i] = due[i - 1] - std::log((static_cast<double>(mix64(state_++) >> 11) + 0.5) * 0x1p-53);
    const double stretch = point.request_rate > 0 ? count / point.request_rate / due.back() : 0;

    std::vector<Trace> traces(count);
    Tally tally(point);
    Progress progress(setting_, "Requests", count);
    server_.run(
        {.count = count,
         .concurrency = point.concurrency > 0 ? point.concurrency : count,
         .make =
             [&](int i) {
               client::Call made = call(prompt(point, i), point.output_length);
               made.on_event = std::bind_front(&Trace::add, &traces[i]);
               return made;
             },
         .take = [&](int i,
                     client::Reply& reply) { progress.advance(!tally.add(std::move(traces[i]), reply)); },
         .due = [&](int i) { return due[i] * stretch; }});
    return tally.finish();
  }

 private:
  // No random prompt comes twice, so none finds its prefix in a cache.
  Json prompt(const LoadPoint& point, int index) {
    if (!prompts_.empty()) return prompts_[index % prompts_.size()];
    if (!options_.vocabulary)
      return fmt::format("{}", fmt::join(filler_words(point.input_length, state_++), " "));
    std::vector<uint64_t> ids(point.input_length);
    for (uint64_t& id : ids) id = mix64(state_++) % *options_.vocabulary;
    return ids;
  }

  client::Call call(const Json& given, int tokens) const {
    Json body = {{"model", server_.model()}, {"max_tokens", tokens},
                 {"ignore_eos", true},       {"temperature", 0},
                 {"stream", true},           {"stream_options", {{"include_usage", true}}}};
    if (options_.chat) {
      body["messages"] = Json::array({{{"role", "user"}, {"content", given}}});
    } else {
      body["prompt"] = given;
    }
    return {options_.chat ? "/v1/chat/completions" : "/v1/completions", dump(body)};
  }

  const Setting& setting_;
  const LoadOptions& options_;
  std::vector<std::string> prompts_;
  client::Client server_;
  uint64_t state_;
};

template <class T>
std::vector<T> or_zero(const std::vector<T>& values) {
  return values.empty() ? std::vector<T>(1) : values;
}

}  // namespace

// Between ranks it interpolates, as NumPy does.
Spread Spread::of(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  const auto quantile = [&](double share) {
    const double rank = share * static_cast<double>(values.size() - 1);
    const auto below = static_cast<size_t>(rank);
    return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], rank - std::floor(rank));
  };
  return {values.size(),
          std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()),
          quantile(0.5), quantile(0.99)};
}

Report run_load(const Setting& setting, const LoadOptions& options) {
  setting.check_outputs({options.prompts, options.saved});
  const std::vector<LoadResult> baseline =
      setting.baseline.empty() ? std::vector<LoadResult>() : read_load_run(setting.baseline).results;
  if (!options.saved.empty()) return report_load(read_load_run(options.saved), baseline);

  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  Generator generator(setting, options, seed);
  LoadRun run{begin_run(kLoadCommand, generator.endpoint())};
  run.heading["seed"] = seed;
  generator.warm_up();
  for (const int input : options.prompts.empty() ? options.input_lengths : std::vector{0}) {
    for (const int output : options.output_lengths) {
      for (const int concurrency : or_zero(options.concurrencies)) {
        for (const double rate : or_zero(options.rates))
          run.results.push_back(generator.run({input, output, concurrency, rate}));
      }
    }
  }
  return report_load(run, baseline);
}

}  // namespace baleen::eval
