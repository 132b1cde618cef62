// The launch flags of vLLM and SGLang that baleen does not act on. One that would change a result, or that
// another process would rely on, is refused. The rest are logged as having no effect.

#include "cli/flags.h"

namespace baleen {
namespace {

constexpr std::string_view kWholeContexts = "a request's positions are not split between ranks";
constexpr std::string_view kWithinGroups =
    "dense layers and the output head are always sliced over the attention group";
constexpr std::string_view kNoLauncher = "ranks are threads, and each node is started by its own command";
constexpr std::string_view kOwnKernels = "baleen has its own kernels, compiled ahead of time";
constexpr std::string_view kChunked =
    "long prompts are always chunked, to --max-num-batched-tokens, which changes no result";

}  // namespace

FlagGroup peer_flags() {
  return {"Other launch flags",
          {
              refused("--pipeline-parallel-size -pp --pp-size", "N", "every rank runs every layer", "1"),
              refused("--decode-context-parallel-size -dcp", "N", kWholeContexts, "1"),
              refused("--attn-cp-size", "N", kWholeContexts, "1"),
              no_effect("--moe-dense-tp-size", "N", kWithinGroups),
              no_effect("--enable-dp-lm-head", "", kWithinGroups),
              no_effect("--load-balance-method", "NAME", "a request goes to the least loaded group"),
              no_effect("--distributed-executor-backend", "NAME", kNoLauncher),
              no_effect("--data-parallel-backend -dpb", "NAME", kNoLauncher),
              no_effect("--disable-custom-all-reduce", "", kOwnKernels),
              no_effect("--deepep-config", "CONFIG", kOwnKernels),
              no_effect("--enable-single-batch-overlap", "", "shared experts always run while tokens travel"),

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
