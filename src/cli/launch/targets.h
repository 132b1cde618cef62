#pragma once

// What can be done with a job.

#include "cli/launch/job.h"

namespace baleen::launch {

struct Launch {
  const Settings& settings;
  const Deployment& deployment;
  const Log& log;

  const Options& options() const { return settings.launch; }
  const Environment& inherited() const { return deployment.variables.inherited(); }
};

// Checks the plans, starts it, and runs its benchmark or else serves until a signal. Nothing of it is left on
// return. Throws Error if any part fails, or FailedTest.
void supervise(const Launch& launch, const Job& job);

// Plans each role on this machine. Throws Error if one does not fit.
void check_plans_here(const Launch& launch, const Job& job);
// Prints every value, plan and command, and then throws likewise.
void show(const Launch& launch, const Job& job);

void write_manifests(const Launch& launch, const Job& job);

// Readable by its owner alone.
void write_private_file(const std::filesystem::path& path, std::string_view text);

}  // namespace baleen::launch
