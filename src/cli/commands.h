#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/command.h"

namespace baleen {

std::vector<Command> all_commands();
Command command_named(std::string_view name);  // which must be one of those

// For --exit-with-stdin.
void stop_at_end_of_stdin();

// A test of a server that has run and not passed.
class FailedTest : public Error {
 public:
  FailedTest(int status, const std::string& reason) : Error(reason), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// The whole program. Returns the exit status: 0, 1 for a failure, 2 for a fault in the command line, or a
// FailedTest's.
int run_program(std::span<const std::string> words, std::span<const std::string> environment);

void run_serve(Settings settings, const Log& log);
void serve_on(const BackendOpener& open, Settings settings, const Log& log);
void run_route(Settings settings, const Log& log);
void run_launch(Settings settings, const Log& log);
void run_plan(Settings settings, const Log& log);
void run_balance(Settings settings, const Log& log);
void run_chat(Settings settings, const Log& log);
void run_verify(Settings settings, const Log& log);
void run_eval_niah(Settings settings, const Log& log);
void run_eval_gsm8k(Settings settings, const Log& log);
void run_eval_compare(Settings settings, const Log& log);
void run_bench_serve(Settings settings, const Log& log);
void run_bench_model(Settings settings, const Log& log);
void run_bench_kernels(Settings settings, const Log& log);
void run_bench_rank(Settings settings, const Log& log);
void run_bench_exchange(Settings settings, const Log& log);
void run_bench_experts(Settings settings, const Log& log);
void run_bench_overlap(Settings settings, const Log& log);
void run_bench_rebalance(Settings settings, const Log& log);
void run_bench_transfer(Settings settings, const Log& log);
void run_bench_route(Settings settings, const Log& log);

template <class Result>
void print_report(const Result& result, const Settings& settings) {
  const std::string report = settings.json ? to_json(result) : to_table(result);
  fmt::print("{}{}", report, report.ends_with('\n') ? "" : "\n");
}

}  // namespace baleen
