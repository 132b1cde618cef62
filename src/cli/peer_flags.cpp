// The launch flags of vLLM and SGLang that baleen does not act on. One that would change a result, or that
// another process would rely on, is refused. The rest are logged as having no effect.

#include "cli/flags.h"
#include "cli/json_argument.h"

namespace baleen {
namespace {

constexpr std::string_view kOneDevice = "a model runs on one device";
constexpr std::string_view kAllExperts = "every expert is on the one device";
constexpr std::string_view kOwnKernels = "baleen has its own kernels, compiled ahead of time";
constexpr std::string_view kChunked =
    "long prompts are always chunked, to --max-num-batched-tokens, which changes no result";
constexpr std::string_view kNoDrafts = "there is no speculative decoding";
constexpr std::string_view kNoHandOff = "prefill and decode run in one server";

Flag dispatch_algorithm() {
  Flag flag = no_effect("--ep-dispatch-algorithm", "NAME", kAllExperts);
  flag.apply = [](const Argument& a, Settings& s) {
    if (a.is({"fake"})) a.refuse("tokens always go to the experts that the router picks");
    note_no_effect(a, s, kAllExperts);
  };
  return flag;
}

// A plug-in's keys can mean anything, so none is ignored.
Flag additional_config() {
  constexpr std::string_view kWhy = "plug-ins, such as the attention/FFN split, are not supported";
  Flag flag = refused("--additional-config", "JSON", kWhy);
  flag.apply = [=](const Argument& config, Settings& /*settings*/) {
    for (const auto& member : members_of(config)) member.second.refuse(kWhy);
  };
  return flag;
}

}  // namespace

FlagGroup peer_flags() {
  return {"Other launch flags",
          {
              refused("--tensor-parallel-size -tp --tp-size", "N", kOneDevice, "1"),
              refused("--data-parallel-size -dp --dp-size", "N", kOneDevice, "1"),
              refused("--expert-parallel-size --ep-size --ep", "N", kOneDevice, "1"),
              refused("--pipeline-parallel-size -pp --pp-size", "N", kOneDevice, "1"),
              refused("--decode-context-parallel-size -dcp", "N", kOneDevice, "1"),
              refused("--attn-cp-size", "N", kOneDevice, "1"),
              refused("--moe-dense-tp-size", "N", kOneDevice, "1"),
              refused("--nnodes", "N", kOneDevice, "1"),
              refused("--node-rank", "N", kOneDevice, "0"),
              refused("--data-parallel-size-local -dpl", "N", kOneDevice, "1"),
              refused("--data-parallel-start-rank", "N", kOneDevice, "0"),
              refused("--data-parallel-rank", "N", kOneDevice, "0"),
              refused("--headless", "", kOneDevice),
              no_effect("--enable-dp-attention", "", kOneDevice),
              no_effect("--enable-dp-lm-head", "", kOneDevice),
              no_effect("--master-addr --dist-init-addr", "ADDRESS", kOneDevice),
              no_effect("--master-port", "N", kOneDevice),
              no_effect("--data-parallel-address", "ADDRESS", kOneDevice),
              no_effect("--data-parallel-rpc-port", "N", kOneDevice),
              no_effect("--data-parallel-hybrid-lb", "", kOneDevice),
              no_effect("--load-balance-method", "NAME", kOneDevice),
              no_effect("--distributed-executor-backend", "NAME", kOneDevice),
              no_effect("--distributed-timeout-seconds --dist-timeout", "SECONDS", kOneDevice),
              no_effect("--disable-custom-all-reduce", "", kOneDevice),

              no_effect("--enable-expert-parallel -ep --enable-ep-moe", "", kAllExperts),
              no_effect("--all2all-backend --moe-a2a-backend", "NAME", kAllExperts),
              no_effect("--enable-deepep-moe", "", kAllExperts),
              no_effect("--deepep-mode", "MODE", kAllExperts),
              no_effect("--deepep-config", "CONFIG", kAllExperts),
              no_effect("--enable-eplb", "", kAllExperts),
              no_effect("--eplb-config", "JSON", kAllExperts),
              no_effect("--eplb-algorithm", "NAME", kAllExperts),
              no_effect("--eplb-rebalance-num-iterations", "N", kAllExperts),
              no_effect("--eplb-rebalance-layers-per-chunk", "N", kAllExperts),
              no_effect("--eplb-min-rebalancing-utilization-threshold", "SHARE", kAllExperts),
              no_effect("--ep-num-redundant-experts", "N", kAllExperts),
              no_effect("--expert-placement-strategy", "NAME", kAllExperts),
              no_effect("--init-expert-location", "PLACEMENT", kAllExperts),
              dispatch_algorithm(),
              no_effect("--enable-dbo --enable-two-batch-overlap", "", kAllExperts),
              no_effect("--enable-single-batch-overlap", "", kAllExperts),
              no_effect("--dbo-decode-token-threshold", "N", kAllExperts),
              no_effect("--dbo-prefill-token-threshold", "N", kAllExperts),
              refused("--expert-distribution-recorder-mode", "MODE", "expert loads are not recorded"),
              refused("--expert-distribution-recorder-buffer-size", "N", "expert loads are not recorded"),

              refused("--speculative-config", "JSON", kNoDrafts),
              refused("--speculative-algorithm", "NAME", kNoDrafts),
              refused("--speculative-num-steps", "N", kNoDrafts),
              refused("--speculative-eagle-topk", "N", kNoDrafts),
              refused("--speculative-num-draft-tokens", "N", kNoDrafts),
              refused("--speculative-draft-model-path", "MODEL", kNoDrafts),

              refused("--kv-transfer-config", "JSON", kNoHandOff),
              refused("--disaggregation-mode", "ROLE", kNoHandOff, "null"),
              no_effect("--disaggregation-transfer-backend", "NAME", kNoHandOff),
              no_effect("--disaggregation-bootstrap-port", "N", kNoHandOff),
              no_effect("--disaggregation-ib-device", "NAME", kNoHandOff),
              no_effect("--num-reserved-decode-tokens", "N", kNoHandOff),
              additional_config(),

              no_effect("--enable-chunked-prefill", "", kChunked),
              no_effect("--max-prefill-tokens", "N", kChunked),
              no_effect("--swap-space", "GIB", "a preempted request is recomputed"),
              no_effect("--attention-backend", "NAME", kOwnKernels),
              no_effect("--attention-config", "JSON", kOwnKernels),
              no_effect("--moe-backend --moe-runner-backend", "NAME", kOwnKernels),
              no_effect("--enable-torch-compile", "", kOwnKernels),
          },
          true};
}

}  // namespace baleen
