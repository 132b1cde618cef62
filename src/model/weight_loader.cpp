#include "model/weight_loader.h"

#include "core/error.h"
#include "ops/arena.h"

namespace baleen {

WeightLoader::WeightLoader(Backend& backend, const WeightStore& store, Mode mode, Progress progress)
    : backend_(backend),
      store_(store),
      stream_(mode == Mode::kLoad ? backend.make_stream() : nullptr),
      progress_(std::move(progress)) {}

WeightSource WeightLoader::open(const std::string& name) const {
  WeightSource source = store_.open(name);
  require(source.shape.dtype != DType::kInt8 || source.shape.cols <= kMostInt8Columns,
          "tensor \"{}\" has {} inputs, and an int8 weight may have {}", name, source.shape.cols,
          kMostInt8Columns);
  return source;
}

MlpSource WeightLoader::open_mlp(const std::string& prefix) const {
  return {open(prefix + "gate_proj.weight"), open(prefix + "up_proj.weight"),
          open(prefix + "down_proj.weight")};
}

template <class PackedType, class Shape, class Pack>
std::unique_ptr<PackedType> WeightLoader::pack(const Shape& shape, const Pack& read_and_pack) {
  std::unique_ptr<PackedType> packed;
  if (stream_) {
    packed = read_and_pack();
  } else {
    packed = std::make_unique<PackedType>();
    packed->shape = shape;
  }
  count(backend_.packed_bytes(shape));
  return packed;
}

std::unique_ptr<PackedMatrix> WeightLoader::matrix(const WeightSource& source) {
  return pack<PackedMatrix>(source.shape, [&] { return backend_.pack_matrix(source); });
}

std::unique_ptr<PackedMlps> WeightLoader::mlps(std::span<const MlpSource> sources, const std::string& name) {
  const WeightShape& first = sources.front().gate.shape;
  for (const MlpSource& source : sources) {
    for (const DType dtype : {source.gate.shape.dtype, source.up.shape.dtype, source.down.shape.dtype}) {
      require(dtype == first.dtype, "the tensors of {}* mix {} and {}; they must be stored in one type", name,
              name_of(first.dtype), name_of(dtype));
    }
  }
  const MlpShape shape{first.dtype, static_cast<int>(sources.size()), first.cols, first.rows};
  return pack<PackedMlps>(shape, [&] { return backend_.pack_mlps(sources); });
}

std::unique_ptr<PackedLatent> WeightLoader::latent(int heads, const WeightSource& up_projection) {
  const LatentShape shape{heads, up_projection.shape.dtype};
  return pack<PackedLatent>(shape, [&] { return backend_.pack_latent(shape, up_projection); });
}

DeviceVector WeightLoader::vector(const std::string& name) {
  const WeightSource source = open(name);
  return array(stream_ ? read_as_floats(source) : std::vector<float>(source.shape.cols));
}

Buffer WeightLoader::upload(std::span<const std::byte> bytes) {
  Buffer loaded;
  if (stream_) {
    loaded = backend_.allocate(bytes.size());
    stream_->upload(loaded.get(), bytes.data(), bytes.size());
    stream_->synchronize();
  }
  count(round_up(bytes.size(), Arena::kAlignment));
  return loaded;
}

void WeightLoader::count(size_t bytes) {
  bytes_ += bytes;
  if (progress_) progress_(bytes_);
}

}  // namespace baleen
