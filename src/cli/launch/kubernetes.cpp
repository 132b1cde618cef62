// A Deployment of one pod for each node, since only a server's first has a port to probe. A headless Service
// names each server, and the router and the decode servers follow those names as pods come and go.

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "cli/launch/targets.h"
#include "comm/proof.h"
#include "eval/files.h"

namespace baleen::launch {
namespace {

using client::Json;

constexpr int kPartingSeconds = 10;

// Strings are always in quotes, so that none is read as a number or a boolean.
void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_primitive()) {
    out << value.dump();
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else {
    out << YAML::BeginMap;
    for (const auto& [key, item] : value.items()) emit(out << YAML::Key << key << YAML::Value, item);
    out << YAML::EndMap;
  }
}

std::string yaml_of(const std::vector<Json>& objects) {
  YAML::Emitter out;
  for (const Json& object : objects) emit(out << YAML::BeginDoc, object);
  return std::string(out.c_str()) + "\n";
}

// Kubernetes expands $(NAME) in arguments and variables, and reads $$ as $.
std::string as_text(std::string_view value) {
  std::string text;
  for (const char c : value) text.append(c == '$' ? 2 : 1, c);
  return text;
}

class Writer {
 public:
  explicit Writer(const Launch& launch) : launch_(launch), deployment_(launch.deployment) {}

  void add(const Process& process) {
    const Json own = labels(process.name);
    Json pod = pod_of(process);
    objects_.push_back(object("apps/v1", "Deployment", process.name,
                              {{"replicas", 1},
                               {"strategy", {{"type", "Recreate"}}},
                               {"selector", {{"matchLabels", own}}},
                               {"template", pod}}));
    if (process.url.empty()) return;
    Json service = {
        {"selector", own},
        {"ports", Json::array({{{"name", "http"}, {"port", http::parse_url(process.url).port}}})}};
    // Its nodes meet before it is ready, and the router has checks of its own.
    if (process.role != nullptr) service.update({{"clusterIP", "None"}, {"publishNotReadyAddresses", true}});
    objects_.push_back(
        object("v1", "Service", process.role != nullptr ? process.server : process.name, service));
  }

  void add_benchmark(Process process) {
    process.words.push_back(fmt::format("--ready-timeout={}", launch_.options().ready_seconds));
    Json pod = pod_of(process);
    pod["spec"]["restartPolicy"] = "Never";
    objects_.push_back(object("batch/v1", "Job", process.name, {{"backoffLimit", 0}, {"template", pod}}));
  }

  void write(const std::filesystem::path& folder) const {
    Json secret = object("v1", "Secret", "secrets", nullptr);
    secret.erase("spec");
    secret["stringData"] = Json(secrets_);
    write_private_file(folder / "secret.yaml", yaml_of({secret}));
    eval::replace_file(folder / "baleen.yaml", yaml_of(objects_));
  }

 private:
  Json labels(const std::string& part) const {
    return {{"app.kubernetes.io/name", "baleen"},
            {"app.kubernetes.io/instance", object_name(deployment_, "job")},
            {"app.kubernetes.io/component", part}};
  }

  Json object(const char* version, const char* kind, const std::string& part, const Json& spec) const {
    return {{"apiVersion", version},
            {"kind", kind},
            {"metadata", {{"name", object_name(deployment_, part)}, {"labels", labels(part)}}},
            {"spec", spec}};
  }

  Json variables_of(const Process& process) {
    Json list =
        Json::array({{{"name", "POD_IP"}, {"valueFrom", {{"fieldRef", {{"fieldPath", "status.podIP"}}}}}}});
    for (const auto& [name, value] : process.variables) {
      if (is_secret(name)) {
        secrets_[name] = value;
        list.push_back(
            {{"name", name},
             {"valueFrom",
              {{"secretKeyRef", {{"name", object_name(deployment_, "secrets")}, {"key", name}}}}}});
      } else {
        list.push_back({{"name", name}, {"value", as_text(value)}});
      }
    }
    return list;
  }

  Json pod_of(const Process& process) {
    const Options& options = launch_.options();
    // With no command, the image's own entry point runs: baleen under an init.
    Json container = {{"name", "baleen"},
                      {"image", options.image},
                      {"args", Json::array()},
                      {"env", variables_of(process)}};
    for (const std::string& word : process.words)
      container["args"].push_back(word == std::string("--master-addr=") + kOwnPodAddress ? word
                                                                                         : as_text(word));
    if (!process.url.empty()) {
      const auto probe = [&](const char* path) {
        return Json{{"httpGet", {{"path", path}, {"port", http::parse_url(process.url).port}}},
                    {"periodSeconds", 5},
                    {"timeoutSeconds", 5},
                    {"failureThreshold", 6}};
      };
      container.update({{"livenessProbe", probe("/live")}, {"readinessProbe", probe("/health")}});
    }
    const auto drain = std::chrono::ceil<std::chrono::seconds>(launch_.settings.server.drain_time).count();
    Json spec = {{"terminationGracePeriodSeconds", drain + kPartingSeconds}, {"enableServiceLinks", false}};
    if (process.role != nullptr && deployment_.on_gpus)
      container["resources"]["limits"][deployment_.on_amd() ? "amd.com/gpu" : "nvidia.com/gpu"] =
          process.role->layout.node_size();
    if (const std::string& path = deployment_.model_path;
        process.role != nullptr && (path.starts_with('/') || !options.volume.empty())) {
      const std::string claim = options.volume.substr(0, options.volume.find(':'));
      const std::string place = claim == options.volume ? path : options.volume.substr(claim.size() + 1);
      if (!place.starts_with('/'))
        misuse("--model-volume needs an absolute path to be mounted at, and has {}", place);
      container["volumeMounts"] =
          Json::array({{{"name", "model"}, {"mountPath", place}, {"readOnly", true}}});
      spec["volumes"] = Json::array(
          {claim.empty() ? Json{{"name", "model"}, {"hostPath", {{"path", place}, {"type", "Directory"}}}}
                         : Json{{"name", "model"}, {"persistentVolumeClaim", {{"claimName", claim}}}}});
    }
    spec["containers"] = Json::array({container});
    return {
        {"metadata", {{"labels", labels(process.name)}, {"annotations", {{"baleen/revision", revision_}}}}},
        {"spec", spec}};
  }

  const Launch& launch_;
  const Deployment& deployment_;
  // Pods read the secrets only as they start, so new manifests must replace them all.
  const std::string revision_ = make_secret().substr(0, 12);
  std::vector<Json> objects_;
  Environment secrets_;
};

}  // namespace

void write_manifests(const Launch& launch, const Job& job) {
  Writer writer(launch);
  for (const Process& node : job.nodes) writer.add(node);
  writer.add(job.router);
  if (job.benchmark) writer.add_benchmark(*job.benchmark);
  const std::filesystem::path& folder = launch.options().manifests;
  std::filesystem::create_directories(folder);
  writer.write(folder);
  launch.log.info("Wrote baleen.yaml and secret.yaml; `kubectl apply -f {}` then serves at {}",
                  folder.string(), job.router.url);
}

}  // namespace baleen::launch
