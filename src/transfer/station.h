#pragma once

#include <memory>

#include "transfer/protocol.h"
#include "transfer/task_thread.h"

namespace baleen::transfer {

struct Site {
  PortOptions port;
  Seconds lease{30};
  TaskThread::Failed failed;  // hears of this side's own faults, such as a device's
};

// For tests: may change, or hold up, each load once it has its checksum.
using Inspector = std::function<void(std::span<std::byte>)>;

// A port, and the one thread that does all the work of its owner, whose last member it should be. Every
// message and load is checksummed together with the terms. Loads are so on a second thread, which sees only
// staging, as that takes about as long as copying them.
class Station {
 public:
  using Task = TaskThread::Task;

  struct Load {
    std::span<std::byte> bytes;  // in the port's memory
    uint64_t seal = 0;
  };

  // All but `place` run on the station's thread. A peer whose message makes `hear` throw is hung up on.
  struct Handlers {
    std::function<void(Peer, Word, ByteReader& message)> hear;
    std::function<void(Peer, const std::string& why)> lost;
    std::function<Load(Peer, uint64_t ticket)> place;
    std::function<void(Peer, uint64_t ticket, bool whole)> landed;
  };

  Station(const Site& site, Handlers handlers);
  ~Station();

  // Nothing runs before this.
  void start();
  void post(Task task, Seconds delay = {}) { worker_.post(std::move(task), delay); }

  Port& port() const { return *port_; }

  template <class... Values>
  void tell(Peer peer, Word word, const Values&... values) const {
    tell(peer, std::move(ByteWriter().write(word, values...)));
  }
  void tell(Peer peer, ByteWriter&& message) const;

  // With it, a load that is of another lease, or another part of it, has another checksum.
  uint64_t seal_of(const Lease& lease, const Parcel& parcel) const;
  // `done` is posted when the memory is free again. The inspector must outlive this.
  void ship(Peer peer, uint64_t ticket, const Load& load, const Inspector& inspector, Task done);

 private:
  void hear(Peer peer, Port::Bytes sealed);
  void check(Peer peer, Port::Label label);

  const Handlers handlers_;
  const uint64_t fingerprint_;
  TaskThread worker_;
  TaskThread checker_;
  std::unique_ptr<Port> port_;
};

}  // namespace baleen::transfer
