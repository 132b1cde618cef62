#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "profile/track.h"

namespace baleen {

// A timeline of the steps of some ranks. It must outlive their back ends.
class Profile {
 public:
  static constexpr size_t kMostStamps = 500'000;  // of a rank

  // Throws Error if the file could not be written.
  explicit Profile(std::filesystem::path path, size_t most_stamps = kMostStamps);

  std::unique_ptr<Backend> watch(std::unique_ptr<Backend> backend, int rank);

  // These know of the streams that have been destroyed.
  //
  // In the Trace Event Format, which Perfetto opens. An older file is replaced only by a whole new one.
  void write() const;
  // Lines for the log: where the time of the first rank's commonest kinds of step went.
  std::vector<std::string> summary() const;

 private:
  std::filesystem::path path_;
  size_t most_stamps_;
  mutable std::mutex mutex_;
  std::vector<Track> tracks_;  // by rank
};

}  // namespace baleen
