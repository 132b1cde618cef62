#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "bench/verify.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

Json layout_json(const Layout& layout) {
  return {{"ranks", layout.ranks()},
          {"groups", layout.groups},
          {"group_size", layout.group_size},
          {"expert_slices", layout.expert_slices},
          {"nodes", layout.nodes}};
}

// Where no layer differs, this is the rank that reported the answer.
int first_rank(const Verdict& verdict) {
  return verdict.first_layer ? verdict.first_layer->ranks.front()
                             : verdict.layout.layout().group_ranks(verdict.answers.front().group).first;
}

}  // namespace

std::string summary(const Verdict& verdict) {
  if (verdict.same() && verdict.own_reference()) {
    return "the layout gives the same bits each time; it is its own reference, so its slicing was not tested";
  }
  if (verdict.same()) return "the layout gives the reference's bits";
  if (const auto& first = verdict.first_layer) {
    return fmt::format(
        "the layout first differs after layer {} on rank {}, at position {} of request {}{}", first->layer,
        first_rank(verdict), first->position, first->request,
        first->ranks.size() > 1 ? fmt::format(" (in all, {})", describe_ranks(first->ranks)) : "");
  }
  return fmt::format(
      "the layout first differs on rank {}, {}", first_rank(verdict),
      verdict.only_untraced
          ? "and only in steps that are not traced, so the fault is in graphs or comes and goes"
          : "after the last layer: in the output head or in sampling");
}

std::string to_table(const Verdict& verdict) {
  std::string text = fmt::format(
      "Layout:     {}\nReference:  {}\nNumerics:   {}\nCompared:   {} requests, {} tokens, {} hidden "
      "states\n",
      describe_layout(verdict.layout), describe_layout(verdict.reference), verdict.numerics, verdict.requests,
      verdict.tokens, verdict.rows);
  const char* label = "Steps:";
  for (const auto& [kind, count] : verdict.steps) {
    text += fmt::format("{:<12}{} {}\n", std::exchange(label, ""), count, describe(kind));
  }
  if (!verdict.unreached.empty()) text += fmt::format("Not run:    {}\n", fmt::join(verdict.unreached, ", "));
  if (!verdict.answers.empty()) {
    const AnswerDifference& first = verdict.answers.front();
    text += fmt::format("Answers:    {} differ. In request {}, of group {}, {}\n", verdict.answers.size(),
                        first.request, first.group, first.what);
  }
  return text + fmt::format("\n{}: {}\n", verdict.same() ? "SAME" : "DIFFERENT", summary(verdict));
}

std::string to_json(const Verdict& verdict) {
  Json steps = Json::array();
  for (const auto& [kind, count] : verdict.steps) {
    steps.push_back({{"exchange", kind.exchange ? Json(name_of(*kind.exchange)) : Json()},
                     {"split", kind.split},
                     {"graph", kind.graph},
                     {"count", count}});
  }
  Json difference;
  if (const auto& first = verdict.first_layer) {
    difference = {{"layer", first->layer},
                  {"rank", first_rank(verdict)},
                  {"ranks", first->ranks},
                  {"request", first->request},
                  {"position", first->position}};
  } else if (!verdict.same()) {
    difference = {
        {"layer", nullptr}, {"rank", first_rank(verdict)}, {"request", verdict.answers.front().request}};
  }
  return Json{{"version", 1},
              {"same", verdict.same()},
              {"summary", summary(verdict)},
              {"layout", layout_json(verdict.layout.layout())},
              {"reference", layout_json(verdict.reference.layout())},
              {"own_reference", verdict.own_reference()},
              {"numerics", verdict.numerics},
              {"requests", verdict.requests},
              {"tokens", verdict.tokens},
              {"hidden_states", verdict.rows},
              {"steps", steps},
              {"not_run", verdict.unreached},
              {"differing_answers", verdict.answers.size()},
              {"first_difference", difference}}
             .dump(2) +
         "\n";
}

}  // namespace baleen
