#include "engine/messages.h"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace baleen {
namespace {

template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

// A structured binding must name every field, so a new one cannot be left behind on its way to another node.
auto fields_of(Is<SamplingParams> auto& value) {
  auto& [temperature, top_k, top_p, min_p, repetition, frequency, presence, logit_bias, seed] = value;
  return std::tie(temperature, top_k, top_p, min_p, repetition, frequency, presence, logit_bias, seed);
}
auto fields_of(Is<KvClaim> auto& value) {
  auto& [key, host, port] = value;
  return std::tie(key, host, port);
}
auto fields_of(Is<Request> auto& value) {
  auto& [prompt, sampling, max_tokens, min_tokens, stop_tokens, logprobs, prompt_logprobs, priority, forced,
         offer, claim, mask] = value;
  return std::tie(prompt, sampling, max_tokens, min_tokens, stop_tokens, logprobs, prompt_logprobs, priority,
                  forced, offer, claim, mask);
}
auto fields_of(Is<Arrival> auto& value) {
  auto& [id, request] = value;
  return std::tie(id, request);
}
auto fields_of(Is<transfer::Source> auto& value) {
  auto& [card, lease, slices] = value;
  return std::tie(card, lease, slices);
}
auto fields_of(Is<transfer::Manifest> auto& value) {
  auto& [source, papers] = value;
  return std::tie(source, papers);
}
auto fields_of(Is<HandOffEvent> auto& value) {
  auto& [kind, id, failure, manifest, bytes] = value;
  return std::tie(kind, id, failure, manifest, bytes);
}
auto fields_of(Is<NextMask> auto& value) {
  auto& [id, words] = value;
  return std::tie(id, words);
}
auto fields_of(Is<Mail> auto& value) {
  auto& [arrivals, cancellations, flush, stop, controls, round, directives, moving, hand_offs, masks] = value;
  return std::tie(arrivals, cancellations, flush, stop, controls, round, directives, moving, hand_offs,
                  masks);
}
auto fields_of(Is<PoolInput> auto& value) {
  auto& [first_pages, segments] = value;
  return std::tie(first_pages, segments);
}
auto fields_of(Is<LaneInput> auto& value) {
  auto& [tokens, positions, pools, requests, generated_rows, samples, sources, following, given, kept] =
      value;
  return std::tie(tokens, positions, pools, requests, generated_rows, samples, sources, following, given,
                  kept);
}
auto fields_of(Is<History> auto& value) {
  auto& [seat, prompt_length, tokens] = value;
  return std::tie(seat, prompt_length, tokens);
}
auto fields_of(Is<StepInput> auto& value) {
  auto& [lanes, pages, biases, masks, histories, draws, drafting] = value;
  auto& [first_lane, second_lane] = lanes;
  return std::tie(first_lane, second_lane, pages, biases, masks, histories, draws, drafting);
}
auto fields_of(Is<Order> auto& value) {
  auto& [agreement, input] = value;
  return std::tie(agreement, input);
}
auto fields_of(Is<ScoredToken> auto& value) {
  auto& [token, logprob, rank, top] = value;
  return std::tie(token, logprob, rank, top);
}
auto fields_of(Is<Papers> auto& value) {
  auto& [prompt, numerics, alternatives, last_state, prompt_scores, cached_tokens] = value;
  return std::tie(prompt, numerics, alternatives, last_state, prompt_scores, cached_tokens);
}
auto fields_of(Is<Update> auto& value) {
  auto& [prompt_scores, tokens, finish, error, hand_off_failed, group, cached_tokens, scheduled, time] =
      value;
  return std::tie(prompt_scores, tokens, finish, error, hand_off_failed, group, cached_tokens, scheduled,
                  time);
}
auto fields_of(Is<std::pair<RequestId, Update>> auto& value) { return std::tie(value.first, value.second); }
auto fields_of(Is<Report> auto& value) {
  auto& [group, arrivals, stats, step_kinds, updates] = value;
  return std::tie(group, arrivals, stats, step_kinds, updates);
}

template <class T>
concept HasFields = requires(T& value) { fields_of(value); };

template <class T>
void put(ByteWriter& out, const T& value) {
  if constexpr (HasFields<T>) {
    std::apply([&](const auto&... field) { (put(out, field), ...); }, fields_of(value));
  } else if constexpr (requires { fields_of(value.front()); }) {
    out.write(value.size());
    for (const auto& element : value) put(out, element);
  } else if constexpr (requires { fields_of(value.value()); }) {
    out.write(value.has_value());
    if (value) put(out, *value);
  } else {
    out.write(value);
  }
}

template <class T>
void get(ByteReader& in, T& value) {
  if constexpr (HasFields<T>) {
    std::apply([&](auto&... field) { (get(in, field), ...); }, fields_of(value));
  } else if constexpr (requires { fields_of(value.front()); }) {
    for (auto left = in.read<size_t>(); left > 0; --left) get(in, value.emplace_back());
  } else if constexpr (requires { fields_of(value.value()); }) {
    if (in.read<bool>()) get(in, value.emplace());
  } else {
    in.read_into(value);
  }
}

void shift_times(Report& report, Update::Clock::duration by) {
  for (auto& [id, update] : report.updates) {
    update.time += by;
    if (update.scheduled) *update.scheduled += by;
  }
}

}  // namespace

void Mail::append(Mail&& later) {
  std::ranges::move(later.arrivals, std::back_inserter(arrivals));
  std::ranges::copy(later.cancellations, std::back_inserter(cancellations));
  flush |= later.flush;
  stop |= later.stop;
  if (later.controls) controls = later.controls;
  round = std::max(round, later.round);
  std::ranges::copy(later.directives, std::back_inserter(directives));
  if (later.moving) moving = later.moving;
  std::ranges::move(later.hand_offs, std::back_inserter(hand_offs));
  std::ranges::move(later.masks, std::back_inserter(masks));
}

void encode(ByteWriter& out, const Mail& mail) { put(out, mail); }
void encode(ByteWriter& out, const Order& order) { put(out, order); }
void encode(ByteWriter& out, const Papers& papers) { put(out, papers); }
void encode(ByteWriter& out, Report report) {
  shift_times(report, -Update::Clock::now().time_since_epoch());
  put(out, report);
}

void decode(ByteReader& in, Mail& mail) { get(in, mail); }
void decode(ByteReader& in, Order& order) { get(in, order); }
void decode(ByteReader& in, Papers& papers) { get(in, papers); }
void decode(ByteReader& in, Report& report) {
  get(in, report);
  shift_times(report, Update::Clock::now().time_since_epoch());
}

}  // namespace baleen
