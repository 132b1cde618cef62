#include "comm/freight.h"

#include <algorithm>

#include "comm/bytes.h"

namespace baleen::ports {
namespace {

// On one host a sender could otherwise write straight into the receiver's memory, and one that was frozen
// would do so on waking, whatever has been closed since.
constexpr UcxSetting kReceiverWrites[] = {{"PROTO_ENABLE", "y"}, {"PROTOS", "^rndv/put/*"}};

constexpr Seconds kClosingLimit{0.25};
// In shared memory a turn of UCX takes only a few small fragments.
constexpr int kMostTurns = 16;

}  // namespace

Depot::Depot(const Address& address, std::span<std::byte> memory)
    : context_(open_ucx(address, kReceiverWrites)), memory_(memory) {
  if (!memory.empty()) registration_ = register_memory(context(), memory);
}

Depot::~Depot() {
  if (registration_ != nullptr) ucp_mem_unmap(context(), registration_);
}

bool Depot::holds(Port::Bytes part) const {
  const std::less_equal<const std::byte*> in_order;
  return part.empty() || (in_order(memory_.data(), part.data()) &&
                          in_order(part.data() + part.size(), memory_.data() + memory_.size()));
}

ucp_request_param_t Depot::parameters() const {
  if (registration_ == nullptr) return {};
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration_};
}

Freight::Freight(const Depot& depot, Peer peer, const Port::Handlers& handlers)
    : depot_(depot),
      peer_(peer),
      handlers_(handlers),
      worker_(open_worker(depot.context())),
      events_(events_of(worker_.get())) {
  on_message<&Freight::receive>(worker_.get(), this);
}

void Freight::connect(Port::Bytes address) {
  const auto on_failure = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<Freight*>(self)->note(status);
  };
  endpoint_ = open_endpoint(worker_.get(), address, {on_failure, this}, "the other server");
}

void Freight::ship(Load load) {
  Trip& trip = begin(departures_, std::move(load));
  const Port::Bytes bytes = trip.load.bytes;
  const ucp_request_param_t params = bytes.empty() ? ucp_request_param_t{} : depot_.parameters();
  follow(trip, ucp_am_send_nbx(endpoint_, kMessageId, &trip.load.label, sizeof(Port::Label), bytes.data(),
                               bytes.size(), &params));
}

ucs_status_t Freight::receive(Port::Bytes head, void* data, size_t bytes, bool only_announced) {
  if (endpoint_ == nullptr || head.size() != sizeof(Port::Label) || !handlers_.place) return UCS_OK;
  const auto label = ByteReader(head).read<Port::Label>();
  const std::span<std::byte> room = handlers_.place(peer_, label, bytes);
  if (room.size() != bytes || !depot_.holds(room)) return UCS_OK;
  Trip& trip = begin(arrivals_, {label});
  if (!only_announced) {
    std::copy_n(static_cast<const std::byte*>(data), bytes, room.data());
    return UCS_OK;
  }
  const ucp_request_param_t params = depot_.parameters();
  follow(trip, ucp_am_recv_data_nbx(worker_.get(), data, room.data(), bytes, &params));
  return UCS_INPROGRESS;
}

Freight::Trip& Freight::begin(std::list<Trip>& trips, Load load) {
  if (!waiting_since()) last_moved_ = now();
  return trips.emplace_back(Trip{std::move(load)});
}

void Freight::follow(Trip& trip, ucs_status_ptr_t outcome) {
  if (UCS_PTR_IS_ERR(outcome)) {
    trip.status = UCS_PTR_STATUS(outcome);
  } else {
    trip.request = outcome;
  }
}

std::list<Freight::Trip> Freight::finished(std::list<Trip>& trips) {
  std::list<Trip> ended;
  for (auto next = trips.begin(); next != trips.end();) {
    const auto trip = next++;
    if (trip->request != nullptr) {
      trip->status = ucp_request_check_status(trip->request);
      if (trip->status == UCS_INPROGRESS) continue;
      ucp_request_free(std::exchange(trip->request, nullptr));
    }
    note(trip->status);
    if (trip->status == UCS_OK) ended.splice(ended.end(), trips, trip);
  }
  if (!ended.empty()) last_moved_ = now();
  return ended;
}

bool Freight::progress() {
  int turns = 0;
  while (turns < kMostTurns && ucp_worker_progress(worker_.get()) > 0) ++turns;
  const bool moved = turns > 0;
  const std::list<Trip> landed = finished(arrivals_);
  const std::list<Trip> left = finished(departures_);
  for (const Trip& trip : landed) handlers_.landed(peer_, trip.load.label);
  for (const Trip& trip : left) trip.load.done();
  return moved || !landed.empty() || !left.empty();
}

void Freight::note(ucs_status_t status) {
  if (status_ == UCS_OK) status_ = status;
}

std::optional<Instant> Freight::waiting_since() const {
  if (departures_.empty() && arrivals_.empty()) return {};
  return last_moved_;
}

std::vector<Load> Freight::close() {
  for (std::list<Trip>* trips : {&departures_, &arrivals_}) {
    for (Trip& trip : *trips) {
      if (trip.request != nullptr) ucp_request_free(std::exchange(trip.request, nullptr));
    }
  }
  if (void* closing = endpoint_ ? break_off(std::exchange(endpoint_, nullptr)) : nullptr) {
    const Instant deadline = now() + kClosingLimit;
    while (ucp_request_check_status(closing) == UCS_INPROGRESS && now() < deadline) {
      ucp_worker_progress(worker_.get());
    }
    ucp_request_free(closing);
  }
  worker_.reset();
  std::vector<Load> undone;
  for (Trip& trip : std::exchange(departures_, {})) undone.push_back(std::move(trip.load));
  return undone;
}

}  // namespace baleen::ports
