#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "checkpoint/weight_store.h"
#include "ops/backend.h"
#include "plan/share.h"

namespace baleen {

template <class T>
struct DeviceArray {
  Buffer buffer;
  const T* data() const { return reinterpret_cast<const T*>(buffer.get()); }
};
// A small weight, such as a norm's, as F32 on the device.
using DeviceVector = DeviceArray<float>;

// Brings a rank's share of the weights to the device, and counts what they take there. Names are those of the
// model's description, less the config's tensor_prefix.
class WeightLoader {
 public:
  using Progress = std::function<void(size_t loaded_bytes)>;
  using OpenMlp = std::function<MlpSource(int index)>;

  WeightLoader(Backend& backend, const WeightStore& store, const Share& share, Progress progress = {});

  const WeightBytes& bytes() const { return bytes_; }

  bool has(const std::string& name) const { return weights_.contains(share_.config().tensor_prefix + name); }
  DType dtype_of(const std::string& name) const { return find(name).dtype; }
  // These two are whole.
  WeightSource open(const std::string& name) const;
  MlpSource open_mlp(const std::string& prefix, const MlpNames& names = kLlamaMlpNames) const;

  // See Share::products.
  std::vector<std::unique_ptr<PackedMatrix>> products(const std::string& first);
  // Of a weight that is never quantized, and has none stacked under it. Null if the rank has no row.
  std::unique_ptr<PackedMatrix> matrix(const std::string& name);
  // The rank's slice of one MLP, or of the expert in each of its slots. Null if that has no width.
  std::unique_ptr<PackedMlps> mlps(const std::string& down, const OpenMlp& open_whole);
  std::unique_ptr<PackedLatent> latent(const std::string& up);
  // With those stacked under it.
  DeviceVector vector(const std::string& name) { return array(floats(find(name)), find(name).kind); }
  DeviceArray<ExpertId> picks(const std::string& name);
  // Of the model's own making.
  template <class T>
  DeviceArray<T> array(const std::vector<T>& values, WeightKind kind = WeightKind::kOther) {
    return {upload(std::as_bytes(std::span(values)), kind)};
  }
  // Overwrites part of such an array.
  void write(void* device, std::span<const std::byte> bytes);

 private:
  const TensorSpec& find(const std::string& name) const;
  WeightSource open_part(const TensorSpec& weight, Range rows) const;
  std::vector<float> floats(const TensorSpec& first) const;
  Buffer upload(std::span<const std::byte> bytes, WeightKind kind);
  void count(size_t bytes, WeightKind kind);

  Backend& backend_;
  const WeightStore& store_;
  const Share& share_;
  std::unordered_map<std::string_view, const TensorSpec*> weights_;
  std::unique_ptr<Stream> stream_;
  Progress progress_;
  WeightBytes bytes_;
};

}  // namespace baleen
