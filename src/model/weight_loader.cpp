#include "model/weight_loader.h"

#include <algorithm>
#include <iterator>

#include "core/error.h"
#include "ops/arena.h"

namespace baleen {
namespace {

// The slices' outputs are added up, so only the first has the last bias.
MlpSource slice_width(const MlpSource& whole, Range width) {
  MlpSource slice{slice_rows(whole.gate, width.first, width.count),
                  slice_rows(whole.up, width.first, width.count),
                  slice_cols(whole.down, width.first, width.count)};
  if (whole.down_bias.empty()) return slice;
  slice.gate_bias.assign(whole.gate_bias.begin() + width.first, whole.gate_bias.begin() + width.end());
  slice.up_bias.assign(whole.up_bias.begin() + width.first, whole.up_bias.begin() + width.end());
  slice.down_bias = width.first == 0 ? whole.down_bias : std::vector<float>(whole.down_bias.size());
  return slice;
}

}  // namespace

WeightLoader::WeightLoader(Backend& backend, const WeightStore& store, const Share& share, Progress progress)
    : backend_(backend),
      store_(store),
      share_(share),
      stream_(backend.make_stream()),
      progress_(std::move(progress)) {
  for (const TensorSpec& weight : share.model().weights) weights_[weight.name] = &weight;
}

const TensorSpec& WeightLoader::find(const std::string& name) const {
  const auto found = weights_.find(share_.config().tensor_prefix + name);
  require(found != weights_.end(), "the model's description has no tensor \"{}\"", name);
  return *found->second;
}

WeightSource WeightLoader::open(const std::string& name) const {
  return store_.open(share_.config().tensor_prefix + name);
}

MlpSource WeightLoader::open_mlp(const std::string& prefix, const MlpNames& names) const {
  const auto part = [&](int index) { return open(fmt::format("{}{}.weight", prefix, names[index])); };
  return {part(0), part(1), part(2)};
}

WeightSource WeightLoader::open_part(const TensorSpec& weight, Range rows) const {
  const Range cols = share_.cols(weight);
  return slice_rows(slice_cols(store_.open(weight.name), cols.first, cols.count), rows.first, rows.count);
}

std::vector<std::unique_ptr<PackedMatrix>> WeightLoader::products(const std::string& first) {
  const TensorSpec& weight = find(first);
  std::vector<std::unique_ptr<PackedMatrix>> packed;
  for (const Product& product : share_.products(weight)) {
    WeightSource source;
    for (const Product::Piece& piece : product.pieces) {
      const WeightSource part = open_part(*piece.weight, piece.rows);
      source = source.shape.rows == 0 ? part : stack(source, part);
    }
    packed.push_back(backend_.pack_matrix(source));
    count(backend_.packed_bytes(packed.back()->shape), weight.kind);
  }
  return packed;
}

std::unique_ptr<PackedMatrix> WeightLoader::matrix(const std::string& name) {
  std::vector<std::unique_ptr<PackedMatrix>> packed = products(name);
  return packed.empty() ? nullptr : std::move(packed.front());
}

std::unique_ptr<PackedMlps> WeightLoader::mlps(const std::string& down, const OpenMlp& open_whole) {
  const TensorSpec& weight = find(down);
  const Range width = share_.cols(weight);
  if (width.count == 0) return nullptr;
  std::vector<MlpSource> sources;
  for (int index = 0; index < share_.mlps(weight).count; ++index) {
    const MlpSource whole = open_whole(index);
    for (const DType dtype : {whole.gate.shape.dtype, whole.up.shape.dtype, whole.down.shape.dtype}) {
      require(dtype == weight.dtype,
              "the tensors packed with {} mix {} and {}; they must be stored in one type", weight.name,
              name_of(weight.dtype), name_of(dtype));
    }
    sources.push_back(slice_width(whole, width));
  }
  auto packed = backend_.pack_mlps(sources);
  count(backend_.packed_bytes(packed->shape), weight.kind);
  return packed;
}

std::unique_ptr<PackedLatent> WeightLoader::latent(const std::string& up) {
  const TensorSpec& weight = find(up);
  const LatentShape shape = share_.latent(weight);
  const WeightSource own = open_part(weight, share_.rows(weight));
  auto packed = backend_.pack_latent(shape, shape.dtype == own.shape.dtype ? own : widened_to_bf16(own));
  count(backend_.packed_bytes(packed->shape), weight.kind);
  return packed;
}

std::vector<float> WeightLoader::floats(const TensorSpec& first) const {
  std::vector<float> values;
  for (const TensorSpec& weight : share_.stack_of(first))
    std::ranges::copy(read_as_floats(open_part(weight, {0, weight.matrix().rows})),
                      std::back_inserter(values));
  return values;
}

DeviceArray<ExpertId> WeightLoader::picks(const std::string& name) {
  std::vector<ExpertId> ids;
  for (const float id : floats(find(name))) ids.push_back(ExpertId{static_cast<int32_t>(id)});
  return array(ids, find(name).kind);
}

Buffer WeightLoader::upload(std::span<const std::byte> bytes, WeightKind kind) {
  Buffer loaded = backend_.allocate(bytes.size());
  write(loaded.get(), bytes);
  count(round_up(bytes.size(), Arena::kAlignment), kind);
  return loaded;
}

void WeightLoader::write(void* device, std::span<const std::byte> bytes) {
  stream_->upload(device, bytes.data(), bytes.size());
  stream_->synchronize();
}

void WeightLoader::count(size_t bytes, WeightKind kind) {
  bytes_[kind] += bytes;
  if (progress_) progress_(bytes_.total());
}

}  // namespace baleen
