#pragma once

// Ranks as threads, with real exchanges, on nodes that are pretended within this process.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "exchange/exchange.h"
#include "ops/exchange.h"
#include "ops/forwarding_stream.h"
#include "support/host_matrix.h"

namespace baleen::test {

// Lets a test step in between a rank's operations.
class TappedStream final : public ForwardingStream {
 public:
  using ForwardingStream::ForwardingStream;

  void quantize(const Operand& operand) override;
  void experts(const ExpertsArgs& args) override;
  void exchange(const ExchangeOp& op) override;

  // Captures a pass as several graphs, cut before each signal, so that a replay can call `tap` there.
  void capture_stretches(const std::function<void()>& pass);
  void replay_stretches();

  std::function<void(const ExchangeOp&)> tap;  // called before an operation is enqueued; may be empty

 private:
  bool skips() const { return capturing_ && signals_.size() != stretches_.size(); }

  bool capturing_ = false;
  std::vector<ExchangeOp> signals_;
  std::vector<std::unique_ptr<Graph>> stretches_;
};

class ClusterRank {
 public:
  ClusterRank(std::unique_ptr<Backend> device, const ExchangePlan& plan, int rank);

  // Device memory, full of NaNs, that lives as long as the rank. None may be taken while a rank waits.
  Scratch take(size_t bytes);
  template <class T>
  T* take_array(size_t count) {
    return reinterpret_cast<T*>(take(count * sizeof(T)).data());
  }
  Matrix take_matrix(DType dtype, int rows, int cols);

  // These are finished on return, and also reach the boxes that lie in host memory.
  void write(void* to, const void* from, size_t bytes);
  void read(void* to, const void* from, size_t bytes);
  template <class T>
  void write(const T* device, const std::vector<T>& values) {
    write(const_cast<T*>(device), values.data(), values.size() * sizeof(T));
  }
  template <class T>
  std::vector<T> read(const T* device, size_t count) {
    std::vector<T> values(count);
    read(values.data(), device, count * sizeof(T));
    return values;
  }
  void write(const Matrix& matrix, const HostMatrix& values);
  HostMatrix read(const Matrix& matrix);

  // Runs `work` as one step and waits for it.
  Fault step(const std::function<void()>& work);
  void forget_faults();

  const int index;
  const std::unique_ptr<Backend> backend;
  TappedStream stream;
  Exchange exchange;

 private:
  bool in_host_memory(const void* address) const;

  std::vector<Convoy> convoys_;
  std::vector<Buffer> buffers_;
};

class Cluster {
 public:
  // `backend` is a name for open_ranks. The plan gets its dtype, and a timeout if it has none.
  Cluster(const std::string& backend, const ExchangePlan& plan, int cpu_threads = 1);
  ~Cluster();

  const ExchangePlan& plan() const { return plan_; }
  int size() const { return plan_.layout.ranks(); }
  ClusterRank& operator[](int rank) { return *ranks_[rank]; }
  bool has_graphs() const { return ranks_[0]->backend->traits().graphs; }
  // Ranks that share an AMD GPU take turns however few they are, and so all replay one graph.
  bool has_own_graphs() const { return has_graphs() && ranks_[0]->backend->traits().backend != "hip"; }

  // On every rank at once.
  void each(const std::function<void(ClusterRank&)>& work);

  // Drops whatever is in flight and forgets all faults, so that the ranks can take another step. From then on
  // `inspector` sees the boxes that come to each node, on that node's thread.
  using Inspector = std::function<void(int node, const BoxName&, Signal&, std::span<std::byte> records)>;
  void restart(const Inspector& inspector = {});

 private:
  struct Node;

  ExchangePlan plan_;
  std::vector<std::unique_ptr<ClusterRank>> ranks_;
  std::vector<Node> nodes_;
};

std::string describe(const Layout& layout);
// "none", or the error's message.
std::string describe(const Fault& fault);

}  // namespace baleen::test
