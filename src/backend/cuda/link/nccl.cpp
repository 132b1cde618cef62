#include "backend/cuda/link/nccl.h"

#include <dlfcn.h>

#include "core/error.h"

namespace baleen::cuda {

Nccl::Nccl(const char* file) {
  const auto refuse = [](const std::string& reason) {
    fail(
        "high-throughput exchange between nodes needs {} 2.27 or later: {}; install it where the loader "
        "looks (LD_LIBRARY_PATH), or use --deepep-mode low_latency, which needs none",
        kAmd ? "RCCL" : "NCCL", reason);
  };
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse(dlerror());
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) refuse(fmt::format("{} has no {}", file, name));
  };

  Result (*read_version)(int*) = nullptr;
  find(read_version, "ncclGetVersion");
  read_version(&version);
  if (version < kOldestVersion) refuse(fmt::format("{} has the version code {}", file, version));
  find(make_id, "ncclGetUniqueId");
  find(join, "ncclCommInitRankConfig");
  find(abort, "ncclCommAbort");
  find(read_state, "ncclCommGetAsyncError");
  find(start_group, "ncclGroupStart");
  find(end_group, "ncclGroupEnd");
  find(send, "ncclSend");
  find(receive, "ncclRecv");
  find(meaning, "ncclGetErrorString");
  find(last_warning, "ncclGetLastError");
}

}  // namespace baleen::cuda
