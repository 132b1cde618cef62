#include "comm/ucx.h"

#include <fmt/ranges.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "core/error.h"
#include "core/units.h"

namespace baleen {
namespace {

constexpr size_t kSmallestParcel = 256;
// UCX copies anything smaller through buffers of its own.
constexpr size_t kSmallestRegistered = 4096;
constexpr size_t kMostSpareBytes = 128 * kMiB;

constexpr UcxSetting kProcessSettings[] = {
    {"MODULES", "^cuda,gda,rocm"},  // these would hook the GPU's runtime
    {"MEMTYPE_CACHE", "n"},
    {"WARN_UNUSED_ENV_VARS", "n"},
};

constexpr UcxSetting kContextSettings[] = {
    // Without these, shared memory refuses endpoints whose peer may fail.
    {"POSIX_ERROR_HANDLING", "y"},
    {"SYSV_ERROR_HANDLING", "y"},
    {"KEEPALIVE_INTERVAL", "500ms"},
    // The cache of registrations patches mmap and malloc. Parcels keep their own.
    {"RCACHE_ENABLE", "n"},
    // A blocking connect to a machine that is down would hold up the heartbeats for minutes.
    {"TCP_CONN_NB", "y"},
    // By default TCP makes a system call for every 8 KiB, which is about one row.
    {"TCP_TX_SEG_SIZE", "256K"},
    {"TCP_RX_SEG_SIZE", "256K"},
};

bool user_has_set(const char* name) { return std::getenv(fmt::format("UCX_{}", name).c_str()) != nullptr; }

// UCX takes SIGHUP for its debugging as soon as it is loaded, even in a run with one node.
[[gnu::constructor]] void take_back_hangup() {
  if (!user_has_set("DEBUG_SIGNO")) ucs_debug_disable_signal(SIGHUP);
}

// UCX has one log for the process, which goes to stdout. Its complaints explain a failure at start-up, and
// otherwise repeat what the network reports itself.
thread_local std::array<char, 512> first_complaint;

ucs_log_func_rc_t keep_complaint(const char*, unsigned, const char*, ucs_log_level_t level,
                                 const ucs_log_component_config_t*, const char* format, va_list values) {
  if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
  if (first_complaint[0] == 0) std::vsnprintf(first_complaint.data(), first_complaint.size(), format, values);
  return UCS_LOG_FUNC_RC_STOP;
}

void set_up_process() {
  if (!user_has_set("LOG_LEVEL")) ucs_log_push_handler(keep_complaint);
  for (const auto& [name, value] : kProcessSettings) {
    if (!user_has_set(name)) check_ucx(ucs_global_opts_set_value(name, value), fmt::format("set {}", name));
  }
}

// UCX would listen on every interface, and might choose one that leads to no other node.
std::set<std::string> unwanted_interfaces(const Address& address) {
  const auto [all, holder, hosts] = list_interfaces(address);
  std::set<std::string> others = all;
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  if (chosen == nullptr || *chosen == 0) return others.erase(holder) != 0 ? others : std::set<std::string>();
  std::istringstream list(chosen);
  for (std::string name; std::getline(list, name, ',');) {
    require(all.contains(name), "GLOO_SOCKET_IFNAME names '{}', but this machine's interfaces are {}", name,
            fmt::join(all, ", "));
    others.erase(name);
  }
  return others;
}

}  // namespace

void check_ucx(ucs_status_t status, const std::string& attempt) {
  if (status == UCS_OK) return;
  const std::string complaint = std::exchange(first_complaint, {}).data();
  fail("UCX cannot {}: {}{}; check UCX_NET_DEVICES and UCX_TLS", attempt, ucs_status_string(status),
       complaint.empty() ? "" : fmt::format(" ({})", complaint));
}

UcxContext open_ucx(const Address& address, std::span<const UcxSetting> vital) {
  static std::once_flag once;
  std::call_once(once, set_up_process);

  ucp_config_t* config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> owner(config, ucp_config_release);
  const auto set = [&](const char* name, const char* value) {
    check_ucx(ucp_config_modify(config, name, value), fmt::format("set {}", name));
  };
  const auto prefer = [&](const char* name, const char* value) {
    if (!user_has_set(name)) set(name, value);
  };
  for (const auto& [name, value] : vital) set(name, value);
  for (const auto& [name, value] : kContextSettings) prefer(name, value);
  if (const std::set<std::string> others = unwanted_interfaces(address); !others.empty()) {
    prefer("NET_DEVICES", fmt::format("^{}", fmt::join(others, ",")).c_str());
  }

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check_ucx(ucp_init(&params, config, &context), "start");
  return {context, ucp_cleanup};
}

UcxWorker open_worker(ucp_context_h context) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check_ucx(ucp_worker_create(context, &params, &worker), "open its devices");
  return {worker, ucp_worker_destroy};
}

std::vector<std::byte> address_of(ucp_worker_h worker) {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check_ucx(ucp_worker_query(worker, &attributes), "tell its address");
  const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
  std::vector<std::byte> address(first, first + attributes.address_length);
  ucp_worker_release_address(worker, attributes.address);
  return address;
}

int events_of(ucp_worker_h worker) {
  int descriptor = -1;
  check_ucx(ucp_worker_get_efd(worker, &descriptor), "wait for events");
  return descriptor;
}

void on_message(ucp_worker_h worker, ucp_am_recv_callback_t handler, void* argument) {
  const ucp_am_handler_param_t params{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = kMessageId,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = handler,
      .arg = argument};
  check_ucx(ucp_worker_set_am_recv_handler(worker, &params), "receive");
}

ucp_ep_h open_endpoint(ucp_worker_h worker, std::span<const std::byte> address, ucp_err_handler_t on_failure,
                       const std::string& whom) {
  require(!address.empty(), "{} gave no address", whom);
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = on_failure};
  ucp_ep_h endpoint = nullptr;
  check_ucx(ucp_ep_create(worker, &params, &endpoint), fmt::format("reach {}", whom));
  return endpoint;
}

void* break_off(ucp_ep_h endpoint) {
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  ucs_status_ptr_t closing = ucp_ep_close_nbx(endpoint, &params);
  return UCS_PTR_IS_PTR(closing) ? closing : nullptr;
}

ucp_mem_h register_memory(ucp_context_h context, std::span<std::byte> memory) {
  const ucp_mem_map_params_t params{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = memory.data(),
      .length = memory.size()};
  ucp_mem_h registration = nullptr;
  check_ucx(ucp_mem_map(context, &params, &registration),
            fmt::format("register {}", format_bytes(memory.size())));
  return registration;
}

Parcel::Parcel(size_t capacity)
    : memory_(std::make_unique_for_overwrite<std::byte[]>(capacity)), capacity_(capacity) {}

Parcel::~Parcel() {
  if (registration_ != nullptr) ucp_mem_unmap(context_, registration_);
}

ucp_request_param_t Parcel::parameters(ucp_context_h context) {
  if (capacity_ < kSmallestRegistered) return {};
  if (registration_ == nullptr) {
    registration_ = register_memory(context, {data(), capacity_});
    context_ = context;
  }
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration_};
}

std::unique_ptr<Parcel> ParcelPool::take(size_t bytes) {
  const size_t capacity = std::bit_ceil(std::max(bytes, kSmallestParcel));
  const std::lock_guard lock(mutex_);
  auto& spare = spare_[std::countr_zero(capacity)];
  if (spare.empty()) return std::make_unique<Parcel>(capacity);
  std::unique_ptr<Parcel> parcel = std::move(spare.back());
  spare.pop_back();
  spare_bytes_ -= capacity;
  return parcel;
}

void ParcelPool::give_back(std::unique_ptr<Parcel> parcel) {
  const std::lock_guard lock(mutex_);
  if (spare_bytes_ + parcel->capacity() > kMostSpareBytes) return;
  spare_bytes_ += parcel->capacity();
  spare_[std::countr_zero(parcel->capacity())].push_back(std::move(parcel));
}

}  // namespace baleen
