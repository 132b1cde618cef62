#pragma once

#include <span>
#include <string>
#include <vector>

#include "request/request.h"

namespace baleen::test {

inline constexpr int kLongRequests = 6;

// Between them these use every way of sampling, and so do the first kLongRequests, most of which are long
// enough to cross attention's tiles.
std::vector<Request> make_requests(int count, int vocabulary);

// Makes some of them so hot that the noise decides, and so that even a random draft layer is often right.
void make_guessable(std::span<Request> requests);

// Compares every bit of each result's tokens and log-probabilities. Empty if there is none.
std::string first_difference(std::span<const Update> results, std::span<const Update> expected);

}  // namespace baleen::test
