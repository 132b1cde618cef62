#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/body.h"
#include "server/choice.h"
#include "server/served_model.h"
#include "server/ticket.h"

namespace baleen {

// How one route words its answers, as JSON.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  virtual std::string whole(std::span<const Choice> choices) const = 0;
  virtual std::string chunk(const Choice& choice, Slice slice) const = 0;
  // What a stream sends after every choice has ended.
  virtual std::optional<std::string> last_chunk(std::span<const Choice>) const { return std::nullopt; }
  // Each chunk repeats all before it, so a stream that falls behind skips ahead.
  virtual bool is_cumulative() const { return false; }
};

// A checked request for generation, whichever route it came by.
struct Job {
  std::string answer_id;
  std::vector<ChoiceSpec> choices;
  std::unique_ptr<AnswerFormat> format;
  bool stream = false;
  bool large_chunks = false;  // one may grow with the prompt or the answer
  bool guided = false;        // some choice has a grammar
  bool measured = true;       // in the metrics
  bool resumable = false;     // see Ticket
  bool resumed = false;
  std::optional<Role> role;  // of a hand-off

  bool offers() const { return role == Role::kPrefill; }
};

// Each reads one route's body, or throws BadRequest or UnknownModel. The job refers to the model, not to the
// body.
Job read_completion(const Body& body, const ServedModel& model, const Ticket& ticket);
Job read_chat_completion(const Body& body, const ServedModel& model, const Ticket& ticket);
Job read_generate(const Body& body, const ServedModel& model, const Ticket& ticket);

// One token, to see that the engine works.
Job health_probe(const ServedModel& model);

}  // namespace baleen
