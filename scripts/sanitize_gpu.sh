#!/usr/bin/env bash
# sanitize_gpu.sh FOLDER [TOOL...]: runs the GPU tests in FOLDER under compute-sanitizer, from the project's root.
# memcheck takes all but the largest models, and synccheck the suite that covers each operation. racecheck is far slower, and takes
# a test for each kernel.
set -euo pipefail
folder=$1
shift
[[ $# -gt 0 ]] || set -- memcheck synccheck racecheck
export BALEEN_REQUIRE_GPU=1
# The tools run one kernel at a time, so only ranks that take turns can wait for each other.
in_turns='*Sixteen*/cuda'

# Prints a job a line: the tool, the program, its test filter, and which of how many shards.
shards() { for ((i = 0; i < $4; ++i)); do echo "$1 $folder/$2 $3 $i $4"; done; }
jobs_for() {
  case $1 in
    memcheck)
      shards "$1" cuda_test '-*Million*:*EveryKind*:*GptOss*' 4
      shards "$1" cuda_attention_test '*' 4
      shards "$1" engine_test '*/cuda' 6
      shards "$1" reference_test '*cuda*' 4
      shards "$1" ops_test '*/cuda' 8
      shards "$1" exchange_test "$in_turns" 2
      ;;
    racecheck)
      shards "$1" cuda_test Strips.TwoMultiprocessorsGiveTheBitsOfAll/cuda 1
      shards "$1" exchange_test "$in_turns" 2
      for test in Linear.F32 Linear.Fp8WithQuantizedInput Experts.{Bf16,Fp8WithPlainInput,Fp8WithQuantizedInput} \
        Norm.AddsAndQuantizes Route.BiasChoosesButDoesNotWeigh {Latent,Grouped}Attention.GeneratedRowsAndPadding \
        LatentAttention.EveryHeadCount PartialAttention.PooledEntries SelectKeys.PooledEntries \
        Mix.StreamsMixturesAndOutputsAgree Sample.ALogitThatIsNotFiniteIsReported; do
        shards "$1" ops_test "$test/cuda" 1
      done
      ;;
    *) shards "$1" ops_test '*/cuda' 8 ;;
  esac
}

run_job() {
  local output status=0
  output=$(GTEST_SHARD_INDEX=$4 GTEST_TOTAL_SHARDS=$5 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --print-limit 5 "$2" --gtest_filter="$3" --gtest_brief=1 2>&1) || status=1
  [[ $output != *"PASSED  ] 0 tests"* ]] || status=1
  ((status == 0)) || echo "$output"
  echo "$1 $(basename "$2") $3 $(($4 + 1))/$5, $((SECONDS)) s: $(grep -E 'PASSED|SUMMARY' <<<"$output" | tr -s '=\n ' ' ')"
  return $status
}
export -f run_job

for tool; do jobs_for "$tool"; done | xargs -L1 -P "$(nproc)" bash -c 'run_job "$@"' job
