#include "server/hand_off_fields.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "server/request_limits.h"

namespace baleen {
namespace {

constexpr int kLastPort = 65535;

void check_role(Role role, const Field& asking, const ServiceInfo& info) {
  const bool prefill = role == Role::kPrefill;
  if (prefill ? info.takes_offers : info.takes_claims) return;
  reject(asking.name(), "{} asks this server to {}, which needs --disaggregation-mode {}", asking.name(),
         prefill ? "keep KV for another" : "take KV from another", prefill ? "prefill" : "decode");
}

// Both sides get the same fields, so they say nothing about which this is.
Role role_for_room(const Field& room, const Ticket& ticket, const ServiceInfo& info) {
  if (ticket.role) return *ticket.role;
  if (info.takes_offers != info.takes_claims) return info.takes_offers ? Role::kPrefill : Role::kDecode;
  if (!info.takes_offers) {
    reject(room.name(), "{} needs a server that was started with --disaggregation-mode prefill or decode",
           room.name());
  }
  reject(room.name(),
         "this server's kv_role is kv_both, so {} does not say which side it is to take; send the header "
         "x-baleen-role: prefill or decode",
         room.name());
}

// Whoever knows a room can take its KV, so it owes nothing to --seed.
Receipt make_receipt(const ServedModel& model, const Ticket& ticket) {
  std::random_device device;
  Receipt receipt{.room = std::uniform_int_distribution<uint64_t>(0, INT64_MAX)(device),
                  .host = ticket.own_address,
                  .port = model.service.info().hand_off_port,
                  .group_size = model.layout.group_size};
  const std::optional<IpAddress> own = IpAddress::parse(ticket.own_address);
  if (own) receipt.host = own->text();
  // A router beside this server says nothing about where decode is.
  if (own && own->is_loopback()) receipt.other_hosts = model.hand_off.outward_addresses;
  if (receipt.other_hosts.size() > kMaxOtherHosts) receipt.other_hosts.resize(kMaxOtherHosts);
  return receipt;
}

IpAddress read_host(const Field& field) {
  if (!field) field.reject_type("the prefill server's address");
  const std::optional<IpAddress> address = IpAddress::parse(*field.string());
  if (!address) {
    reject(field.name(),
           "{} must be an IP address or localhost, since names are not looked up; it is {:.80?}",
           field.name(), *field.string());
  }
  return address->destination();
}

// The engine gets the address that was checked, and not the client's spelling of it.
std::string follow(const Field& host, const AllowedPeers& allowed) {
  const IpAddress address = read_host(host);
  if (!allowed.allows(address)) {
    reject(host.name(), "{} is {}, which is not among this server's --disaggregation-allowed-peers",
           host.name(), address.text());
  }
  return address.text();
}

Field choose_host(const Field& params, const AllowedPeers& allowed) {
  Field host = params["remote_host"];
  const Field others = params["remote_other_hosts"];
  if (others.size() > kMaxOtherHosts)
    reject(others.name(), "{} has {} entries; the limit is {}", others.name(), others.size(), kMaxOtherHosts);
  if (allowed.allows(read_host(host))) return host;
  for (size_t i = 0; i < others.size(); ++i) {
    if (allowed.allows(read_host(others.at(i)))) return others.at(i);
  }
  return host;
}

uint64_t read_room(const Field& field) {
  const std::optional<int64_t> room = field.wide_integer();
  if (!room || *room < 0) field.reject_type("an integer from 0 to 2^63 - 1");
  return static_cast<uint64_t>(*room);
}

// It is text, because some routers pass every number through a double.
uint64_t read_receipt_room(const Field& field) {
  const std::string_view text = field.string().value_or("");
  uint64_t room = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), room);
  if (error != std::errc() || end != text.data() + text.size()) {
    reject(field.name(), "{} must be as a baleen prefill server gave it; another's KV cannot be taken",
           field.name());
  }
  return room;
}

}  // namespace

void write_receipt(JsonWriter& out, const std::optional<Receipt>& receipt, std::span<const Choice> choices) {
  if (!receipt || std::ranges::count(choices, Ending::kAbort, &Choice::ending) > 0) return;
  out.key("kv_transfer_params").begin_object();
  out.field("do_remote_prefill", true).field("do_remote_decode", false);
  out.field("remote_engine_id", fmt::format("baleen-{}-{}", receipt->host, receipt->port));
  out.field("remote_request_id", std::to_string(receipt->room)).key("remote_block_ids").begin_array();
  for (const Choice& choice : choices) out.value(choice.index());
  out.end_array().field("remote_host", receipt->host).field("remote_port", receipt->port);
  if (!receipt->other_hosts.empty()) {
    out.key("remote_other_hosts").begin_array();
    for (const std::string& host : receipt->other_hosts) out.value(host);
    out.end_array();
  }
  out.field("tp_size", receipt->group_size).end_object();
}

HandOffFields::HandOffFields(const Field& root, const ServedModel& model, const Ticket& ticket)
    : model_(model), root_(root), params_(root["kv_transfer_params"]) {
  if (params_.is_blank()) params_ = Field(nullptr, params_.name());
  const ServiceInfo& info = model.service.info();
  const Field room = root["bootstrap_room"];
  const Field keep = params_["do_remote_decode"];
  const Field take = params_["do_remote_prefill"];
  const bool keeps = keep.boolean().value_or(false);
  const bool takes = take.boolean().value_or(false);
  by_room_ = !room.is_blank() || !root["bootstrap_host"].is_blank();
  if (keeps && takes) reject(params_.name(), "{} and {} cannot both be true", keep.name(), take.name());
  if (by_room_ && (keeps || takes))
    reject(params_.name(), "give either kv_transfer_params or the bootstrap fields, not both");

  if (by_room_) {
    role_ = role_for_room(room, ticket, info);
    check_role(*role_, room, info);
  } else if (keeps || takes) {
    role_ = keeps ? Role::kPrefill : Role::kDecode;
    check_role(*role_, params_, info);
  }
  if (keeps) receipt_ = make_receipt(model, ticket);
}

void HandOffFields::share(Job& job) const {
  job.role = role_;
  if (!role_) return;
  if (by_room_) return share_by_room(job);
  if (!receipt_) return claim_by_receipt(job);
  if (job.stream) reject("stream", "kv_transfer_params comes back only in an answer that is not streamed");
  for (size_t i = 0; i < job.choices.size(); ++i) job.choices[i].request.offer = {.key = {receipt_->room, i}};
}

void HandOffFields::share_by_room(Job& job) const {
  const size_t choices = job.choices.size();
  const auto prompts =
      static_cast<size_t>(std::ranges::count(job.choices, false, &ChoiceSpec::repeats_prompt));
  size_t prompt = 0;
  for (size_t i = 0; i < choices; ++i) {
    if (i > 0 && !job.choices[i].repeats_prompt) ++prompt;
    // SGLang's router makes a list for each prompt of a batch, and for each choice of a chat.
    const auto own = [&](std::string_view key) {
      Field field = root_[key];
      if (!field.is_array()) return field;
      if (field.size() != choices && field.size() != prompts) {
        reject(field.name(), "{} has {} entries for {} prompts and {} choices", field.name(), field.size(),
               prompts, choices);
      }
      return field.at(field.size() == choices ? i : prompt);
    };
    const HandOffKey key{read_room(own("bootstrap_room")), i};
    Request& request = job.choices[i].request;
    if (offers()) {
      request.offer = {.key = key, .held_open = true};
    } else {
      request.claim = {
          .key = key,
          .host = follow(own("bootstrap_host"), model_.hand_off.peers),
          .port = own("bootstrap_port").integer(1, kLastPort).value_or(model_.hand_off.usual_port)};
    }
  }
}

void HandOffFields::claim_by_receipt(Job& job) const {
  const AllowedPeers& allowed = model_.hand_off.peers;
  const std::string host = follow(choose_host(params_, allowed), allowed);
  const std::optional<int> port = params_["remote_port"].integer(1, kLastPort);
  if (!port) params_["remote_port"].reject_type("the prefill server's port");
  const uint64_t room = read_receipt_room(params_["remote_request_id"]);
  if (const Field parts = params_["remote_block_ids"]; parts.size() != job.choices.size()) {
    reject(parts.name(),
           "prefill kept the KV of {} choices, and this request has {}; send both the same prompts and n",
           parts.size(), job.choices.size());
  }
  for (size_t i = 0; i < job.choices.size(); ++i)
    job.choices[i].request.claim = {.key = {room, i}, .host = host, .port = *port};
}

}  // namespace baleen
