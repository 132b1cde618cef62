#pragma once

// Data files, and saved runs. Errors name the file, and the line where there is one.

#include <nlohmann/json.hpp>

#include "eval/eval.h"

namespace baleen::eval {

inline constexpr int kRunVersion = 1;

// Each line that is not blank, without its ending. An Error from `use` gets the place put before it.
void for_each_line(const std::filesystem::path& path, const std::function<void(std::string_view)>& use);
// A line that begins with a brace is a JSON object with a "prompt", and any other is one itself.
std::vector<std::string> read_prompts(const std::filesystem::path& path);
// Of a line of JSON.
std::string text_field(const Json& object, const char* key);

// Leaves the old file as it was if it fails.
void replace_file(const std::filesystem::path& path, std::string_view text);

Json begin_run(std::string_view command, const client::Endpoint& server);
std::string dump(const Json& json, int indent = -1);  // with U+FFFD for bytes that are not UTF-8
// `read` takes what it needs, and whatever it finds missing or mistyped is reported as damage.
void read_run(const std::filesystem::path& path, std::string_view command,
              const std::function<void(const Json&)>& read);

// Another's words, made fit for a terminal.
std::string printable(std::string text);

}  // namespace baleen::eval
