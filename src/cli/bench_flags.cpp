// The flags of the commands that report.

#include "cli/flags.h"

namespace baleen {
namespace {

void set_modes(const Argument& a, Settings& s) {
  s.exchange.modes.clear();
  for (const std::string& value : a.values) {
    const size_t choice = Argument{
        a.name, {value}}.choice({"low_latency", "high_throughput", "low-latency", "high-throughput"});
    s.exchange.modes.push_back(choice % 2 == 0 ? ExchangeMode::kLowLatency : ExchangeMode::kHighThroughput);
  }
}

void set_formats(const Argument& a, Settings& s) {
  constexpr DType kFormats[] = {DType::kMxfp4, DType::kInt4, DType::kInt8, DType::kFp8, DType::kBf16};
  s.experts.formats.clear();
  for (const std::string& value : a.values)
    s.experts.formats.push_back(
        kFormats[Argument{a.name, {value}}.choice({"mxfp4", "int4", "int8", "fp8", "bf16"})]);
}

}  // namespace

Flag json_flag() {
  return {"--json", "", "Print JSON in place of the table", [](auto& a, auto& s) { s.json = a.on(); }};
}

FlagGroup verify_flags() {
  return {"Report",
          {{"--kernels", "", "Compare each of the device's operations with the CPU's, in place of a layout",
            [](auto& a, auto& s) { s.verify_kernels = a.on(); }},
           json_flag()}};
}

FlagGroup model_bench_flags() {
  return {"Model benchmark",
          {
              {"--prefill-tokens", "N",
               "The prefill prompt's length (default 2048, or 512 on the CPU; 0 skips prefill)",
               [](auto& a, auto& s) { s.bench.prefill_tokens = a.integer(0); }},
              {"--batch-sizes", "N...", "Decode at each of these (default 1 32)",
               [](auto& a, auto& s) { s.bench.batches = a.integers(1); }},
              {"--prompt-tokens", "N", "Each prompt's length before decoding (default 128)",
               [](auto& a, auto& s) { s.bench.prompt_tokens = a.integer(1); }},
              {"--decode-steps", "N", "Steps to time (default 128, or 16 on the CPU)",
               [](auto& a, auto& s) { s.bench.decode_steps = a.integer(1); }},
              {"--repeats", "N", "Report the median of this many runs (default 3)",
               [](auto& a, auto& s) { s.bench.repeats = a.integer(1); }},
              json_flag(),
          }};
}

FlagGroup kernels_bench_flags() {
  return {"Kernels benchmark",
          {
              {"--shapes", "MODEL...", "Any of v3, v4-pro and v2-lite (default: all, or v2-lite on the CPU)",
               [](auto& a, auto& s) { s.kernels.shapes = a.texts(); }},
              {"--operations", "NAME...",
               "Any of linear, mlp, experts, route, combine, norm, mix, decode, prefill, select and sample "
               "(default: all)",
               [](auto& a, auto& s) { s.kernels.operations = a.texts(); }},
              {"--rows", "N...",
               "Time these numbers of rows, or of rows for each expert (default: each operation's own)",
               [](auto& a, auto& s) { s.kernels.rows = a.integers(1); }},
              {"--cublaslt", "", "Time dense products in cuBLASLt too, if the loader finds it (default)",
               [](auto& a, auto& s) { s.kernels.library = a.on(); }},
              {"--repeats", "N", "Report the median of this many runs (default 5)",
               [](auto& a, auto& s) { s.kernels.repeats = a.integer(1, 1000); }},
              device_flag(),
              kernel_set_flag(),
              threads_flag(),
              json_flag(),
          }};
}

FlagGroup rank_bench_flags() {
  return {
      "Rank benchmark",
      {
          {"--prefill-tokens", "N", "In a prefill step (default 4096, or 256 on the CPU; 0 skips prefill)",
           [](auto& a, auto& s) { s.rank.prefill_tokens = a.integer(0, 1 << 17); }},
          {"--batch-sizes", "N...", "Decode each of these numbers of requests (default 32 128)",
           [](auto& a, auto& s) { s.rank.batches = a.integers(1); }},
          {"--prompt-tokens", "N", "Each prompt's length (default 2000)",
           [](auto& a, auto& s) { s.rank.prompt_tokens = a.integer(1, 1 << 24); }},
          {"--decode-steps", "N", "Steps in a run (default 8)",
           [](auto& a, auto& s) { s.rank.steps = a.integer(1, 10000); }},
          {"--repeats", "N", "Report the median of this many runs (default 3)",
           [](auto& a, auto& s) { s.rank.repeats = a.integer(1, 1000); }},
          json_flag(),
      }};
}

FlagGroup exchange_bench_flags() {
  return {
      "Exchange benchmark",
      {
          {"--modes", "MODE...", "low_latency, high_throughput, or both (default)", set_modes},
          {"--ranks", "N...", "Exchange among each of these numbers of ranks (default 2 8)",
           [](auto& a, auto& s) { s.exchange.ranks = a.integers(2); }},
          {"--nodes", "N...", "Divide them into this many nodes, within this process (default 1 2)",
           [](auto& a, auto& s) { s.exchange.nodes = a.integers(1); }},
          {"--tokens", "N...", "Each rank's tokens (default 1 128)",
           [](auto& a, auto& s) { s.exchange.tokens = a.integers(1); }},
          {"--hidden-size", "N", "A token's width (default 7168)",
           [](auto& a, auto& s) { s.exchange.hidden = a.integer(1); }},
          {"--experts", "N", "Default 256", [](auto& a, auto& s) { s.exchange.experts = a.integer(1); }},
          {"--expert-groups", "N", "Routing groups, of which a token keeps half (default 8)",
           [](auto& a, auto& s) { s.exchange.groups = a.integer(1); }},
          {"--picks", "N", "Experts for each token (default 8)",
           [](auto& a, auto& s) { s.exchange.picks = a.integer(1); }},
          {"--activation-dtype", "TYPE", "What dispatch carries: fp8 (default) or bf16",
           [](auto& a, auto& s) { s.exchange.fp8 = a.choice({"fp8", "bf16"}) == 0; }},
          {"--expert-width", "N",
           "Time the checks in a layer with experts this wide (default 2048; on the CPU 0, which skips it)",
           [](auto& a, auto& s) { s.exchange.expert_width = a.integer(0); }},
          {"--repeats", "N", "Report the median of this many runs (default 5)",
           [](auto& a, auto& s) { s.exchange.repeats = a.integer(1); }},
          device_flag(),
          kernel_set_flag(),
          threads_flag(),
          {"--ranks-per-gpu", "N", "Put this many ranks on each GPU (default: all on one)",
           [](auto& a, auto& s) { s.model.ranks_per_gpu = a.integer(1, Layout::kMaxRanks); }},
          json_flag(),
      }};
}

FlagGroup experts_bench_flags() {
  return {
      "Experts benchmark",
      {
          {"--formats", "TYPE...", "Any of mxfp4 (default), int4, int8, fp8 and bf16", set_formats},
          {"--expert-widths", "N...", "Time experts of each of these widths (default 3072 384)",
           [](auto& a, auto& s) { s.experts.widths = a.integers(1); }},
          {"--rows-per-expert", "N...", "At each of these mean loads (default 1 8 32, or none with --tokens)",
           [](auto& a, auto& s) { s.experts.rows = a.integers(1); }},
          {"--tokens", "N...", "And with each of these numbers of tokens",
           [](auto& a, auto& s) { s.experts.tokens = a.integers(1); }},
          {"--hidden-size", "N", "A token's width (default 7168)",
           [](auto& a, auto& s) { s.experts.hidden = a.integer(1); }},
          {"--experts", "N", "Default 384", [](auto& a, auto& s) { s.experts.experts = a.integer(1); }},
          {"--picks", "N", "Experts for each token (default 6)",
           [](auto& a, auto& s) { s.experts.picks = a.integer(1); }},
          {"--repeats", "N", "Report the median of this many runs (default 5)",
           [](auto& a, auto& s) { s.experts.repeats = a.integer(1); }},
          device_flag(),
          kernel_set_flag(),
          threads_flag(),
          json_flag(),
      }};
}

FlagGroup overlap_bench_flags() {
  return {"Overlap benchmark",
          {
              {"--batch-size", "N", "Requests decoding in each group (default 64)",
               [](auto& a, auto& s) { s.overlap.batch = a.integer(1); }},
              {"--prompt-tokens", "N", "Each prompt's length before decoding (default 128)",
               [](auto& a, auto& s) { s.overlap.prompt_tokens = a.integer(1); }},
              {"--decode-steps", "N", "Report the median of this many (default 16)",
               [](auto& a, auto& s) { s.overlap.decode_steps = a.integer(2, 1 << 20); }},
              {"--prefill-tokens", "N", "In each group's prefill step (default 2048, or 512 on the CPU)",
               [](auto& a, auto& s) { s.overlap.prefill_tokens = a.integer(1); }},
              {"--prefill-steps", "N", "Report the median of this many (default 3; 0 skips prefill)",
               [](auto& a, auto& s) { s.overlap.prefill_steps = a.integer(0, 1000); }},
              json_flag(),
          }};
}

FlagGroup rebalance_bench_flags() {
  return {"Rebalance benchmark",
          {
              {"--batch-size", "N", "Requests decoding in each group (default 32)",
               [](auto& a, auto& s) { s.rebalance.batch = a.integer(1, 1 << 16); }},
              {"--prompt-tokens", "N", "Each prompt's length before decoding (default 16)",
               [](auto& a, auto& s) { s.rebalance.prompt_tokens = a.integer(1); }},
              {"--decode-steps", "N",
               "Steps in each turn with or without the recorder (default 100, or 8 on the CPU)",
               [](auto& a, auto& s) { s.rebalance.decode_steps = a.integer(2, 1 << 20); }},
              {"--repeats", "N", "Pairs of such turns (default 10; 0 skips the recorder)",
               [](auto& a, auto& s) { s.rebalance.repeats = a.integer(0, 1000); }},
              json_flag(),
          }};
}

FlagGroup transfer_bench_flags() {
  return {"Transfer benchmark",
          {
              {"--prompt-tokens", "N", "Each prompt's length (default 4096)",
               [](auto& a, auto& s) { s.transfer.tokens = a.integer(1, 1 << 20); }},
              {"--layers", "N", "Layers of V3's latent cache (default 61)",
               [](auto& a, auto& s) { s.transfer.layers = a.integer(1, 1024); }},
              {"--repeats", "N", "Report the median of this many runs (default 9)",
               [](auto& a, auto& s) { s.transfer.repeats = a.integer(1, 1000); }},
              device_flag(),
              kernel_set_flag(),
              json_flag(),
          }};
}

FlagGroup route_bench_flags() {
  return {"Router benchmark",
          {
              {"--requests", "N", "Time this many, one after another, on each path (default 2000)",
               [](auto& a, auto& s) { s.route.requests = a.integer(1, 1 << 20); }},
              {"--streams", "N", "Then hold this many streams at once (default 2000)",
               [](auto& a, auto& s) { s.route.streams = a.integer(1, 4000); }},
              {"--stream-tokens", "N", "Each stream's length (default 256)",
               [](auto& a, auto& s) { s.route.stream_tokens = a.integer(1, 1 << 20); }},
              {"--prompt-bytes", "SIZE", "Each prompt's text (default 4KiB)",
               [](auto& a, auto& s) { s.route.prompt_bytes = a.integer(1, 1 << 20); }},
              json_flag(),
          }};
}

}  // namespace baleen
