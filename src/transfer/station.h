#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "transfer/protocol.h"

namespace baleen::transfer {

using Seconds = std::chrono::duration<double>;

struct Site {
  PortOptions port;
  Seconds lease{30};
  std::function<void(const std::string& cause)>
      failed;  // hears of this side's own faults, such as a device's
};

// A port, and the one thread that does all the work of its owner, whose last member it should be. Every
// message and load is checksummed together with the terms.
class Station {
 public:
  using Task = std::function<void()>;

  // All but `place` run on the station's thread. A peer whose message makes `hear` throw is hung up on.
  struct Handlers {
    std::function<void(Peer, Word, ByteReader& message)> hear;
    std::function<void(Peer, const std::string& why)> lost;
    std::function<std::span<std::byte>(Peer, Port::Label, size_t bytes)> place;
    std::function<void(Peer, Port::Label)> landed;
  };

  Station(const Site& site, Handlers handlers);
  ~Station();

  // Nothing runs before this.
  void start();
  // From any thread. Tasks that are due run in the order in which they were posted.
  void post(Task task, Seconds delay = {});

  Port& port() const { return *port_; }
  template <class... Values>
  void tell(Peer peer, Word word, const Values&... values) const {
    tell(peer, std::move(ByteWriter().write(word, values...)));
  }
  void tell(Peer peer, ByteWriter&& message) const;
  // A load that is whole, but of another lease or another part of it, has another checksum.
  uint64_t checksum_of(const Lease& lease, const Parcel& parcel, Port::Bytes load) const;

 private:
  using Clock = std::chrono::steady_clock;

  void run();
  void hear(Peer peer, Port::Bytes sealed);

  const Handlers handlers_;
  const std::function<void(const std::string&)> failed_;
  const uint64_t fingerprint_;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::multimap<Clock::time_point, Task> tasks_;
  bool stopping_ = false;
  std::thread thread_;
  std::unique_ptr<Port> port_;
};

}  // namespace baleen::transfer
