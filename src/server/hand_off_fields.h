#pragma once

// The fields by which routers share a request between a prefill and a decode server: SGLang's bootstrap_*,
// and vLLM's kv_transfer_params. Everything here throws BadRequest.

#include <optional>
#include <string>
#include <vector>

#include "server/job.h"
#include "server/json_writer.h"

namespace baleen {

// In vLLM's flow, what prefill's answer says about the KV that it keeps.
struct Receipt {
  uint64_t room = 0;
  std::string host;
  std::vector<std::string> other_hosts;  // for a decode server that may not follow the first
  int port = 0;
  int group_size = 1;
};

// Writes the member kv_transfer_params, unless some choice was cut off before its KV was ready.
void write_receipt(JsonWriter& out, const std::optional<Receipt>& receipt, std::span<const Choice> choices);

// It refers to the body and the model.
class HandOffFields {
 public:
  HandOffFields(const Field& root, const ServedModel& model, const Ticket& ticket);

  // Then a choice may have one token at most.
  bool offers() const { return role_ == Role::kPrefill; }
  const std::optional<Receipt>& receipt() const { return receipt_; }

  // Gives each of the job's choices its offer or claim.
  void share(Job& job) const;

 private:
  void share_by_room(Job& job) const;
  void claim_by_receipt(Job& job) const;

  const ServedModel& model_;
  Field root_;
  Field params_;
  std::optional<Role> role_;
  bool by_room_ = false;
  std::optional<Receipt> receipt_;
};

}  // namespace baleen
