#include "exchange/cluster.h"

#include <gtest/gtest.h>

#include <cstring>

#include "exchange/post.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {

void TappedStream::quantize(const Operand& operand) {
  if (!skips()) inner_->quantize(operand);
}

void TappedStream::experts(const ExpertsArgs& args) {
  if (!skips()) inner_->experts(args);
}

void TappedStream::exchange(const ExchangeOp& op) {
  if (capturing_ && std::holds_alternative<SignalArgs>(op.args)) signals_.push_back(op);
  if (!capturing_ && tap) tap(op);
  if (!skips()) inner_->exchange(op);
}

// Each capture runs the whole pass and keeps one stretch of it.
void TappedStream::capture_stretches(const std::function<void()>& pass) {
  capturing_ = true;
  do {
    signals_.clear();
    stretches_.push_back(inner_->capture(pass));
  } while (stretches_.size() <= signals_.size());
  capturing_ = false;
}

void TappedStream::replay_stretches() {
  for (size_t i = 0; i < stretches_.size(); ++i) {
    if (i > 0 && tap) tap(signals_[i - 1]);
    inner_->replay(*stretches_[i]);
  }
}

ClusterRank::ClusterRank(std::unique_ptr<Backend> device, const ExchangePlan& plan, int rank)
    : index(rank),
      backend(std::move(device)),
      stream(backend->make_stream()),
      exchange(*backend, stream, plan, rank),
      convoys_(exchange.convoys(nullptr)) {}

Scratch ClusterRank::take(size_t bytes) {
  std::byte* memory = buffers_.emplace_back(backend->allocate(std::max<size_t>(bytes, 1))).get();
  stream.fill(memory, std::byte{0xFF}, bytes);
  return {memory, bytes};
}

// Its rows are further apart than they need be.
Matrix ClusterRank::take_matrix(DType dtype, int rows, int cols) {
  const int stride = (padded_bytes(dtype, cols) + 16) / static_cast<int>(size_of(dtype));
  return {take(size_of(dtype) * rows * stride).data(), dtype, rows, cols, stride};
}

bool ClusterRank::in_host_memory(const void* address) const {
  const auto holds = [&](const Berth& berth) {
    return address == berth.signal ||
           (std::greater_equal<const void*>()(address, berth.records.data()) &&
            std::less<const void*>()(address, berth.records.data() + berth.records.size()));
  };
  return std::ranges::any_of(convoys_, [&](const Convoy& convoy) {
    return std::ranges::any_of(convoy.out, holds) || std::ranges::any_of(convoy.in, holds);
  });
}

void ClusterRank::write(void* to, const void* from, size_t bytes) {
  stream.synchronize();
  if (in_host_memory(to)) {
    std::memcpy(to, from, bytes);
  } else {
    stream.upload(to, from, bytes);
    stream.synchronize();
  }
}

void ClusterRank::read(void* to, const void* from, size_t bytes) {
  stream.synchronize();
  if (in_host_memory(from)) {
    std::memcpy(to, from, bytes);
  } else {
    stream.download(to, from, bytes);
    stream.synchronize();
  }
}

void ClusterRank::write(const Matrix& matrix, const HostMatrix& values) {
  const size_t pitch = matrix.stride * size_of(matrix.dtype);
  std::vector<std::byte> stored(values.rows * pitch, std::byte{0xFF});
  for (int r = 0; r < values.rows; ++r) narrow(matrix.dtype, values.row(r), &stored[r * pitch], values.cols);
  write(matrix.row<std::byte>(0), stored);
}

HostMatrix ClusterRank::read(const Matrix& matrix) {
  const size_t pitch = matrix.stride * size_of(matrix.dtype);
  const std::vector<std::byte> stored = read(matrix.row<std::byte>(0), matrix.rows * pitch);
  HostMatrix values(matrix.rows, matrix.cols);
  for (int r = 0; r < matrix.rows; ++r) widen(matrix.dtype, &stored[r * pitch], values.row(r), matrix.cols);
  return values;
}

Fault ClusterRank::step(const std::function<void()>& work) {
  exchange.begin_step();
  work();
  const Fault* fault = exchange.end_step();
  stream.synchronize();
  return *fault;
}

void ClusterRank::forget_faults() {
  const Post& post = exchange.post();
  const auto clear = [&](Signal* signal) {
    if (!in_host_memory(signal)) stream.fill(signal, std::byte{0}, sizeof(Signal));
  };
  stream.fill(post.fault, std::byte{0}, sizeof(Fault));
  for (const LanePost& lane : post.lanes) {
    for (const std::optional<ExpertPost>& experts : lane.experts) {
      if (!experts) continue;
      clear(experts->outboxes.boxes[post.plan.layout.node_of(index)].signal);
      clear(experts->replied.boxes[0].signal);
    }
    for (const GroupPost& group : lane.group) clear(group.own.boxes[0].signal);
  }
  stream.synchronize();
  for (const Convoy& convoy : convoys_) {
    for (const Berth& berth : convoy.out) *berth.signal = {};
    for (const Berth& berth : convoy.in) *berth.signal = {};
  }
}

struct Cluster::Node {
  std::unique_ptr<Network> network;
  std::unique_ptr<Ferry> ferry;
  std::shared_ptr<void> watch;
};

Cluster::Cluster(const std::string& backend, const ExchangePlan& plan, int cpu_threads)
    : plan_(plan), ranks_(plan.layout.ranks()) {
  std::vector<std::unique_ptr<Backend>> backends = open_ranks(backend, size());
  if (backend == "cpu" && cpu_threads > 1) {
    for (std::unique_ptr<Backend>& device : backends) device = make_backend(backend, cpu_threads);
  }
  const DeviceTraits& traits = backends[0]->traits();
  plan_.dtype = traits.activation_dtype;
  // Ranks on a CPU may share few cores with much else, and those that take turns on a GPU also run under
  // compute-sanitizer.
  if (plan_.timeout_seconds == 0) plan_.timeout_seconds = traits.host_memory || size() > 8 ? 60 : 2;

  on_ranks(size(), [&](int rank) {
    ranks_[rank] = std::make_unique<ClusterRank>(std::move(backends[rank]), plan_, rank);
  });
  each([&](ClusterRank& rank) {
    const Range neighbours = plan_.layout.node_ranks(plan_.layout.node_of(rank.index));
    std::vector<Exchange*> node;
    for (int other = neighbours.first; other < neighbours.end(); ++other)
      node.push_back(&ranks_[other]->exchange);
    rank.exchange.connect(node);
  });
  restart();
}

Cluster::~Cluster() = default;

void Cluster::each(const std::function<void(ClusterRank&)>& work) {
  on_ranks(size(), [&](int rank) { work(*ranks_[rank]); });
}

void Cluster::restart(const Inspector& inspector) {
  const Layout& layout = plan_.layout;
  nodes_.clear();
  each([](ClusterRank& rank) { rank.forget_faults(); });
  if (layout.nodes == 1) return;

  for (std::unique_ptr<Network>& network : make_local_networks(layout.nodes)) {
    const int node = network->node();
    std::vector<Convoy> convoys;
    for (int rank = layout.node_ranks(node).first; rank < layout.node_ranks(node).end(); ++rank) {
      for (Convoy& convoy : ranks_[rank]->exchange.convoys(nullptr)) convoys.push_back(std::move(convoy));
    }
    std::unique_ptr<Ferry> ferry = start_ferry(
        *network, std::move(convoys), [](const std::string& why) { ADD_FAILURE() << why; },
        [inspector, node](const BoxName& name, Signal& signal, std::span<std::byte> records) {
          if (inspector) inspector(node, name, signal, records);
        });
    std::shared_ptr<void> watch = ferry->keep_watch();
    nodes_.push_back({std::move(network), std::move(ferry), std::move(watch)});
  }
}

std::string describe(const Layout& layout) {
  return fmt::format("{} groups of {}, experts in {} slices, {} nodes", layout.groups, layout.group_size,
                     layout.expert_slices, layout.nodes);
}

std::string describe(const Fault& fault) {
  return fault.kind == Fault::Kind::kNone ? "none" : ExchangeError(fault).what();
}

}  // namespace baleen::test
