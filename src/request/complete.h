#pragma once

#include <vector>

#include "request/service.h"

namespace baleen {

// Submits the requests together and waits for them all. Each result is its request's updates joined into one.
// Throws Error if any of them ended in an error.
std::vector<Update> complete(Service& service, std::vector<Request> requests);

}  // namespace baleen
