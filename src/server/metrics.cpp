#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <mutex>

namespace baleen {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::MetricFamily;
using Buckets = Histogram::BucketBoundaries;
using Clock = Update::Clock;

double seconds(Clock::duration span) { return std::max(std::chrono::duration<double>(span).count(), 0.0); }

Buckets time_buckets() {
  return {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5,
          0.75,  1,      1.5,   2.5,    5,    10,    20,   40,   80,   160,   320, 640,  1280, 2560};
}

// 1, 2, 5, 10, 20 and so on, as far as the context.
Buckets size_buckets(int max_model_len) {
  Buckets buckets;
  for (int64_t power = 1; power <= max_model_len; power *= 10) {
    for (const int64_t bound : {power, 2 * power, 5 * power}) {
      if (bound <= max_model_len) buckets.push_back(static_cast<double>(bound));
    }
  }
  return buckets;
}

// Makes series under one peer's prefix and labels.
struct Names {
  prometheus::Registry& registry;
  std::string prefix;
  Labels labels;

  Counter& counter(const char* name, const char* help, const Labels& more = {}) const {
    return prometheus::BuildCounter()
        .Name(prefix + name)
        .Help(help)
        .Labels(labels)
        .Register(registry)
        .Add(more);
  }
  Gauge& gauge(const char* name, const char* help, const Labels& more = {}) const {
    return prometheus::BuildGauge()
        .Name(prefix + name)
        .Help(help)
        .Labels(labels)
        .Register(registry)
        .Add(more);
  }
  Histogram& histogram(const char* name, const char* help, const Buckets& buckets = time_buckets()) const {
    auto& family =
        prometheus::BuildHistogram().Name(prefix + name).Help(help).Labels(labels).Register(registry);
    return family.Add({}, buckets);
  }
};

// One quantity under two names.
template <class Metric>
using Both = std::array<Metric*, 2>;

void observe(const Both<Histogram>& both, double value) {
  for (Histogram* histogram : both) histogram->Observe(value);
}
void add(const Both<Counter>& both, size_t count) {
  for (Counter* counter : both) counter->Increment(static_cast<double>(count));
}
void set(const Both<Gauge>& both, double value) {
  for (Gauge* gauge : both) gauge->Set(value);
}
void raise_to(Counter& counter, int64_t total) {
  counter.Increment(static_cast<double>(total) - counter.Value());
}

// The text format wants all series of one name together.
void merge(std::vector<MetricFamily> more, std::vector<MetricFamily>& families) {
  for (MetricFamily& family : more) {
    const auto same = std::ranges::find(families, family.name, &MetricFamily::name);
    if (same == families.end()) {
      families.push_back(std::move(family));
    } else {
      std::ranges::move(family.metric, std::back_inserter(same->metric));
    }
  }
}

// Tokens in each of the last few seconds.
class RecentRate {
 public:
  void add(size_t tokens) {
    const auto second = static_cast<int64_t>(elapsed());
    Slot& slot = slots_[static_cast<size_t>(second % kSeconds)];
    if (slot.second != second) slot = {.second = second};
    slot.tokens += tokens;
  }

  double per_second() const {
    const double now = elapsed();
    const int64_t oldest = std::max<int64_t>(static_cast<int64_t>(now) - kSeconds + 1, 0);
    size_t tokens = 0;
    for (const Slot& slot : slots_) tokens += slot.second >= oldest ? slot.tokens : 0;
    return tokens == 0 ? 0 : static_cast<double>(tokens) / (now - static_cast<double>(oldest));
  }

 private:
  static constexpr int64_t kSeconds = 5;

  struct Slot {
    int64_t second = 0;
    size_t tokens = 0;
  };

  double elapsed() const { return seconds(Clock::now() - start_); }

  Clock::time_point start_ = Clock::now();
  std::array<Slot, kSeconds> slots_;
};

class DraftSeries {
 public:
  DraftSeries(const Names& vllm, const Names& sglang)
      : steps_(vllm.counter("spec_decode_num_drafts_total", "Times that a request's drafts were checked.")),
        tokens_(vllm.counter("spec_decode_num_draft_tokens_total", "Draft tokens checked.")),
        accepted_(vllm.counter("spec_decode_num_accepted_tokens_total", "Draft tokens accepted.")),
        length_(sglang.gauge("spec_accept_length", "Mean tokens from a request's step with drafts.")) {}

  void refresh(const DraftStats& stats) {
    raise_to(steps_, stats.steps);
    raise_to(tokens_, stats.tokens);
    raise_to(accepted_, stats.accepted);
    if (stats.steps > 0)
      length_.Set(1 + static_cast<double>(stats.accepted) / static_cast<double>(stats.steps));
  }

 private:
  Counter& steps_;
  Counter& tokens_;
  Counter& accepted_;
  Gauge& length_;
};

Load describe_load(const ServiceInfo& info, const GroupStats& stats, const RecentRate& rate) {
  const auto share = [](int64_t part, int64_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
  };
  return {.running = stats.running,
          .waiting = stats.waiting,
          .used_tokens = int64_t{stats.used_pages} * info.page_size,
          .pool_usage = share(stats.used_pages, info.page_count),
          .tokens_per_second = rate.per_second(),
          .hit_rate = share(stats.prefix_hit_tokens, stats.prefix_queried_tokens)};
}

}  // namespace

struct Metrics::Series {
  // SGLang's counters and histograms are for the whole server, and so are kept by the `first` group.
  Series(const ServiceInfo& info, const std::string& model, const std::string& group, Series* first)
      : vllm{registry, "vllm:", {{"model_name", model}, {"engine", group}}},
        sglang{first != nullptr ? first->registry : registry, "sglang:", {{"model_name", model}}},
        sglang_rank{registry, "sglang:", {{"model_name", model}, {"dp_rank", group}}},
        sizes(size_buckets(info.max_model_len)) {
    const std::string size = std::to_string(info.page_size);
    const std::string count = std::to_string(info.page_count);
    const char* help = "The KV pool's shape, in the labels.";
    const char* caching = info.prefix_caching ? "True" : "False";
    vllm.gauge("cache_config_info", help,
               {{"block_size", size}, {"num_gpu_blocks", count}, {"enable_prefix_caching", caching}})
        .Set(1);
    sglang_rank.gauge("cache_config_info", help, {{"page_size", size}, {"num_pages", count}}).Set(1);
    if (info.drafts > 0) drafts.emplace(vllm, sglang_rank);
  }

  Both<Gauge> gauges(const char* vllm_name, const char* sglang_name, const char* help) const {
    return {&vllm.gauge(vllm_name, help), &sglang_rank.gauge(sglang_name, help)};
  }
  Both<Counter> counters(const char* name, const char* help) const {
    return {&vllm.counter(name, help), &sglang.counter(name, help)};
  }
  Both<Histogram> histograms(const char* name, const char* help) const {
    return {&vllm.histogram(name, help), &sglang.histogram(name, help)};
  }
  Counter* finished_by(Ending ending) const {
    return &vllm.counter("request_success_total", "Choices that ended, by reason.",
                         {{"finished_reason", std::string(to_string(ending))}});
  }

  void refresh(const ServiceInfo& info, const GroupStats& stats) {
    const std::lock_guard lock(mutex);
    const Load now = describe_load(info, stats, rate);
    set(waiting, now.waiting);
    set(running, now.running);
    set(usage, now.pool_usage);
    old_usage.Set(now.pool_usage);
    used_tokens.Set(static_cast<double>(now.used_tokens));
    throughput.Set(now.tokens_per_second);
    hit_rate.Set(now.hit_rate);
    raise_to(queries, stats.prefix_queried_tokens);
    raise_to(hits, stats.prefix_hit_tokens);
    raise_to(preemptions, stats.preemptions);
    if (drafts) drafts->refresh(stats.drafts);
  }

  prometheus::Registry registry;
  Names vllm;
  Names sglang;
  Names sglang_rank;
  Buckets sizes;

  // Set at each scrape.
  Both<Gauge> waiting = gauges("num_requests_waiting", "num_queue_reqs", "Requests in the queue.");
  Both<Gauge> running = gauges("num_requests_running", "num_running_reqs", "Requests that are running.");
  Both<Gauge> usage = gauges("kv_cache_usage_perc", "token_usage", "Share of the KV pool in use, 0 to 1.");
  Gauge& old_usage = vllm.gauge("gpu_cache_usage_perc", "The older name of kv_cache_usage_perc.");
  Gauge& used_tokens = sglang_rank.gauge("num_used_tokens", "Tokens of the KV pool in use.");
  Gauge& throughput = sglang_rank.gauge("gen_throughput", "Tokens generated a second, lately.");
  Gauge& hit_rate = sglang_rank.gauge("cache_hit_rate", "Share of prompt tokens found in the prefix cache.");
  Counter& queries = vllm.counter("prefix_cache_queries_total", "Tokens looked up in the prefix cache.");
  Counter& hits = vllm.counter("prefix_cache_hits_total", "Tokens found in the prefix cache.");
  Counter& preemptions = vllm.counter("num_preemptions_total", "Times that a request was preempted.");
  std::optional<DraftSeries> drafts;

  Both<Counter> prompt_tokens = counters("prompt_tokens_total", "Prompt tokens, cached ones included.");
  Both<Counter> generated_tokens = counters("generation_tokens_total", "Tokens generated.");
  std::array<Counter*, 3> finished = {finished_by(Ending::kStop), finished_by(Ending::kLength),
                                      finished_by(Ending::kAbort)};

  Both<Histogram> first_token = histograms("time_to_first_token_seconds", "From arrival to the first token.");
  Both<Histogram> between_tokens = histograms("inter_token_latency_seconds", "From one token to the next.");
  Both<Histogram> end_to_end = histograms("e2e_request_latency_seconds", "From arrival to the end.");
  Histogram& old_between_tokens =
      sglang.histogram("time_per_output_token_seconds", "The older name of inter_token_latency_seconds.");
  Histogram& per_token =
      vllm.histogram("request_time_per_output_token_seconds", "A request's mean time between tokens.");
  Histogram& queue_time = vllm.histogram("request_queue_time_seconds", "From submission to being scheduled.");
  Histogram& prefill_time = vllm.histogram("request_prefill_time_seconds", "From then to the first token.");
  Histogram& decode_time = vllm.histogram("request_decode_time_seconds", "From the first token to the last.");
  Histogram& prompt_size = vllm.histogram("request_prompt_tokens", "Tokens in a prompt.", sizes);
  Histogram& answer_size = vllm.histogram("request_generation_tokens", "Tokens in a choice.", sizes);
  Histogram& longest_answer =
      vllm.histogram("request_max_num_generation_tokens", "Tokens in a request's longest choice.", sizes);

  std::mutex mutex;  // for the rate, and for what a scrape sets
  RecentRate rate;
};

Metrics::Metrics(const Service& service, const std::string& model_name) : service_(service) {
  for (int group = 0; group < service.info().groups; ++group) {
    groups_.push_back(std::make_unique<Series>(service.info(), model_name, std::to_string(group),
                                               group == 0 ? nullptr : groups_.front().get()));
  }
}

Metrics::~Metrics() = default;

void Metrics::add_tokens(const Choice& choice, const Timeline& timeline, size_t count, Timeline::Time time) {
  Series& s = *groups_[timeline.group];
  add(s.generated_tokens, count);
  if (!timeline.first_token) {
    add(s.prompt_tokens, choice.prompt().tokens.size());
    observe(s.first_token, seconds(time - timeline.arrived));
  } else {
    // Tokens that come together share the wait.
    const double gap = seconds(time - timeline.last_token) / static_cast<double>(count);
    for (size_t i = 0; i < count; ++i) {
      observe(s.between_tokens, gap);
      s.old_between_tokens.Observe(gap);
    }
  }
  const std::lock_guard lock(s.mutex);
  s.rate.add(count);
}

void Metrics::add_finished(const Choice& choice, const Timeline& timeline) {
  Series& s = *groups_[timeline.group];
  s.finished[static_cast<size_t>(*choice.ending())]->Increment();
  // The times and sizes of an answer that was cut off would only blur the others'.
  if (choice.ending() == Ending::kAbort) return;

  if (!timeline.first_token) add(s.prompt_tokens, choice.prompt().tokens.size());
  observe(s.end_to_end, seconds(Clock::now() - timeline.arrived));
  s.prompt_size.Observe(static_cast<double>(choice.prompt().tokens.size()));
  const size_t made = choice.size() - timeline.replayed;
  s.answer_size.Observe(static_cast<double>(made));
  const Timeline::Time scheduled = timeline.scheduled.value_or(timeline.submitted);
  s.queue_time.Observe(seconds(scheduled - timeline.submitted));
  if (!timeline.first_token) return;
  const double decoding = seconds(timeline.last_token - *timeline.first_token);
  s.prefill_time.Observe(seconds(*timeline.first_token - scheduled));
  s.decode_time.Observe(decoding);
  if (made > 1) s.per_token.Observe(decoding / static_cast<double>(made - 1));
}

void Metrics::add_longest_choice(const Choice& choice, const Timeline& timeline) {
  groups_[timeline.group]->longest_answer.Observe(static_cast<double>(choice.size() - timeline.replayed));
}

std::vector<Load> Metrics::loads() {
  const ServiceStats stats = service_.stats();
  std::vector<Load> loads;
  for (size_t group = 0; group < groups_.size(); ++group) {
    const std::lock_guard lock(groups_[group]->mutex);
    const Series& s = *groups_[group];
    Load& load = loads.emplace_back(describe_load(service_.info(), stats.groups.at(group), s.rate));
    const auto first = s.first_token[0]->Collect().histogram;
    load.prompt_tokens = static_cast<int64_t>(s.prompt_tokens[0]->Value());
    load.generated_tokens = static_cast<int64_t>(s.generated_tokens[0]->Value());
    load.first_tokens = static_cast<int64_t>(first.sample_count);
    load.first_token_seconds = first.sample_sum;
    load.later_token_seconds = s.between_tokens[0]->Collect().histogram.sample_sum;
  }
  return loads;
}

std::string Metrics::scrape() {
  const ServiceStats stats = service_.stats();
  std::vector<MetricFamily> families;
  for (size_t group = 0; group < groups_.size(); ++group) {
    groups_[group]->refresh(service_.info(), stats.groups.at(group));
    merge(groups_[group]->registry.Collect(), families);
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace baleen
