// Lets test_against_libraries.py put questions to src/text: a JSON object a line in, and one out.
//
//   {"load": FOLDER, "template"?}       -> {"size"}; the rest then use that tokenizer and template
//   {"text"}                            -> {"ids"}, with special tokens
//   {"ids", "skip"}                     -> {"text"}
//   {"messages", "arguments", "open"}   -> {"text", "ids"}
//
// Any of them may give {"error"} instead.

#include <nlohmann/json.hpp>

#include <iostream>

#include "core/error.h"
#include "text/prompt_encoder.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;

class Probe {
 public:
  Json answer(const Json& question) {
    if (question.contains("load")) {
      const Tokenizer& tokenizer =
          tokenizer_.emplace(Tokenizer::load(question.at("load").get<std::string>()));
      PromptOptions options{.folder = question.at("load").get<std::string>()};
      if (question.contains("template")) options.chat_template = question.at("template").get<std::string>();
      encoder_ = make_prompt_encoder(tokenizer, options);
      return {{"size", tokenizer.size()}};
    }
    require(tokenizer_ && encoder_, "nothing is loaded");
    if (question.contains("text"))
      return {{"ids", tokenizer_->encode(question.at("text").get<std::string>(), true)}};
    if (question.contains("ids")) {
      return {{"text", tokenizer_->decode(question.at("ids").get<std::vector<TokenId>>(),
                                          question.at("skip").get<bool>())}};
    }
    const Chat chat{.messages = question.at("messages"),
                    .arguments = &question.at("arguments"),
                    .add_generation_prompt = question.at("open").get<bool>()};
    return {{"text", encoder_->render(chat).str()}, {"ids", encoder_->encode(chat)}};
  }

 private:
  std::optional<Tokenizer> tokenizer_;
  std::unique_ptr<PromptEncoder> encoder_;
};

}  // namespace
}  // namespace baleen

int main() {
  std::ios::sync_with_stdio(false);
  baleen::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    baleen::Json answer;
    try {
      answer = probe.answer(baleen::Json::parse(line));
    } catch (const baleen::Error& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << answer.dump() << '\n' << std::flush;
  }
}
