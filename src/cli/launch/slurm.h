#pragma once

// Outside an allocation launch submits itself, and within one it starts each node with srun.

#include "cli/launch/targets.h"

namespace baleen::launch {

// Has the words of the launch that a batch job continues, which may hold keys and so stay off its command
// line.
inline constexpr std::string_view kJobVariable = "BALEEN_LAUNCH_JOB";

bool is_in_allocation(const Environment& inherited);
// True too if Slurm cannot be asked.
bool slurm_has_gpus(const Environment& inherited);
std::vector<Host> allocated_hosts(const Launch& launch);

Words sbatch_words(const Launch& launch);
// If it waits, it shows the job's log, cancels the job at a signal, and throws FailedTest with the job's
// status.
void submit(const Launch& launch);

}  // namespace baleen::launch
