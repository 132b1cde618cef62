#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "placement/balance.h"
#include "request/service.h"
#include "server/peers.h"
#include "text/prompt_encoder.h"
#include "text/tokenizer.h"

namespace baleen {

struct ServedExperts {
  Placement first_placement;  // empty in a model with no experts
  int first_layer = 0;        // that has any
  BalanceTarget target;
  // With either of these, the service has an ExpertService.
  bool movable = false;
  bool recorded = false;
  std::filesystem::path dump_folder;
};

inline constexpr int kDefaultBootstrapPort = 8998;

struct ServedHandOff {
  AllowedPeers peers;                          // that a request may name as its prefill server
  int usual_port = kDefaultBootstrapPort;      // theirs, where it names none
  std::vector<std::string> outward_addresses;  // this server's own, if it listens on every interface
};

// Of the fullest rank that attends.
struct ServedMemory {
  std::vector<std::pair<std::string_view, size_t>> parts;
  size_t allowed_bytes = 0;
  size_t device_bytes = 0;
};

// A loaded model, as the API sees it.
struct ServedModel {
  Service& service;
  std::vector<std::string> names;  // what clients may call it: at least one, and answers use the first
  std::string path;                // the folder or hub name that it came from
  std::string fingerprint;         // of all else that decides an answer, beside the service's numerics

  // Both or neither. With neither, prompts and answers are token ids.
  const Tokenizer* tokenizer = nullptr;
  const PromptEncoder* prompt_encoder = nullptr;

  std::vector<TokenId> end_tokens;
  SamplingParams sampling;        // for the fields that a request leaves unset; the seed is not used
  std::optional<int> max_tokens;  // likewise, in place of each route's own default
  // Starts the series of seeds for requests that give none; unset for a random one.
  std::optional<uint64_t> seed;

  // For those who ask.
  Layout layout;
  std::string_view exchange = "none";  // or auto, low_latency or high_throughput
  bool dual_batch = false;
  std::string summary;  // the device and the formats, in words
  ServedMemory memory;

  ServedExperts experts;
  ServedHandOff hand_off;
};

}  // namespace baleen
