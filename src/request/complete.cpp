#include "request/complete.h"

#include <algorithm>
#include <iterator>
#include <latch>
#include <memory>

namespace baleen {

std::vector<Update> complete(Service& service, std::vector<Request> requests) {
  std::vector<Update> results(requests.size());
  // Shared, because the waiter may wake and return while the last listener is still inside count_down.
  const auto unfinished = std::make_shared<std::latch>(std::ssize(requests));
  std::vector<Submission> submissions;
  for (size_t i = 0; i < requests.size(); ++i) {
    submissions.push_back({std::move(requests[i]), [&whole = results[i], unfinished](Update&& update) {
                             std::ranges::move(update.prompt_scores, std::back_inserter(whole.prompt_scores));
                             std::ranges::move(update.tokens, std::back_inserter(whole.tokens));
                             if (!update.finish) return;
                             update.prompt_scores = std::move(whole.prompt_scores);
                             update.tokens = std::move(whole.tokens);
                             whole = std::move(update);
                             unfinished->count_down();
                           }});
  }
  service.submit(std::move(submissions));
  unfinished->wait();
  for (const Update& result : results) require(result.finish != Finish::kError, "{}", result.error);
  return results;
}

}  // namespace baleen
