#include "transfer/station.h"

#include "transfer/checksum.h"

namespace baleen::transfer {

Station::Station(const Site& site, Handlers handlers)
    : handlers_(std::move(handlers)),
      fingerprint_(checksum(ByteWriter().write(site.port.terms).bytes())),
      worker_(site.failed),
      checker_(site.failed),
      port_(open_port(
          site.port,
          {.hear =
               [this](Peer peer, Port::Bytes sealed) {
                 post([this, peer, copy = std::vector(sealed.begin(), sealed.end())] { hear(peer, copy); });
               },
           .place =
               [this](Peer peer, Port::Label label, size_t /*bytes*/) {
                 return handlers_.place ? handlers_.place(peer, label.ticket).bytes : std::span<std::byte>();
               },
           .landed = [this](Peer peer,
                            Port::Label label) { checker_.post([=, this] { check(peer, label); }); },
           // After any load of the peer's that is being checked.
           .lost =
               [this](Peer peer, const std::string& why) {
                 checker_.post([=, this] { post([=, this] { handlers_.lost(peer, why); }); });
               }})) {}

Station::~Station() {
  worker_.stop();
  checker_.stop();
}

void Station::start() {
  worker_.start();
  checker_.start();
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

uint64_t Station::seal_of(const Lease& lease, const Parcel& parcel) const {
  return checksum(ByteWriter().write(lease, parcel).bytes(), fingerprint_);
}

void Station::ship(Peer peer, uint64_t ticket, const Load& load, const Inspector& inspector, Task done) {
  checker_.post([=, this, &inspector, done = std::move(done)] {
    const Port::Label label{ticket, checksum(load.bytes, load.seal)};
    if (inspector) inspector(load.bytes);
    port_->ship(peer, label, load.bytes, [this, done] { post(done); });
  });
}

void Station::check(Peer peer, Port::Label label) {
  if (!handlers_.place) return;
  const Load load = handlers_.place(peer, label.ticket);
  post([=, this, whole = checksum(load.bytes, load.seal) == label.checksum] {
    handlers_.landed(peer, label.ticket, whole);
  });
}

}  // namespace baleen::transfer
