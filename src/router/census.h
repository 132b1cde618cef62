#pragma once

#include <list>

#include "router/fleet.h"
#include "server/call.h"

namespace baleen::router {

// GET /status: asks every server for its own. Callers who come meanwhile share the answers. It is for anyone
// with the API key, so it gives no server's address.
class Census {
 public:
  Census(const Setting& setting, const Fleet& fleet) : fleet_(fleet), timer_(setting.network) {}

  void answer(Call call);

 private:
  struct Part {
    std::shared_ptr<Upstream> server;
    std::unique_ptr<http::Exchange> exchange;  // until it has ended
    http::Response answer;
  };

  void hear(Part& part, http::Arrival& arrival);
  void finish();

  const Fleet& fleet_;
  http::Timer timer_;
  std::vector<Call> callers_;
  std::list<Part> parts_;
  size_t awaited_ = 0;
};

}  // namespace baleen::router
