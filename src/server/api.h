#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <random>
#include <string>
#include <string_view>

#include "server/access.h"
#include "server/call.h"
#include "server/expert_routes.h"
#include "server/generation.h"

namespace baleen {

// The routes of docs/api.md, over one model.
class Api {
 public:
  enum Kind : uint8_t {
    kPlain,
    kReadsBody,   // and so is served by a worker
    kRecorder,    // waits for the ranks and the disk, and so is served by a worker of its own
    kRoutine,     // is polled all day, and so is logged at debug level
    kMonitoring,  // likewise, and is still served while draining
  };

  struct Route {
    std::string_view path;     // one that ends in a slash also takes whatever follows
    std::string_view methods;  // as in an Allow header
    Access access;
    void (Api::*serve)(const http::Request&, Call&);
    Kind kind = kPlain;

    bool allows(std::string_view method) const;
    bool is_routine() const { return kind == kRoutine || kind == kMonitoring; }
    // They watch a drain, and may cut it short.
    bool is_for_operators() const { return kind == kMonitoring || access == Access::kAdmin; }
  };

  static const Route* find_route(std::string_view path);
  // What is wrong with a request's key, path or method. The route is null if the path has none.
  static std::optional<ApiError> objection(const http::Request& head, const Route* route, const Keys& keys);
  // Logs the error, and returns its answer.
  static http::Response refusal(const http::Request& head, const Route* route, const ApiError& error,
                                const Log& log);

  // The network's thread must stop before this goes.
  Api(const ServedModel& model, std::function<void(Task)> post_to_network);

  // On the network's thread. Returns quickly; the call is answered then or later.
  void serve(const Route& route, http::Request request, Call call);
  void fail_all(const ApiError& error) { generations_.fail_all(error); }

 private:
  void dispatch(const Route& route, const http::Request& request, Call& call);
  uint64_t next_seed();
  void compile_and_start(Job& job, Call& call);

  template <Job (*read)(const Body&, const ServedModel&, const Ticket&)>
  void generate(const http::Request& request, Call& call);
  template <std::string (*answer)(const Body&, const ServedModel&)>
  void convert(const http::Request& request, Call& call);
  template <std::string (*answer)(const ServedModel&)>
  void describe(const http::Request& request, Call& call);
  void health(const http::Request& request, Call& call);
  void health_generate(const http::Request& request, Call& call);
  void metrics(const http::Request& request, Call& call);
  void loads(const http::Request& request, Call& call);
  void status(const http::Request& request, Call& call);
  void models(const http::Request& request, Call& call);
  void one_model(const http::Request& request, Call& call);
  void flush_cache(const http::Request& request, Call& call);
  void abort_request(const http::Request& request, Call& call);
  template <std::string (ExpertRoutes::*act)()>
  void direct_recorder(const http::Request& request, Call& call);
  void expert_placement(const http::Request& request, Call& call);

  const ServedModel& model_;
  int64_t created_;
  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;
  Metrics metrics_;
  Generations generations_;
  ExpertRoutes experts_;
  std::optional<Grammars> grammars_;
  Workers compilers_{2};  // a grammar can take seconds
  // Two queues, so that ordinary requests never wait behind huge ones.
  Workers small_bodies_{2};
  Workers large_bodies_{2};
  Workers recorder_{1};
};

}  // namespace baleen
