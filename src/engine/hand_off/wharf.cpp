#include "engine/hand_off/wharf.h"

#include <algorithm>

#include "engine/build_name.h"
#include "ops/arena.h"

namespace baleen {
namespace {

using transfer::Fetcher;
using transfer::Giver;
using transfer::KvFormat;
using transfer::KvKind;
using transfer::Seconds;

// Two servers that both give and take could each fill their pool with leases that the other has no room to
// take. There a claim waits for room no longer than this many leases.
constexpr int kLeasesToWaitForRoom = 4;

KvFormat format_of(const Share& share, const StepPlan& plan) {
  const std::vector<CacheSpec>& caches = share.model().caches;
  KvFormat format{.heads = caches.front().heads};
  for (int index = 0; const CacheSpec& cache : caches) {
    const KvKind own{plan.dtype_of(cache), plan.pool_of(cache), plan.paged(cache, 0).page_entries(),
                     cache.width};
    auto kind = std::ranges::find_if(format.kinds, [&](const KvKind& other) {
      return other.dtype == own.dtype && other.pool == own.pool && other.page_entries == own.page_entries &&
             other.width == own.width;
    });
    if (kind == format.kinds.end()) kind = format.kinds.insert(kind, own);
    kind->layers.push_back(index++);
  }
  return format;
}

std::string describe(const KvFormat& format) {
  std::string text;
  for (const KvKind& kind : format.kinds)
    text += fmt::format("{}{} layers of {} x {} channels", text.empty() ? "" : ", ", kind.layers.size(),
                        format.heads, kind.width);
  return text;
}

size_t giving_bytes(const KvFormat& format, const HandOffOptions& options) {
  return options.gives ? transfer::kSlots * format.slot_bytes(options.parcel_bytes) : 0;
}

size_t taking_bytes(const KvFormat& format, const HandOffOptions& options) {
  return options.takes ? Fetcher::kMemorySlots * format.slot_bytes(options.parcel_bytes) : 0;
}

transfer::Site site_of(const Node& node, const KvFormat& format, const StepPlan& plan,
                       const FailureHandler& failed) {
  const HandOffOptions& options = plan.hand_off;
  PortOptions port{.host = node.hand_off.host,
                   .silence_timeout = Seconds(options.silence_seconds),
                   .terms = node.hand_off.terms,
                   .secret = node.hand_off.secret};
  port.terms.insert(port.terms.begin(),
                    {{"the build", std::string(build_name())},
                     {"--device", node.backends.front()->traits().backend},
                     {"--kv-cache-dtype", std::string(name_of(plan.cache_dtype))},
                     {"--block-size", fmt::to_string(plan.page_size)},
                     {"--speculative-config or --speculative-algorithm", plan.drafts > 0 ? "MTP" : "none"},
                     {"the cache", describe(format)},
                     {"a parcel's size", fmt::to_string(options.parcel_bytes)}});
  return {std::move(port), Seconds(options.lease_seconds), failed};
}

}  // namespace

void Wharf::add_to(Footprint& footprint, const Share& share, const StepPlan& plan) {
  if (!plan.hand_off.any()) return;
  const Layout& layout = plan.layout();
  const KvFormat format = format_of(share, plan);
  require(
      !plan.hand_off.gives || format.heads == 1 || layout.group_size <= layout.node_size(),
      "a prefill server gives a prompt's KV from one node, and tp={} spreads its heads over {}; use tp={} "
      "or less",
      layout.group_size, layout.group_size / layout.node_size(), layout.node_size());
  const size_t bytes = giving_bytes(format, plan.hand_off) + taking_bytes(format, plan.hand_off);
  footprint.hand_off_host_bytes = round_up(ceil_div(bytes, layout.node_size()), Arena::kAlignment);
}

Wharf::Wharf(const Node& node, const Share& first_share, const StepPlan& plan, Switchboard& switchboard,
             const FailureHandler& failed)
    : layout_(plan.layout()),
      switchboard_(switchboard),
      channel_(node.network, Topic::kHandOffs, std::bind_front(&Wharf::hear, this), failed) {
  const HandOffOptions& options = plan.hand_off;
  const KvFormat format = format_of(first_share, plan);
  const transfer::Site plain = site_of(node, format, plan, failed);
  const bool leads = layout_.leads(first_share.rank());
  const size_t giving = giving_bytes(format, options);
  const size_t taking = taking_bytes(format, options);
  staging_ = node.backends.front()->allocate_host(giving + taking);

  if (options.gives && leads) {
    transfer::Site site = plain;
    site.port.memory = {staging_.get(), giving};
    if (channel_.node() == 0) site.port.port = node.hand_off.port;
    site.port.or_any_port = node.hand_off.or_any_port;
    giver_.emplace(site, given_.emplace(format, layout_.node_size()), node.hand_off.inspector);
  }
  if (!options.takes) return;
  transfer::Site site = plain;
  site.port.memory = {staging_.get() + giving, taking};
  fetcher_.emplace(site, taken_.emplace(format, layout_.node_size()));
  if (leads)
    claimant_.emplace(plain,
                      options.gives ? std::optional(kLeasesToWaitForRoom * plain.lease) : std::nullopt);
}

void Wharf::attach(Backend& backend, const Share& share, std::span<const PagedCache> caches) {
  for (std::optional<transfer::KvStore>* store : {&given_, &taken_}) {
    if (!*store) continue;
    (*store)->attach(layout_.local_of(share.rank()), backend, layout_.group_of(share.rank()),
                     share.heads((*store)->format().heads), caches);
  }
}

void Wharf::open(std::vector<Port::Card> others) {
  if (giver_) giver_->start(std::move(others));
}

void Wharf::close(const std::string& why) {
  if (giver_) giver_->close("it has stopped: " + why);
}

void Wharf::announce(int group, RequestId id, HandOffKey key) {
  giver_->announce(id, key, [this, group, id](Giver::Ending ending, const std::string& why) {
    using enum HandOffEvent::Kind;
    tell(group, {ending == Giver::Ending::kExpired ? kLeaseExpired : kLeaseEnded, id,
                 ending == Giver::Ending::kTaken ? std::nullopt : std::optional(why)});
  });
}

void Wharf::claim(int group, RequestId id, const KvClaim& claim) {
  using enum HandOffEvent::Kind;
  claimant_->claim(
      id, claim,
      {.ready = [=, this](const transfer::Manifest& manifest) { tell(group, {kReady, id, {}, manifest}); },
       .failed = [=, this](const std::string& why) { tell(group, {kClaimFailed, id, why}); }});
}

int Wharf::fetch(RequestId id, const transfer::Haul& haul) {
  fetch_here(id, haul);
  ByteWriter message;
  haul.write(message.write(Kind::kFetch, id));
  return 1 + send_to_members(haul.group, message);
}

void Wharf::abort(int group, RequestId id) {
  fetcher_->abort(id);
  send_to_members(group, ByteWriter().write(Kind::kAbort, id));
}

// Returns how many other nodes the group has.
int Wharf::send_to_members(int group, const ByteWriter& message) {
  const int last_node = layout_.node_of(layout_.group_ranks(group).end() - 1);
  for (int node = channel_.node() + 1; node <= last_node; ++node) channel_.send(node, message);
  return last_node - channel_.node();
}

void Wharf::fetch_here(RequestId id, transfer::Haul haul) {
  const int group = haul.group;
  fetcher_->fetch(id, std::move(haul), [this, group, id](const std::string& error, int64_t bytes) {
    tell(group,
         {HandOffEvent::Kind::kFetched, id, error.empty() ? std::nullopt : std::optional(error), {}, bytes});
  });
}

void Wharf::hear(int /*from*/, ByteReader& message) {
  const auto kind = message.read<Kind>();
  const auto id = message.read<RequestId>();
  if (kind == Kind::kAbort) return fetcher_->abort(id);
  transfer::Haul haul;
  haul.read(message);
  fetch_here(id, std::move(haul));
}

void Wharf::tell(int group, HandOffEvent event) {
  Mail mail;
  mail.hand_offs.push_back(std::move(event));
  switchboard_.send_mail(group, std::move(mail));
}

}  // namespace baleen
