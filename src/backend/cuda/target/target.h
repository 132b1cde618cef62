#pragma once

// Whose GPUs a build is for. This folder is the thin layer between the portable kernels and the two vendors:
// each header names what both provide, and takes it from ptx/ or from amd/.

namespace baleen::cuda {

struct Vendor {
  const char* device;   // as --device takes it
  const char* runtime;  // for messages
  const char* collectives;
  const char* visible_variable;
  const char* peer_command;  // that shows which GPUs reach each other
};

#ifdef BALEEN_HIP
inline constexpr bool kAmd = true;
inline constexpr Vendor kVendor = {"hip", "HIP", "librccl.so.1", "HIP_VISIBLE_DEVICES",
                                   "rocm-smi --showtopoaccess"};
#else
inline constexpr bool kAmd = false;
inline constexpr Vendor kVendor = {"cuda", "CUDA", "libnccl.so.2", "CUDA_VISIBLE_DEVICES",
                                   "nvidia-smi topo -p2p r"};
#endif

}  // namespace baleen::cuda
