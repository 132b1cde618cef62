#include <nlohmann/json.hpp>

#include "cli/launch/child.h"
#include "cli/launch/slurm.h"
#include "cli/launch/words.h"
#include "eval/files.h"

namespace baleen::launch {
namespace {

using client::Json;

struct Forecast {
  std::string report;  // as `baleen plan` gives it
  std::string note;    // why there is none, or why it does not fit
  bool fails = false;
};

Forecast plan_here(const Launch& launch, Process planner, bool json) {
  const Options& options = launch.options();
  const Deployment& deployment = launch.deployment;
  const bool elsewhere = options.slurm || !options.manifests.empty();
  if (elsewhere && deployment.on_gpus && !deployment.gpu_bytes)
    return {.note = "not planned here; --gpu-memory says what the GPUs have"};
  if (deployment.on_gpus && (elsewhere || options.gpu_bytes))
    planner.words.push_back(fmt::format("--gpu-memory={}", deployment.gpu_bytes.value_or(0)));
  if (json) planner.words.emplace_back("--json");
  planner.words.emplace_back("--log-level=error");
  Output output = output_of(direct_command(planner), launch.inherited());
  output.err.erase(output.err.find_last_not_of('\n') + 1);
  if (constexpr std::string_view kName = "baleen: "; output.err.starts_with(kName))
    output.err.erase(0, kName.size());
  if (output.status == 0) return {output.out};
  // The model may be only where the job will run.
  const bool unread = output.out.empty() && elsewhere && !std::filesystem::exists(deployment.model_path);
  return {output.out, (unread ? "not planned here: " : "") + output.err, !unread};
}

std::string shown(const std::string& name, const std::string& value) {
  return is_secret(name) ? "(hidden)" : value;
}

std::vector<std::pair<std::string, CommandLine>> commands_of(const Launch& launch, const Job& job) {
  std::vector<std::pair<std::string, CommandLine>> commands;
  const auto add = [&](const Process& process, bool direct = false) {
    const bool pod = !launch.options().manifests.empty();
    CommandLine line =
        direct || pod ? direct_command(process) : command_of(process, launch.deployment, launch.settings);
    if (pod) line.words.front() = "baleen";
    for (auto& [name, value] : line.variables) value = shown(name, value);
    commands.emplace_back(process.name, std::move(line));
  };
  if (launch.options().slurm && !is_in_allocation(launch.inherited()))
    commands.emplace_back("job", CommandLine{sbatch_words(launch)});
  for (const Process& node : job.nodes) add(node);
  add(job.router);
  if (job.benchmark) add(*job.benchmark, true);
  return commands;
}

Json json_of(const Launch& launch, const Job& job, std::span<const Forecast> plans) {
  const Deployment& deployment = launch.deployment;
  Json json = {{"version", 1},
               {"model", deployment.recipe.name},
               {"model_path", deployment.model_path},
               {"device", deployment.device},
               {"url", job.router.url},
               {"env", Json::object()},
               {"inherited", Json::object()}};
  for (const auto& [what, given] : deployment.choices)
    json["choices"][what] = {{"value", given.text()}, {"from", given.name}};
  for (const auto& [name, value] : deployment.variables.in_use()) {
    json[value.tier == Tier::kInherited ? "inherited" : "env"][name] = {{"value", shown(name, value.text)},
                                                                        {"from", name_of(value.tier)}};
  }
  for (size_t side = 0; side < plans.size(); ++side) {
    const Role& role = deployment.roles[side];
    Json& own = json["roles"][role.name] = {{"servers", role.servers},
                                            {"nodes", role.layout.nodes},
                                            {"ranks", role.layout.ranks()},
                                            {"dp_size", role.layout.groups},
                                            {"tp_size", role.layout.group_size},
                                            {"exchange_mode", role.exchange},
                                            {"plan", client::parse_json(plans[side].report)},
                                            {"plan_note", plans[side].note}};
    for (const auto& [words, origin] : role.flags)
      own["flags"].push_back({{"words", words}, {"from", origin}});
  }
  for (const auto& [name, line] : commands_of(launch, job))
    json["commands"].push_back({{"name", name}, {"argv", line.words}, {"env", Json(line.variables)}});
  return json;
}

std::string text_of(const Launch& launch, const Job& job, std::span<const Forecast> plans) {
  const Deployment& deployment = launch.deployment;
  std::string text;
  const auto row = [&](const std::string& value, const std::string& origin) {
    text += fmt::format("  {:<60}  # {}\n", eval::printable(value), origin);
  };
  text += "Choices\n";
  for (const auto& [what, given] : deployment.choices)
    row(fmt::format("{}: {}", what, given.text()), given.name);
  text += "\nVariables (inherited < recipe < submission)\n";
  for (const auto& [name, value] : deployment.variables.in_use())
    row(name + "=" + quoted(Words{shown(name, value.text)}),
        value.tier == Tier::kRecipe ? "recipe: " + value.origin : value.origin);
  for (size_t side = 0; side < plans.size(); ++side) {
    const Role& role = deployment.roles[side];
    text += fmt::format("\n{}: {}\n", role.name, role.describe());
    for (const auto& [words, origin] : role.flags) row(quoted(words), origin);
    text +=
        fmt::format("\n{}{}{}", plans[side].report, plans[side].note, plans[side].note.empty() ? "" : "\n");
  }
  for (const auto& [name, line] : commands_of(launch, job)) {
    text += fmt::format("\n# {}\n", name);
    for (const auto& [variable, value] : line.variables)
      text += fmt::format("{}={} ", variable, quoted(Words{value}));
    text += quoted(line.words) + "\n";
  }
  return text;
}

std::vector<Forecast> plans_of(const Launch& launch, const Job& job, bool json) {
  std::vector<Forecast> plans;
  for (const Process& planner : job.planners()) plans.push_back(plan_here(launch, planner, json));
  return plans;
}

void require_fit(const Launch& launch, std::span<const Forecast> plans) {
  for (size_t side = 0; side < plans.size(); ++side)
    require(!plans[side].fails, "the plan of {}: {}", launch.deployment.roles[side].name, plans[side].note);
}

}  // namespace

void check_plans_here(const Launch& launch, const Job& job) {
  const std::vector<Forecast> plans = plans_of(launch, job, false);
  require_fit(launch, plans);
  for (size_t side = 0; side < plans.size(); ++side)
    launch.log.info("The memory of {}: {}", launch.deployment.roles[side].name,
                    plans[side].note.empty() ? "it fits" : plans[side].note);
}

void show(const Launch& launch, const Job& job) {
  const std::vector<Forecast> plans = plans_of(launch, job, launch.settings.json);
  fmt::print("{}", launch.settings.json ? eval::dump(json_of(launch, job, plans), 1) + "\n"
                                        : text_of(launch, job, plans));
  require_fit(launch, plans);
}

}  // namespace baleen::launch
