#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/weight_store.h"
#include "ops/backend.h"

namespace baleen {

template <class T>
struct DeviceArray {
  Buffer buffer;
  const T* data() const { return reinterpret_cast<const T*>(buffer.get()); }
};
// A small weight, such as a norm's, as F32 on the device.
using DeviceVector = DeviceArray<float>;

// Brings a model's weights to the device, or only adds up what they would take. A model is built once each
// way: the measured one holds shapes alone and gives the memory plan, which therefore cannot drift from what
// is loaded.
class WeightLoader {
 public:
  enum class Mode : uint8_t { kMeasure, kLoad };
  using Progress = std::function<void(size_t loaded_bytes)>;

  WeightLoader(Backend& backend, const WeightStore& store, Mode mode, Progress progress = {});

  const Backend& backend() const { return backend_; }
  size_t bytes() const { return bytes_; }

  WeightSource open(const std::string& name) const;
  // The MLP whose tensors are `prefix` + gate_proj.weight and so on.
  MlpSource open_mlp(const std::string& prefix) const;

  std::unique_ptr<PackedMatrix> matrix(const WeightSource& source);
  // `name` is for errors.
  std::unique_ptr<PackedMlps> mlps(std::span<const MlpSource> sources, const std::string& name);
  std::unique_ptr<PackedLatent> latent(int heads, const WeightSource& up_projection);
  DeviceVector vector(const std::string& name);
  template <class T>
  DeviceArray<T> array(const std::vector<T>& values) {
    return {upload(std::as_bytes(std::span(values)))};
  }

 private:
  template <class PackedType, class Shape, class Pack>
  std::unique_ptr<PackedType> pack(const Shape& shape, const Pack& read_and_pack);
  Buffer upload(std::span<const std::byte> bytes);
  void count(size_t bytes);

  Backend& backend_;
  const WeightStore& store_;
  std::unique_ptr<Stream> stream_;  // null when measuring
  Progress progress_;
  size_t bytes_ = 0;
};

}  // namespace baleen
