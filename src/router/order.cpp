#include "router/order.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "server/body.h"

namespace baleen::router {
namespace {

Trail trail_of_prompt(const Field& root) {
  for (const char* name : {"messages", "prompt", "text", "input_ids"}) {
    const Field prompt = root[name];
    if (prompt.is_string()) return trail_of(*prompt.string());
    if (prompt)
      return trail_of(prompt.json()->dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  return {};
}

void prepare_to_generate(Order& order, std::string& text) {
  // The parser stops at one, and would not see what the router adds.
  if (text.find('\0') != std::string::npos) reject("", "the request body holds a NUL byte");
  const Body body(text);
  for (const char* name : {"bootstrap_host", "bootstrap_room", "kv_transfer_params", "resume"}) {
    if (!body.root()[name].is_blank())
      reject(name, "{} is for a router to set, and this is one; leave it out", name);
  }
  order.trail = trail_of_prompt(body.root());
  text.resize(text.rfind('}'));
  if (body.root().json()->empty()) text += R"("resume":null)";

  std::random_device device;
  order.headers.insert(order.headers.end(),
                       {{"x-baleen-seed", std::to_string(std::uniform_int_distribution<uint64_t>()(device))},
                        {"x-baleen-created", std::to_string(std::time(nullptr))},
                        {"x-baleen-resumable", "1"}});
}

}  // namespace

Order read_order(http::Request request, const std::string& id, bool generates) {
  Order order{.method = std::move(request.method),
              .path = std::move(request.path),
              .headers = {{"content-type", "application/json"}, {"x-request-id", id}},
              .generates = generates};
  if (generates) prepare_to_generate(order, request.body);
  order.body = std::make_shared<const std::string>(std::move(request.body));
  return order;
}

}  // namespace baleen::router
