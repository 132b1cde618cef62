#pragma once

// Tests that an operator runs against a server, which need not be baleen. docs/evaluation.md describes them.

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "client/client.h"

namespace baleen::eval {

using client::Json;

// What all of them take.
struct Setting {
  client::Endpoint endpoint;
  std::optional<double> ready_seconds;  // how long the server may take to be ready
  std::optional<int> concurrency;
  std::filesystem::path save;      // where the report goes too
  std::filesystem::path baseline;  // an earlier one
  std::filesystem::path picture;   // an SVG to write

  client::Client::Note note;
  std::FILE* terminal = nullptr;  // for progress bars, if it is one

  // Throws Error before the run for a file that could not be written after it, or that is one of the inputs.
  void check_outputs(std::vector<std::filesystem::path> inputs = {}) const;
  client::Client connect(double usual_patience = 0) const {
    return client::Client(endpoint, ready_seconds.value_or(usual_patience), note);
  }
};

// The values are exit statuses.
enum class Verdict : uint8_t { kPassed = 0, kNoResult = 3, kFailed = 4 };

struct Report {
  std::string json;  // which is also the saved run
  std::string table;
  std::string svg;
  Verdict verdict = Verdict::kPassed;
  std::string reason;  // for any other verdict
};

struct NiahOptions {
  static constexpr int kFewestWords = 10;
  static constexpr int kMostWords = 4'000'000;

  std::vector<int> words = {2000, 8000, 20000, 35000};
  std::vector<int> tokens;  // in place of `words`, if any
  std::vector<int> seeds = {0, 1, 2};
  double min_score = 8;
  int max_tokens = 2048;
  bool warm_up = true;
};
Report run_niah(const Setting& setting, const NiahOptions& options);

struct Gsm8kOptions {
  std::filesystem::path data;  // a file or a folder; empty for the hub's
  std::filesystem::path shot_data;
  std::string rows_url = "https://datasets-server.huggingface.co";
  int shots = 5;
  std::optional<int> limit;
  int max_tokens = 256;
  double min_accuracy = 0;
};
Report run_gsm8k(const Setting& setting, const Gsm8kOptions& options);

struct CompareOptions {
  std::string against;  // a second server's URL, or a saved run; empty only to save this one
  std::filesystem::path prompts;
  std::optional<int> max_tokens;
  std::optional<double> max_gap;
};
Report run_compare(const Setting& setting, const CompareOptions& options);

// Every combination of the four lists is run.
struct LoadOptions {
  std::vector<int> input_lengths = {512};
  std::vector<int> output_lengths = {128};
  std::vector<int> concurrencies;  // by default no limit
  std::vector<double> rates;       // requests a second; by default all at once
  std::optional<int> requests;
  std::filesystem::path prompts;
  std::optional<int> vocabulary;  // random prompts are then ids below this, and not words
  std::optional<uint64_t> seed;
  bool chat = false;
  std::filesystem::path saved;  // a run to show in place of a new one
};
Report run_load(const Setting& setting, const LoadOptions& options);

}  // namespace baleen::eval
