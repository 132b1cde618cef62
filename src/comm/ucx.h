#pragma once

// UCX as baleen sets it up: host memory only, peers that may fail, and nothing that reaches into the rest of
// the process. Whatever the user's UCX_ variables say is left as they say it.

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

// TCP is kept to the interface that has `address`. RDMA devices and shared memory are all open to it.
UcxContext open_ucx(const Address& address);
// For one thread at a time.
UcxWorker open_worker(ucp_context_h context);
std::vector<std::byte> address_of(ucp_worker_h worker);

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
