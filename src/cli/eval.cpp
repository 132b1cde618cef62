#include "cli/commands.h"
#include "eval/files.h"

namespace baleen {
namespace {

template <class Options>
void run(eval::Report (*test)(const eval::Setting&, const Options&), const Options& options,
         const Settings& settings, const Log& log) {
  eval::Setting setting = settings.eval.setting;
  if (!settings.server.api_keys.empty()) setting.endpoint.api_key = settings.server.api_keys.front();
  setting.note = [&](const std::string& line) { log.info("{}", line); };
  setting.terminal = settings.log.json ? nullptr : stderr;
  const eval::Report report = test(setting, options);
  fmt::print("{}", settings.json ? report.json + "\n" : report.table);
  if (!setting.save.empty()) eval::replace_file(setting.save, report.json + "\n");
  if (!setting.picture.empty()) eval::replace_file(setting.picture, report.svg);
  if (report.verdict != eval::Verdict::kPassed)
    throw FailedTest(static_cast<int>(report.verdict), report.reason);
}

}  // namespace

void run_eval_niah(Settings settings, const Log& log) {
  run(eval::run_niah, settings.eval.niah, settings, log);
}

void run_eval_gsm8k(Settings settings, const Log& log) {
  run(eval::run_gsm8k, settings.eval.gsm8k, settings, log);
}

void run_eval_compare(Settings settings, const Log& log) {
  const eval::CompareOptions& options = settings.eval.compare;
  if (options.against.empty() && (options.max_gap || (settings.eval.setting.save.empty() && !settings.json)))
    misuse("eval compare needs --against, a second server or a saved run; --save makes one");
  run(eval::run_compare, options, settings, log);
}

void run_bench_serve(Settings settings, const Log& log) {
  const eval::LoadOptions& options = settings.eval.load;
  if (options.vocabulary && (options.chat || !options.prompts.empty()))
    misuse("--random-vocab goes with neither --chat nor --prompts");
  run(eval::run_load, options, settings, log);
}

}  // namespace baleen
