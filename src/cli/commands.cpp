#include "cli/commands.h"

#include <fmt/ranges.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <thread>

#include "engine/build_name.h"
#include "profile/profile.h"

namespace baleen {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

std::vector<FlagGroup> with_model_flags(std::vector<FlagGroup> groups) {
  std::ranges::move(model_flags(), std::back_inserter(groups));
  groups.push_back(general_flags());
  return groups;
}

Command client_command(std::string_view name, std::string_view summary, FlagGroup own,
                       decltype(Command::run) run, std::vector<Command::StandIn> variables = {}) {
  for (const char* key : {"OPENAI_API_KEY", "VLLM_API_KEY", "BALEEN_API_KEY"})
    variables.push_back({key, "--api-key"});
  return {.name = name,
          .summary = summary,
          .groups = {std::move(own), client_flags(), general_flags()},
          .run = run,
          .takes_model = false,
          .variables = std::move(variables)};
}

std::string overview(const std::vector<Command>& commands) {
  std::string text = "Usage: baleen COMMAND [MODEL] [FLAGS]\n\n";
  for (const Command& command : commands) text += fmt::format("  {:<17}{}\n", command.name, command.summary);
  return text +
         "\n`baleen COMMAND --help` lists a command's flags, and `baleen --flags` all of them as Markdown.\n"
         "`baleen --version` prints the version.\n";
}

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

int report(int status, std::string_view message) {
  // A full pipe that nobody reads must not keep a failed server from exiting.
  pollfd ready{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&ready, 1, 1000) != 0) std::fputs(fmt::format("baleen: {}\n", message).c_str(), stderr);
  return status;
}

int run_command(const Command& command, std::span<const std::string> words,
                std::span<const std::string> environment) {
  if (std::ranges::any_of(words, asks_for_help)) {
    fmt::print("{}", help_text(command));
    return 0;
  }
  Settings settings;
  try {
    settings = parse_settings(command, words, environment);
  } catch (const Error& error) {
    return report(kMisused, fmt::format("{}\nSee `baleen {} --help`.", error.what(), command.name));
  }
  try {
    const Log log(settings.log);
    for (const std::string& note : settings.notes) log.info("{}", note);
    if (!settings.profile.empty() && command.run != run_plan)
      settings.model.profile = std::make_shared<Profile>(settings.profile);
    command.run(settings, log);
    if (const Profile* profile = settings.model.profile.get()) {
      profile->write();
      for (const std::string& line : profile->summary()) log.info("Profile: {}", line);
    }
    require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to standard output");
    return 0;
  } catch (const std::exception& error) {
    int status = dynamic_cast<const UsageError*>(&error) != nullptr ? kMisused : kFailed;
    if (const auto* test = dynamic_cast<const FailedTest*>(&error)) status = test->status();
    std::fflush(stdout);
    if (!settings.log.json) return report(status, error.what());
    Log({.json = true}).error("{}", error.what());
    return status;
  }
}

}  // namespace

void stop_at_end_of_stdin() {
  std::thread([] {
    std::array<char, 256> ignored;
    for (ssize_t got = 1; got > 0 || (got < 0 && errno == EINTR);)
      got = read(STDIN_FILENO, ignored.data(), ignored.size());
    kill(getpid(), SIGTERM);
  }).detach();
}

std::vector<Command> all_commands() {
  return {
      {"serve", "Serve a model through the OpenAI API",
       with_model_flags({listening_flags(), server_flags(), text_flags()}), run_serve},
      {"route", "Serve the same API over prefill and decode servers, or over replicas", route_flags(),
       run_route, false},
      {.name = "launch",
       .summary = "Start a recipe's prefill and decode servers and their router, here or on a cluster",
       .groups = launch_flags(),
       .run = run_launch,
       .takes_model = false,
       .operand = {"[RECIPES]", "--recipes"}},
      {"plan", "Show what serve would allocate, from config.json alone", with_model_flags(plan_flags()),
       run_plan},
      {.name = "balance",
       .summary = "Place experts on ranks so that a recorded load is even",
       .groups = {balance_flags(), general_flags()},
       .run = run_balance,
       .takes_model = false,
       .operand = {"COUNTS...", "--counts"}},
      {"chat", "Talk to a model in the terminal", with_model_flags({chat_flags(), text_flags()}), run_chat},
      {"verify", "Check that a layout gives the bits of the fewest ranks with its slicing",
       with_model_flags({verify_flags()}), run_verify},
      client_command("eval niah", "Check that a server recalls ten words from long prompts", niah_flags(),
                     run_eval_niah,
                     {{"NIAH_URL", "--base-url"},
                      {"NIAH_MODEL", "--model"},
                      {"NIAH_WORDS", "--words"},
                      {"NIAH_TOKENS", "--tokens"},
                      {"NIAH_SEEDS", "--seeds"},
                      {"NIAH_MAXTOK", "--max-tokens"},
                      {"NIAH_TIMEOUT", "--timeout"},
                      {"NIAH_WARMUP", "--warmup"},
                      {"NIAH_MIN_SCORE", "--min-score"}}),
      client_command("eval gsm8k", "Measure a server's accuracy on GSM8K", gsm8k_flags(), run_eval_gsm8k),
      client_command("eval compare",
                     "Compare a server's tokens and log-probabilities with another's, or a saved run's",
                     compare_flags(), run_eval_compare),
      client_command("bench serve", "Measure a server's throughput and latency under load", load_flags(),
                     run_bench_serve),
      {"bench model", "Time prefill and decode beside the device's bound",
       with_model_flags({model_bench_flags()}), run_bench_model},
      {"bench kernels",
       "Time and check each hot operation at the models' shapes, beside its bound and cuBLASLt",
       {kernels_bench_flags(), general_flags()},
       run_bench_kernels,
       false},
      {"bench rank", "Time one rank's share of a wide layout, without the network",
       with_model_flags({rank_bench_flags()}), run_bench_rank},
      {"bench exchange",
       "Time dispatch and combine by mode, width and tokens",
       {exchange_bench_flags(), general_flags()},
       run_bench_exchange,
       false},
      {"bench experts",
       "Time a layer's experts by format, width and load, beside the device's bound",
       {experts_bench_flags(), general_flags()},
       run_bench_experts,
       false},
      {"bench overlap", "Time dual-batch overlap between nodes that a slow link joins",
       with_model_flags({overlap_bench_flags()}), run_bench_overlap},
      {"bench rebalance", "Time decoding while experts' load is recorded, and while every expert moves",
       with_model_flags({rebalance_bench_flags()}), run_bench_rebalance},
      {"bench transfer",
       "Time a prompt's KV on its way between two servers, beside UCX alone",
       {transfer_bench_flags(), general_flags()},
       run_bench_transfer,
       false},
      {"bench route",
       "Measure the delay that the router adds, and its memory under many streams",
       {route_bench_flags(), general_flags()},
       run_bench_route,
       false},
  };
}

Command command_named(std::string_view name) {
  const std::vector<Command> all = all_commands();
  return *std::ranges::find(all, name, &Command::name);
}

int run_program(std::span<const std::string> words, std::span<const std::string> environment) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) return report(kMisused, "no command was given\n" + overview(commands));
  if (words[0] == "--version" || words[0] == "-v") {
    fmt::print("baleen {}\n", build_name());
    return 0;
  }
  if (words[0] == "--flags") {
    fmt::print("{}", flag_reference(commands));
    return 0;
  }
  std::vector<std::string> names;
  for (const Command& command : commands) {
    const size_t length = command.name.find(' ') == std::string_view::npos ? 1 : 2;
    if (words.size() >= length && command.name == (length == 1 ? words[0] : words[0] + " " + words[1])) {
      return run_command(command, words.subspan(length), environment);
    }
    names.emplace_back(command.name);
  }
  const bool family = words[0] == "bench" || words[0] == "eval";
  if (words[0] == "help" || asks_for_help(words[0]) || (family && asks_for_help(words.back()))) {
    fmt::print("{}", overview(commands));
    return 0;
  }
  if (family) std::erase_if(names, [&](const std::string& name) { return !name.starts_with(words[0]); });
  const std::string hint =
      family ? fmt::format("; did you mean {}?", fmt::join(names, ", ")) : suggestion(words[0], names);
  return report(kMisused, fmt::format("unknown command {:.80?}{}\n{}", words[0], hint, overview(commands)));
}

}  // namespace baleen
