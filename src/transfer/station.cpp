#include "transfer/station.h"

#include "transfer/checksum.h"

namespace baleen::transfer {

Station::Station(const Site& site, Handlers handlers)
    : handlers_(std::move(handlers)),
      failed_(site.failed),
      fingerprint_(checksum(ByteWriter().write(site.port.terms).bytes())),
      port_(open_port(
          site.port,
          {.hear =
               [this](Peer peer, Port::Bytes sealed) {
                 post([this, peer, copy = std::vector(sealed.begin(), sealed.end())] { hear(peer, copy); });
               },
           .place =
               [this](Peer peer, Port::Label label, size_t bytes) {
                 return handlers_.place ? handlers_.place(peer, label, bytes) : std::span<std::byte>();
               },
           .landed = [this](Peer peer,
                            Port::Label label) { post([=, this] { handlers_.landed(peer, label); }); },
           .lost = [this](Peer peer,
                          const std::string& why) { post([=, this] { handlers_.lost(peer, why); }); }})) {}

Station::~Station() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Station::start() { thread_ = std::thread(&Station::run, this); }

void Station::post(Task task, Seconds delay) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.emplace(Clock::now() + std::chrono::duration_cast<Clock::duration>(delay), std::move(task));
  }
  posted_.notify_one();
}

void Station::run() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    if (tasks_.empty()) {
      posted_.wait(lock);
    } else if (const Clock::time_point due = tasks_.begin()->first; due > Clock::now()) {
      posted_.wait_until(lock, due);
    } else {
      const Task task = std::move(tasks_.extract(tasks_.begin()).mapped());
      lock.unlock();
      try {
        task();
      } catch (const std::exception& error) {
        return failed_(fmt::format("handing KV over failed: {}", error.what()));
      }
      lock.lock();
    }
  }
}

void Station::tell(Peer peer, ByteWriter&& message) const {
  ByteWriter sealed = std::move(message);
  port_->tell(peer, sealed.write(checksum(sealed.bytes(), fingerprint_)).bytes());
}

void Station::hear(Peer peer, Port::Bytes sealed) {
  try {
    require(sealed.size() > sizeof(uint64_t), "a message has only {} bytes", sealed.size());
    const Port::Bytes body = sealed.first(sealed.size() - sizeof(uint64_t));
    require(ByteReader(sealed.subspan(body.size())).read<uint64_t>() == checksum(body, fingerprint_),
            "a message was damaged on its way");
    ByteReader message(body);
    handlers_.hear(peer, message.read<Word>(), message);
  } catch (const Error& error) {
    port_->hang_up(peer, error.what());
  }
}

uint64_t Station::checksum_of(const Lease& lease, const Parcel& parcel, Port::Bytes load) const {
  return checksum(load, checksum(ByteWriter().write(lease, parcel).bytes(), fingerprint_));
}

}  // namespace baleen::transfer
