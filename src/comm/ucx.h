#pragma once

// UCX as baleen sets it up: host memory only, peers that may fail, and nothing that reaches into the rest of
// the process. What the user's UCX_ variables say is left as they say it, unless it is unsafe.

#include <ucp/api/ucp.h>

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "comm/socket.h"

namespace baleen {

using UcxContext = std::unique_ptr<ucp_context, decltype(&ucp_cleanup)>;
using UcxWorker = std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)>;

struct UcxSetting {
  const char* name;
  const char* value;
};

// TCP is kept to the interface that has `address`. RDMA devices and shared memory are all open to it. The
// settings in `vital` hold whatever the user says.
UcxContext open_ucx(const Address& address, std::span<const UcxSetting> vital = {});
// For one thread at a time.
UcxWorker open_worker(ucp_context_h context);
std::vector<std::byte> address_of(ucp_worker_h worker);
// Readable when an armed worker has something to do.
int events_of(ucp_worker_h worker);
// For the one kind of active message that a worker takes, put together whole.
void on_message(ucp_worker_h worker, ucp_am_recv_callback_t handler, void* argument);
inline constexpr unsigned kMessageId = 0;
// The same for a member, which gets the header, the data, its size, and whether it has yet to be fetched.
template <auto kReceive, class Owner>
void on_message(ucp_worker_h worker, Owner* owner) {
  const auto handler = [](void* self, const void* head, size_t head_bytes, void* data, size_t bytes,
                          const ucp_am_recv_param_t* param) {
    return (static_cast<Owner*>(self)->*kReceive)({static_cast<const std::byte*>(head), head_bytes}, data,
                                                  bytes,
                                                  (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
  };
  on_message(worker, handler, owner);
}
// To a worker that may fail, which `on_failure` then hears. `whom` names it in an error.
ucp_ep_h open_endpoint(ucp_worker_h worker, std::span<const std::byte> address, ucp_err_handler_t on_failure,
                       const std::string& whom);
// Without waiting for the peer. Returns a request to free, or null if it is closed already.
void* break_off(ucp_ep_h endpoint);
ucp_mem_h register_memory(ucp_context_h context, std::span<std::byte> memory);

// Throws Error, with what UCX has complained of on this thread.
void check_ucx(ucs_status_t status, const std::string& attempt);

// The memory of one message. With RDMA, registering it takes longer than sending it, so it is reused.
class Parcel {
 public:
  explicit Parcel(size_t capacity);
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  std::byte* data() const { return memory_.get(); }
  size_t capacity() const { return capacity_; }
  // For an operation on this memory. Only the worker's thread may ask, or destroy a parcel after that.
  ucp_request_param_t parameters(ucp_context_h context);

 private:
  std::unique_ptr<std::byte[]> memory_;
  size_t capacity_;
  ucp_context_h context_ = nullptr;
  ucp_mem_h registration_ = nullptr;
};

class ParcelPool {
 public:
  std::unique_ptr<Parcel> take(size_t bytes);
  void give_back(std::unique_ptr<Parcel> parcel);

 private:
  std::mutex mutex_;
  std::array<std::vector<std::unique_ptr<Parcel>>, 64> spare_;  // by the logarithm of their capacity
  size_t spare_bytes_ = 0;
};

}  // namespace baleen
