#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/exchange_bench.h"
#include "bench/experts_bench.h"
#include "bench/model_bench.h"
#include "bench/overlap_bench.h"
#include "bench/rebalance_bench.h"
#include "bench/route_bench.h"
#include "bench/speed_options.h"
#include "bench/transfer_bench.h"
#include "cli/balance.h"
#include "cli/draft_flags.h"
#include "cli/expert_flags.h"
#include "cli/hand_off_flags.h"
#include "cli/launch/options.h"
#include "cli/loading.h"
#include "cli/rank_flags.h"
#include "eval/eval.h"
#include "router/options.h"
#include "server/log.h"
#include "server/server.h"

namespace baleen {

struct ChatOptions {
  std::string url;  // of a server to talk to; empty to load the model here
  std::string system;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<uint64_t> seed;
};

struct PlanOptions {
  std::optional<size_t> device_bytes;  // stands for the device
  std::optional<int> gpus;
  ProjectionOptions projection;
};

struct EvalOptions {
  eval::Setting setting;
  eval::NiahOptions niah;
  eval::Gsm8kOptions gsm8k;
  eval::CompareOptions compare;
  eval::LoadOptions load;
};

// Everything that flags can set. A command reads the parts whose flags it takes.
struct Settings {
  ModelOptions model;
  RankFlags ranks;       // as given; `model` has what they mean
  ExpertFlags placing;   // likewise
  DraftFlags drafting;   // likewise
  HandOffFlags handing;  // likewise, with `hand_off`
  ServedHandOff hand_off;
  TextOptions text;
  ServerOptions server;
  std::vector<std::string> served_names;
  std::filesystem::path dump_folder = "/tmp";  // for the expert recorder
  router::Options router;
  ChatOptions chat;
  PlanOptions plan;
  BalanceOptions balance;
  EvalOptions eval;
  ModelBenchOptions bench;
  ExchangeBenchOptions exchange;
  ExpertsBenchOptions experts;
  KernelsBenchOptions kernels;
  RankBenchOptions rank;
  OverlapBenchOptions overlap;
  RebalanceBenchOptions rebalance;
  TransferBenchOptions transfer;
  RouteBenchOptions route;
  launch::Options launch;
  std::filesystem::path profile;
  bool json = false;
  bool verify_kernels = false;
  bool exit_with_stdin = false;
  bool deterministic = false;
  LogOptions log;

  std::vector<std::string> notes;       // for the log: each flag that has no effect, and why
  std::vector<std::string> load_flags;  // those given that concern loading a model, other than its name

  // Then the flags about ranks are left unread, as each layout gives them its own meaning.
  bool lists_layouts() const { return plan.gpus && !ranks.tensor_size && !ranks.data_size && !ranks.sides; }
};

}  // namespace baleen
