#include "text/deepseek_encoder.h"

#include <algorithm>
#include <span>

#include "text/chat_values.h"
#include "text/jinja/printing.h"
#include "text/python_strings.h"

namespace baleen {
namespace {

using jinja::Value;
using Texts = std::map<std::string, std::string, std::less<>>;

constexpr std::string_view kBegin = "<｜begin▁of▁sentence｜>";
constexpr std::string_view kEnd = "<｜end▁of▁sentence｜>";
constexpr std::string_view kUser = "<｜User｜>";
constexpr std::string_view kAssistant = "<｜Assistant｜>";

// Undefined where there is none.
Value member(const Value& object, std::string_view key) {
  if (const auto* dict = object.as<jinja::Dict>()) {
    for (const auto& [name, value] : dict->entries) {
      if (name.text().str() == key) return value;
    }
  }
  return {};
}

std::string text_of(const Value& value) { return value.is<MarkedText>() ? value.text().str() : ""; }
std::vector<Value> items_of(const Value& value) {
  return value.is<jinja::List>() ? value.as<jinja::List>()->items : std::vector<Value>();
}
std::string role_of(const Value& message) { return text_of(member(message, "role")); }
bool is_asking(const Value& message) { return role_of(message) == "user" || role_of(message) == "developer"; }

// One prompt.
class Rendering {
 public:
  Rendering(const Texts& texts, CallSyntax syntax, const Chat& chat, Value arguments)
      : texts_(texts),
        markers_(markers_of(syntax)),
        v4_(syntax == CallSyntax::kDeepseekV4),
        chat_(chat),
        arguments_(std::move(arguments)),
        messages_(items_of(message_values(chat.messages))) {
    const std::string effort = text_of(member(arguments_, "reasoning_effort"));
    Value thinking = member(arguments_, "thinking");
    if (thinking.is<jinja::Undefined>()) thinking = member(arguments_, "enable_thinking");
    thinks_ = thinking.is<jinja::Undefined>() ? !effort.empty() && effort != "none" : thinking.truthy();
    out_.write(kBegin);
    if (thinks_ && v4_) out_.write(effort_text(effort));

    const Value drops = member(arguments_, "drop_thinking");
    keeps_reasoning_ = v4_ && (member(arguments_, "tools").truthy() || (drops.is<bool>() && !drops.truthy()));
    // OpenAI's clients begin with a developer's message where others have the system's.
    if (messages_.size() > 1 && role_at(0) == "developer") {
      messages_[0] = jinja::Dict{{{jinja::literal("role"), jinja::literal("system")},
                                  {jinja::literal("content"), member(messages_[0], "content")}}};
    }
    sort_results();
    // As in the makers' encoders, any other goes with the reasoning of its turn.
    if (thinks_ && !keeps_reasoning_) {
      const auto earlier = messages_.begin() + static_cast<ptrdiff_t>(last_question());
      messages_.erase(std::remove_if(messages_.begin(), earlier,
                                     [](const Value& each) { return role_of(each) == "developer"; }),
                      earlier);
    }
  }

  MarkedText run() {
    if (role_of(messages_.front()) != "system") write_instructions();
    const size_t question = last_question();
    for (size_t i = 0; i < messages_.size(); ++i) {
      const std::string role = role_of(messages_[i]);
      const bool with_reasoning = thinks_ && (keeps_reasoning_ || i >= question);
      if (role == "system") {
        write_text(member(messages_[i], "content"));
        if (i == 0) write_instructions();
      } else if (role == "assistant") {
        write_answer(i, with_reasoning);
      } else if (role == "tool" || is_asking(messages_[i])) {
        v4_ ? write_v4_question(i, with_reasoning) : write_v32_question(i, with_reasoning);
      } else {
        reject("messages", "this model's prompt has no role {:.40?}", role);
      }
    }
    return out_.take();
  }

 private:
  std::string role_at(size_t index) const {
    return index < messages_.size() ? role_of(messages_[index]) : "";
  }

  // Reasoning before it is dropped. In V4 a tool's result is a part of a user's turn.
  size_t last_question() const {
    size_t index = messages_.size() - 1;
    while (index > 0 && !is_asking(messages_[index]) && !(v4_ && role_at(index) == "tool")) --index;
    return index;
  }

  // Results carry no ids, so their order alone pairs them with the calls.
  void sort_results() {
    for (auto at = messages_.begin(); at != messages_.end();) {
      const bool is_result = role_of(*at) == "tool";
      const std::vector<Value> calls = items_of(member(*at++, "tool_calls"));
      const auto end =
          std::find_if(at, messages_.end(), [](const Value& each) { return role_of(each) != "tool"; });
      if (is_result || (end != at && std::cmp_not_equal(end - at, calls.size())))
        reject("messages", "each tool call needs one result, in the messages that follow it directly");
      std::map<std::string, size_t> places;
      for (const Value& call : calls) places.emplace(text_of(member(call, "id")), places.size());
      std::ranges::stable_sort(
          at, end, {}, [&](const Value& result) { return places[text_of(member(result, "tool_call_id"))]; });
      at = end;
    }
  }

  // The first release has a text for the highest level alone.
  std::string effort_text(std::string level) const {
    const auto text = [&](const std::string& name) { return texts_.contains(name) ? texts_.at(name) : ""; };
    const std::string table = "REASONING_EFFORT_PROMPTS.";
    if (level.empty()) level = text("DEFAULT_REASONING_EFFORT");
    if (level == "xhigh" && !texts_.contains(table + level)) level = "max";
    if (texts_.contains(table + level)) return text(table + level);
    if (level == "max") return text("REASONING_EFFORT_MAX");
    for (const char* plain : {"", "none", "minimal", "low", "medium", "high"}) {
      if (level == plain) return {};
    }
    reject("reasoning_effort", "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
  }

  void write_text(const Value& value) {
    if (value.is<MarkedText>()) out_.write(value.text());
  }

  // As Python's str.format, where the one field that is not a marker stands for `values`, a line each.
  void write_filled(std::string_view form, std::span<const Value> values) {
    for (size_t at = 0; (at = form.find_first_of("{}")) != std::string_view::npos;) {
      const bool doubled = at + 1 < form.size() && form[at + 1] == form[at];
      const size_t end = doubled ? at + 1 : std::min(form.find('}', at), form.size() - 1);
      const std::string_view field = form.substr(at, end + 1 - at);
      out_.write(form.substr(0, doubled ? at + 1 : at));
      form.remove_prefix(end + 1);
      if (field == "{tool_schemas}" || field == "{schema}") {
        for (const Value& value : values) {
          if (&value != values.data()) out_.write("\n");
          jinja::print_json(value, {}, out_);
        }
      } else if (!doubled) {
        const auto constant = texts_.find(field.substr(1, field.size() - 2));
        require(constant != texts_.end(), "its instructions have the unknown field {:.40}", field);
        out_.write(constant->second);
      }
    }
    out_.write(form);
  }

  void write_instructions() {
    std::vector<Value> functions = items_of(member(arguments_, "tools"));
    for (Value& tool : functions) tool = member(tool, "function");
    const Value schema = member(arguments_, "response_format");
    const auto write = [&](const char* name, std::span<const Value> values) {
      require(texts_.contains(name), "it has no string {}", name);
      out_.write("\n\n");
      write_filled(texts_.at(name), values);
    };
    if (!functions.empty()) write(v4_ ? "TOOLS_TEMPLATE" : "TOOLS_SYSTEM_TEMPLATE", functions);
    if (schema.truthy()) write("response_format_template", {&schema, 1});
  }

  void invite(size_t index, std::string_view marker, bool with_reasoning) {
    if (index + 1 == messages_.size() && !chat_.add_generation_prompt) return;
    out_.write(marker);
    out_.write(with_reasoning ? kThinkBegin : kThinkEnd);
  }

  void write_v32_question(size_t index, bool with_reasoning) {
    const std::string role = role_at(index);
    if (role == "tool") {
      out_.write(role_at(index - 1) == "tool" ? "\n<result>" : "\n\n<function_results>\n<result>");
    } else {
      out_.write(kUser);
      if (role == "developer") out_.write("\n\n# The user's message is: ");
    }
    write_text(member(messages_[index], "content"));
    if (role != "tool") return invite(index, kAssistant, with_reasoning);
    out_.write("</result>");
    if (role_at(index + 1) == "tool") return;
    out_.write("\n</function_results>");
    invite(index, "\n\n", with_reasoning);
  }

  void write_v4_question(size_t index, bool with_reasoning) {
    const auto joins = [&](size_t at) { return role_at(at) == "user" || role_at(at) == "tool"; };
    const bool is_result = role_at(index) == "tool";
    out_.write(joins(index) && joins(index - 1) ? "\n\n" : kUser);
    if (is_result) out_.write("<tool_result>");
    write_text(member(messages_[index], "content"));
    if (is_result) out_.write("</tool_result>");
    if (index + 1 == messages_.size() || role_at(index + 1) == "assistant")
      invite(index, kAssistant, with_reasoning);
  }

  void write_answer(size_t index, bool with_reasoning) {
    const Value& message = messages_[index];
    const bool open = chat_.continue_final_message && index + 1 == messages_.size();
    if (with_reasoning) {
      write_text(member(message, "reasoning_content"));
      if (open && !member(message, "content").truthy()) return;
      out_.write(kThinkEnd);
    }
    write_text(member(message, "content"));
    if (const std::vector<Value> calls = items_of(member(message, "tool_calls")); !calls.empty()) {
      out_.write(fmt::format("\n\n{}\n", markers_.section_begin));
      for (const Value& call : calls) write_call(member(call, "function"));
      out_.write(markers_.section_end);
    }
    if (!open) out_.write(kEnd);
  }

  void write_call(const Value& function) {
    const Value arguments = member(function, "arguments");
    if (!arguments.is<jinja::Dict>()) reject("messages", "a tool call's arguments must be a JSON object");
    out_.write(markers_.begin);
    write_text(member(function, "name"));
    out_.write(markers_.after_name);
    for (const auto& [key, value] : arguments.dict().entries) {
      out_.write("\n");
      out_.write(dsml::kParameterBegin);
      write_text(key);
      out_.write(value.is<MarkedText>() ? dsml::kAsText : dsml::kAsJson);
      value.is<MarkedText>() ? write_text(value) : jinja::print_json(value, {}, out_);
      out_.write(dsml::kParameterEnd);
    }
    out_.write(fmt::format("{}\n{}\n", arguments.truthy() ? "" : "\n", markers_.end));
  }

  const Texts& texts_;
  const CallMarkers markers_;
  const bool v4_;
  const Chat& chat_;
  const Value arguments_;
  std::vector<Value> messages_;
  bool thinks_ = false;
  bool keeps_reasoning_ = false;
  jinja::Budget budget_{{}};
  jinja::Writer out_{budget_};
};

class DeepseekEncoder final : public PromptEncoder {
 public:
  DeepseekEncoder(const Tokenizer& tokenizer, CallSyntax syntax, std::string source, jinja::Dict defaults)
      : PromptEncoder(tokenizer, std::move(source)),
        syntax_(syntax),
        texts_(read_python_strings(this->source())),
        defaults_(std::move(defaults)) {
    require(syntax != CallSyntax::kDeepseekV4 || texts_.contains("REASONING_EFFORT_PROMPTS.max") ||
                texts_.contains("REASONING_EFFORT_MAX"),
            "it has neither REASONING_EFFORT_PROMPTS nor REASONING_EFFORT_MAX");
  }

  MarkedText render(const Chat& chat) const override {
    jinja::Dict arguments = chat.arguments != nullptr ? argument_values(*chat.arguments) : jinja::Dict();
    std::ranges::copy(defaults_.entries, std::back_inserter(arguments.entries));
    if (chat.continue_final_message &&
        (chat.add_generation_prompt ||
         role_of(items_of(message_values(chat.messages)).back()) != "assistant")) {
      reject(
          "continue_final_message",
          "continue_final_message needs the assistant's message last, and add_generation_prompt to be false");
    }
    try {
      return Rendering(texts_, syntax_, chat, std::move(arguments)).run();
    } catch (const BadRequest&) {
      throw;
    } catch (const Error& error) {
      reject("messages", "the prompt cannot be rendered: {}", error.what());
    }
  }

  std::string chat_template() const override { return {}; }

 private:
  CallSyntax syntax_;
  Texts texts_;
  jinja::Dict defaults_;
};

}  // namespace

std::unique_ptr<PromptEncoder> make_deepseek_encoder(const Tokenizer& tokenizer, CallSyntax syntax,
                                                     std::string source, jinja::Dict defaults) {
  return std::make_unique<DeepseekEncoder>(tokenizer, syntax, std::move(source), std::move(defaults));
}

}  // namespace baleen
