#include "server/api.h"

#include <malloc.h>

#include <charconv>
#include <ctime>
#include <memory>

#include "core/units.h"
#include "server/expert_metrics.h"
#include "server/hand_off_metrics.h"
#include "server/live_status.h"
#include "server/status.h"
#include "server/tokenize.h"

namespace baleen {
namespace {

constexpr size_t kSmallBodyBytes = size_t{64} << 10;
constexpr size_t kHugeBodyBytes = 4 * kMiB;
constexpr std::string_view kOneModelPath = "/v1/models/";

uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// Clients escape the slash in a model's name.
std::string unescape(std::string_view path) {
  std::string text;
  for (size_t i = 0; i < path.size(); ++i) {
    const char* digits = path.data() + i + 1;
    uint8_t byte = 0;
    const bool escaped = path[i] == '%' && i + 2 < path.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    text += escaped ? static_cast<char>(byte) : path[i];
    if (escaped) i += 2;
  }
  return text;
}

}  // namespace

bool Api::Route::allows(std::string_view method) const {
  for (std::string_view rest = methods;; rest.remove_prefix(rest.find(' ') + 1)) {
    if (rest.substr(0, rest.find(',')) == method) return true;
    if (rest.find(',') == std::string_view::npos) return false;
  }
}

const Api::Route* Api::find_route(std::string_view path) {
  using enum Access;
  static constexpr Route kRoutes[] = {
      {"/v1/completions", "POST", kUser, &Api::generate<read_completion>, kReadsBody},
      {"/v1/chat/completions", "POST", kUser, &Api::generate<read_chat_completion>, kReadsBody},
      {"/generate", "POST, PUT", kUser, &Api::generate<read_generate>, kReadsBody},
      {"/tokenize", "POST", kUser, &Api::convert<tokenize>, kReadsBody},
      {"/detokenize", "POST", kUser, &Api::convert<detokenize>, kReadsBody},
      {"/tokenizer_info", "GET", kUser, &Api::describe<tokenizer_info>},
      {"/v1/models", "GET", kUser, &Api::models},
      {kOneModelPath, "GET", kUser, &Api::one_model},
      {"/version", "GET", kUser, &Api::describe<version_info>},
      {"/model_info", "GET", kUser, &Api::describe<model_info>},
      {"/get_model_info", "GET", kUser, &Api::describe<model_info>},
      {"/server_info", "GET", kUser, &Api::describe<server_info>},
      {"/get_server_info", "GET", kUser, &Api::describe<server_info>},
      {"/v1/loads", "GET", kUser, &Api::loads, kMonitoring},
      {"/status", "GET", kUser, &Api::status, kMonitoring},
      {"/health", "GET", kOpen, &Api::health, kRoutine},
      {"/health_generate", "GET", kOpen, &Api::health_generate, kRoutine},
      {"/metrics", "GET", kOpen, &Api::metrics, kMonitoring},
      {"/flush_cache", "GET, POST", kAdmin, &Api::flush_cache},
      {"/reset_prefix_cache", "POST", kAdmin, &Api::flush_cache},
      {"/abort_request", "POST", kAdmin, &Api::abort_request, kReadsBody},
      {"/start_expert_distribution_record", "GET, POST", kAdmin,
       &Api::direct_recorder<&ExpertRoutes::start_recording>, kRecorder},
      {"/stop_expert_distribution_record", "GET, POST", kAdmin,
       &Api::direct_recorder<&ExpertRoutes::stop_recording>, kRecorder},
      {"/dump_expert_distribution_record", "GET, POST", kAdmin,
       &Api::direct_recorder<&ExpertRoutes::dump_record>, kRecorder},
      {"/expert_placement", "GET, POST", kAdmin, &Api::expert_placement, kReadsBody},
  };
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
  }
  return nullptr;
}

std::optional<ApiError> Api::objection(const http::Request& head, const Route* route, const Keys& keys) {
  // Without a key, a client does not learn which routes exist.
  if (auto denied = check_access(head, route ? route->access : Access::kUser, keys)) return denied;
  if (!route) return ApiError{404, fmt::format("there is no route {}", head.path)};
  if (route->allows(head.method)) return std::nullopt;
  return ApiError{405, fmt::format("{} takes {}, not {}", route->path, route->methods, head.method)};
}

http::Response Api::refusal(const http::Request& head, const Route* route, const ApiError& error,
                            const Log& log) {
  http::Response response = RequestRecord(head, log, route && route->is_routine()).refuse(error);
  if (route && error.status == 405) response.headers.emplace_back("allow", route->methods);
  return response;
}

Api::Api(const ServedModel& model, std::function<void(Task)> post_to_network)
    : model_(model),
      created_(std::time(nullptr)),
      seeds_(model.seed ? *model.seed : random_seed()),
      metrics_(model.service, model.names.front()),
      generations_(model, metrics_, std::move(post_to_network)),
      experts_(model) {
  if (model.tokenizer)
    grammars_.emplace(*model.tokenizer, model.service.info().vocabulary, model.end_tokens,
                      model.prompt_encoder->habits().reply);
}

void Api::serve(const Route& route, http::Request request, Call call) {
  if (route.kind != kReadsBody && route.kind != kRecorder) return dispatch(route, request, call);
  Workers& workers = route.kind == kRecorder                  ? recorder_
                     : request.body.size() <= kSmallBodyBytes ? small_bodies_
                                                              : large_bodies_;
  const auto work = std::make_shared<std::pair<http::Request, Call>>(std::move(request), std::move(call));
  workers.post([this, &route, work] {
    dispatch(route, work->first, work->second);
    // A huge body's tree is millions of small blocks, which the allocator would otherwise keep for good.
    if (work->first.body.size() > kHugeBodyBytes) malloc_trim(0);
  });
}

void Api::dispatch(const Route& route, const http::Request& request, Call& call) {
  try {
    (this->*route.serve)(request, call);
  } catch (const std::exception&) {
    // Otherwise the call was handed on, and its connection has been cut.
    if (call.reply) call.refuse(current_api_error());
  }
}

uint64_t Api::next_seed() {
  const std::lock_guard lock(seeds_mutex_);
  return seeds_();
}

template <Job (*read)(const Body&, const ServedModel&, const Ticket&)>
void Api::generate(const http::Request& request, Call& call) {
  Job job = read(Body(request.body), model_, read_ticket(request, call.record.id(), next_seed()));
  if (!job.guided) return generations_.start(std::move(job), std::move(call));
  const auto work = std::make_shared<std::pair<Job, Call>>(std::move(job), std::move(call));
  compilers_.post([this, work] { compile_and_start(work->first, work->second); });
}

void Api::compile_and_start(Job& job, Call& call) {
  try {
    for (const ChoiceSpec& choice : job.choices) {
      if (Guidance* own = choice.guidance.get(); own != nullptr && !own->grammar)
        own->grammar = grammars_->compile(own->tag, own->param);
    }
    generations_.start(std::move(job), std::move(call));
  } catch (const std::exception&) {
    if (call.reply) call.refuse(current_api_error());
  }
}

template <std::string (*answer)(const Body&, const ServedModel&)>
void Api::convert(const http::Request& request, Call& call) {
  call.answer(json_response(answer(Body(request.body), model_)));
}

template <std::string (*answer)(const ServedModel&)>
void Api::describe(const http::Request&, Call& call) {
  call.answer(json_response(answer(model_)));
}

void Api::health(const http::Request&, Call& call) {
  if (const auto why = model_.service.stats().failure) throw Unavailable("the engine has failed: " + *why);
  call.answer({});
}

// As in SGLang, a busy engine is not given more to do. That also bounds what this open route can cost.
void Api::health_generate(const http::Request& request, Call& call) {
  const ServiceStats stats = model_.service.stats();
  if (stats.failure || stats.running + stats.waiting > 0) return health(request, call);
  generations_.start(health_probe(model_), std::move(call));
}

void Api::metrics(const http::Request&, Call& call) {
  call.answer({.content_type = kMetricsType,
               .body = metrics_.scrape() + scrape_experts(model_) + scrape_hand_offs(model_)});
}

void Api::loads(const http::Request&, Call& call) {
  call.answer(json_response(load_report(model_, metrics_.loads())));
}

void Api::status(const http::Request&, Call& call) {
  call.answer(json_response(live_status(model_, metrics_.loads())));
}

void Api::models(const http::Request&, Call& call) {
  call.answer(json_response(model_list(model_, created_)));
}

void Api::one_model(const http::Request& request, Call& call) {
  const std::string name = unescape(std::string_view(request.path).substr(kOneModelPath.size()));
  call.answer(json_response(model_entry(model_, name, created_)));
}

void Api::flush_cache(const http::Request&, Call& call) {
  model_.service.flush_prefix_cache();
  call.answer({.content_type = "text/plain", .body = "Cache flushed.\n"});
}

void Api::abort_request(const http::Request& request, Call& call) {
  const Body body(request.body);
  const std::string rid(body.root()["rid"].string().value_or(""));
  const bool all = body.root()["abort_all"].boolean().value_or(false);
  if (!all && rid.empty()) reject("rid", "give rid, or set abort_all");
  generations_.abort(all ? std::nullopt : std::optional(rid));
  call.answer({});
}

template <std::string (ExpertRoutes::*act)()>
void Api::direct_recorder(const http::Request&, Call& call) {
  call.answer({.content_type = "text/plain", .body = (experts_.*act)()});
}

void Api::expert_placement(const http::Request& request, Call& call) {
  call.answer(json_response(request.method == "GET" ? experts_.placement() : experts_.move(request.body)));
}

}  // namespace baleen
