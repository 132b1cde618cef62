#pragma once

#include "server/job.h"

namespace baleen {

// Reads `resume` into a job that is otherwise complete: how far another server had streamed each choice.
// Throws BadRequest unless this server could have streamed the same.
void read_resume(const Field& field, const ServedModel& model, Job& job);

}  // namespace baleen
