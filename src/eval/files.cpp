#include "eval/files.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "core/error.h"
#include "core/units.h"
#include "text/text_file.h"

namespace baleen::eval {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileBytes = kGiB;

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return !b.empty() && (fs::equivalent(a, b, absent) ||
                        fs::weakly_canonical(fs::absolute(a)) == fs::weakly_canonical(fs::absolute(b)));
}

}  // namespace

void Setting::check_outputs(std::vector<fs::path> inputs) const {
  inputs.push_back(baseline);
  for (const fs::path& output : {save, picture}) {
    if (output.empty()) continue;
    for (const fs::path& input : inputs)
      require(!same_file(output, input), "{} is named twice, and would be written over", output.string());
    const fs::path folder = fs::absolute(output).parent_path();
    require(!fs::is_directory(output), "cannot write {}: it is a folder", output.string());
    if (access((fs::exists(output) ? output : folder).c_str(), W_OK) != 0)
      fail("cannot write {}: {}", output.string(), std::generic_category().message(errno));
    inputs.push_back(output);
  }
}

void for_each_line(const fs::path& path, const std::function<void(std::string_view)>& use) {
  const std::string text = read_text_file(path, kMaxFileBytes);
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(std::min<size_t>(rest.starts_with("\r\n") ? 2 : 1, rest.size()));
    try {
      if (line.find_first_not_of(" \t") != std::string_view::npos) use(line);
    } catch (const Error& error) {
      fail("{}, line {}: {}", path.string(), number, error.what());
    }
  }
}

std::string text_field(const Json& object, const char* key) {
  require(object.is_object(), "it is not a JSON object");
  require(
      object.contains(key) && object[key].is_string() && !object[key].get_ref<const std::string&>().empty(),
      "it has no text under \"{}\"", key);
  return object[key];
}

std::vector<std::string> read_prompts(const fs::path& path) {
  std::vector<std::string> prompts;
  for_each_line(path, [&](std::string_view line) {
    const bool object = line[line.find_first_not_of(" \t")] == '{';
    prompts.push_back(object ? text_field(client::parse_json(line), "prompt") : std::string(line));
  });
  require(!prompts.empty(), "{} has no prompts", path.string());
  return prompts;
}

void replace_file(const fs::path& path, std::string_view text) {
  // A device or a pipe cannot be replaced, and a link is kept.
  const bool direct = fs::exists(path) && !fs::is_regular_file(path);
  const fs::path target = direct ? path : fs::weakly_canonical(path);
  const fs::path draft = direct ? path : fs::path(fmt::format("{}.{}.part", target.string(), getpid()));
  std::ofstream file(draft, std::ios::binary);
  file << text;
  file.close();
  std::error_code cause(file.good() ? 0 : std::max(errno, 1), std::generic_category());
  if (!cause && !direct) fs::rename(draft, target, cause);
  if (!cause) return;
  if (std::error_code ignored; !direct) fs::remove(draft, ignored);
  fail("cannot write {}: {}", path.string(), cause.message());
}

Json begin_run(std::string_view command, const client::Endpoint& server) {
  return {{"command", command}, {"version", kRunVersion}, {"base_url", server.url}, {"model", server.model}};
}

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void read_run(const fs::path& path, std::string_view command, const std::function<void(const Json&)>& read) {
  const Json run = client::parse_json(read_text_file(path, kMaxFileBytes));
  require(client::text_at(run, "/command") == command, "{} is not a saved run of `baleen {}`", path.string(),
          command);
  const Json& version = client::value_at(run, "/version");
  require(version == kRunVersion, "{} has version {:.20}, and this baleen reads {}", path.string(),
          dump(version), kRunVersion);
  try {
    read(run);
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", path.string(), error.what());
  }
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

}  // namespace baleen::eval
