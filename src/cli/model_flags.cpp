#include "cli/flags.h"
#include "cli/json_argument.h"

namespace baleen {
namespace {

void set_load_format(const Argument& a, Settings& s) {
  s.model.dummy_weights = a.is({"dummy"});
  if (a.is({"fastsafetensors", "runai_streamer", "instanttensor"})) {
    note_no_effect(a, s, "there is one reader of safetensors");
  } else if (!a.is({"auto", "safetensors", "dummy"})) {
    a.refuse("use auto, safetensors or dummy");
  }
}

void set_dtype(const Argument& a, Settings& s) {
  if (a.is({"auto"})) return;
  if (!a.is({"bfloat16", "bf16"})) a.refuse("activations are BF16 or FP8; use auto or bfloat16");
  note_no_effect(a, s, "weights keep their stored type, and --activation-dtype chooses the activations'");
}

void set_quantization(const Argument& a, Settings& s) {
  s.model.scheme.reset();
  for (const Scheme scheme : {Scheme::kFp8, Scheme::kW8a8Int8, Scheme::kMxfp4, Scheme::kCompressedTensors}) {
    if (a.is({name_of(scheme)})) s.model.scheme = scheme;
  }
  if (!s.model.scheme && !a.is({"none"})) a.refuse("use fp8, w8a8_int8, mxfp4 or compressed-tensors");
}

void set_cache_dtype(const Argument& a, Settings& s) {
  s.model.engine.fp8_cache = a.is({"fp8", "fp8_e4m3", "fp8_ds_mla"});
  if (!s.model.engine.fp8_cache && !a.is({"auto", "bf16", "bfloat16"}))
    a.refuse("the KV cache is BF16 or FP8 in e4m3; use auto or fp8");
}

void set_context(const Argument& a, Settings& s) {
  if (!a.is({"auto", "-1"})) s.model.engine.max_model_len = a.integer(1);
}

void set_step_tokens(const Argument& a, Settings& s) {
  if (a.is({"-1"})) return note_no_effect(a, s, "long prompts are always chunked, which changes no result");
  s.model.engine.max_num_batched_tokens = a.integer(1);
  s.ranks.step_tokens = a;
}

void set_running_requests(const Argument& a, Settings& s) {
  s.model.engine.max_num_seqs = a.integer(1);
  s.ranks.running_requests = a;
}

void set_compilation(const Argument& config, Settings& s) {
  for (const auto& [key, a] : members_of(config)) {
    if (key == "cudagraph_mode") {
      // Only decode steps are captured, whichever kind is asked for.
      if (a.choice({"NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"}) == 0)
        s.model.engine.graphs = false;
    } else if (key == "cudagraph_capture_sizes") {
      s.model.engine.graph_sizes = a.integers(1);
    } else if (key == "max_cudagraph_capture_size") {
      s.model.engine.max_graph_size = a.integer(1);
    } else {
      note_no_effect(a, s, "every kernel is compiled ahead of time");
    }
  }
}

FlagGroup checkpoint_flags() {
  return {
      "Model",
      {
          {"--model --model-path", "MODEL", "The same as MODEL: a checkpoint's folder, or a hub name",
           [](auto& a, auto& s) { s.model.model = a.text(); }},
          {"--revision", "NAME", "The hub's branch, tag or commit (default main)",
           [](auto& a, auto& s) { s.model.revision = a.text(); }},
          {"--download-dir", "FOLDER", "Keep downloads here, and not in the hub's standard cache",
           [](auto& a, auto& s) { s.model.download_dir = a.text(); }},
          {"--load-format", "FORMAT",
           "auto (default), safetensors, or dummy for random weights from config.json alone",
           set_load_format},
          {"--hf-overrides --json-model-override-args", "JSON", "Replace these keys of config.json",
           [](auto& a, auto& s) { s.model.config_overrides = a.text(); }},
          {"--seed --random-seed", "N", "Seeds dummy weights, and sampling for requests that give no seed",
           [](auto& a, auto& s) { s.model.seed = a.size(0); }},
          {"--dtype", "TYPE", "auto or bfloat16; weights keep their stored type", set_dtype},
          {"--quantization -q", "FORMAT",
           "fp8, w8a8_int8, mxfp4 or compressed-tensors. A checkpoint's format is detected and must agree; "
           "dummy weights and plans take this one",
           set_quantization},
          no_effect("--trust-remote-code", "", "no code from a checkpoint is ever run"),
      },
      true};
}

FlagGroup engine_flags() {
  return {
      "Engine",
      {
          device_flag(),
          kernel_set_flag(),
          {"--check-kernels", "",
           "Compare the kernels with the CPU's at start-up, even on a device where baleen has been tested",
           [](auto& a, auto& s) { s.model.check_kernels = a.on(); }},
          threads_flag(),
          {"--activation-dtype", "TYPE",
           "auto (default), fp8 for a model with FP8 weights, or bf16, which widens int8 weights",
           [](auto& a, auto& s) {
             s.model.engine.activations = static_cast<ActivationMode>(a.choice({"auto", "bf16", "fp8"}));
           }},
          {"--max-model-len --context-length", "N",
           "The longest prompt and answer together (default auto: the longest that fits)", set_context},
          {"--max-num-seqs --max-running-requests", "N",
           "Requests running at once in each group (default 256); the second name is for all groups together",
           set_running_requests},
          {"--max-num-batched-tokens --chunked-prefill-size", "N",
           "Tokens in a group's step (default 8192, or 512 on the CPU); the second name is for all groups "
           "together",
           set_step_tokens},
          {"--profile", "FILE", "On a clean exit, write a timeline of the steps here, for Perfetto",
           [](auto& a, auto& s) { s.profile = a.text(); }},
          {"--gpu-memory-utilization", "SHARE",
           "The share of the device's memory to use in all (default 0.9 on a GPU)",
           [](auto& a, auto& s) { s.model.engine.memory_utilization = a.real(0, 1); }},
          {"--memory-limit", "SIZE",
           "Plan as if the host, or each GPU, had only this much, so that processes can share it",
           [](auto& a, auto& s) { s.model.memory_limit = a.size(1); }},
          {"--mem-fraction-static", "SHARE", "The share for weights and the KV pool alone",
           [](auto& a, auto& s) { s.model.engine.static_fraction = a.real(0, 1); }},
          {"--kv-cache-memory-bytes", "SIZE",
           "Each rank's KV pool, such as 4GiB (default on the CPU: at most 2GiB)",
           [](auto& a, auto& s) { s.model.engine.kv_cache_bytes = a.size(1); }},
          {"--max-total-tokens", "N", "Each rank's KV pool, in tokens",
           [](auto& a, auto& s) { s.model.engine.kv_cache_tokens = a.size(1); }},
          {"--kv-cache-dtype", "TYPE", "auto (default: bf16), or fp8 for about half the bytes a token",
           set_cache_dtype},
          {"--block-size --page-size", "N", "Tokens in a KV page, 1 to 256 (default 16, or 128 for V4)",
           [](auto& a, auto& s) { s.model.engine.page_size = a.integer(1, kMaxPageSize); }},
          {"--enable-prefix-caching", "", "Reuse the KV of earlier prompts (default on)",
           [](auto& a, auto& s) { s.model.engine.prefix_caching = a.on(); }},
          {"--disable-radix-cache", "", "The same as --no-enable-prefix-caching",
           [](auto& a, auto& s) { s.model.engine.prefix_caching = !a.on(); }},
          {"--reuse-generated-kv", "",
           "Reuse the KV of earlier answers too; a result's last bits then depend on what was cached",
           [](auto& a, auto& s) { s.model.engine.reuse_generated_kv = a.on(); }},
          {"--enable-deterministic-inference", "",
           "Always so; this, or VLLM_BATCH_INVARIANT=1, only rules out --reuse-generated-kv",
           [](auto& a, auto& s) { s.deterministic = a.on(); }},
          {"--async-scheduling", "", "Prepare each step while the one before runs (default on)",
           [](auto& a, auto& s) { s.model.engine.overlap_scheduling = a.on(); }},
          {"--disable-overlap-schedule", "", "The same as --no-async-scheduling",
           [](auto& a, auto& s) { s.model.engine.overlap_scheduling = !a.on(); }},
          {"--watchdog-timeout", "SECONDS",
           "Fail if a step or a wait for a rank takes longer (default 300; no limit for one CPU rank)",
           [](auto& a, auto& s) { s.model.engine.watchdog_seconds = a.real(0.001, 1e9); }},
          {"--enforce-eager --disable-cuda-graph", "", "Capture no CUDA graphs",
           [](auto& a, auto& s) { s.model.engine.graphs = !a.on(); }},
          {"--cudagraph-capture-sizes --cuda-graph-bs", "N...", "Capture decode steps of so many requests",
           [](auto& a, auto& s) { s.model.engine.graph_sizes = a.integers(1); }},
          {"--max-cudagraph-capture-size --cuda-graph-max-bs", "N",
           "The largest step to capture (default 512)",
           [](auto& a, auto& s) { s.model.engine.max_graph_size = a.integer(1); }},
          {"--compilation-config -cc", "JSON",
           "Its cudagraph_mode, cudagraph_capture_sizes and max_cudagraph_capture_size are honoured",
           set_compilation},
      },
      true};
}

}  // namespace

Flag device_flag() {
  return {"--device", "DEVICE", "auto (default: the GPU if there is one), cpu, cuda or hip",
          [](auto& a, auto& s) {
            s.model.device = static_cast<DeviceChoice>(a.choice({"auto", "cpu", "cuda", "hip"}));
          }};
}

Flag kernel_set_flag() {
  return {"--kernel-set", "SET",
          "A GPU's kernels: auto (default: tuned on Hopper, and portable elsewhere), tuned or portable. Also "
          "BALEEN_KERNEL_SET",
          [](auto& a, auto& s) {
            s.model.kernels = static_cast<KernelChoice>(a.choice({"auto", "tuned", "portable"}));
          }};
}

Flag threads_flag() {
  return {"--threads", "N",
          "CPU threads, shared among this node's ranks with at least one each (default 0: every usable core)",
          [](auto& a, auto& s) { s.model.threads = a.integer(0, 4096); }};
}

std::vector<FlagGroup> model_flags() {
  return {checkpoint_flags(), engine_flags(),   draft_flags(), layout_flags(), node_flags(),
          expert_flags(),     hand_off_flags(), side_flags(),  peer_flags()};
}

}  // namespace baleen
