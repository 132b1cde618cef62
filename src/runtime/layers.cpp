#include "runtime/layers.h"

namespace baleen {

void enqueue_layers(Stream& stream, const Model& model, std::span<const MicroBatch> batches, Range layers,
                    const std::function<void(int lane, int layer)>& layer_done) {
  const auto combine = [&](int lane, int layer) {
    model.run(stream, batches[lane], layer, Stage::kCombine);
    if (layer_done) layer_done(lane, layer);
  };

  for (int layer = layers.first; layer < layers.end(); ++layer) {
    for (int lane = 0; lane < std::ssize(batches); ++lane) {
      if (layer == layers.first) {
        model.embed(stream, batches[lane]);
      } else {
        combine(lane, layer - 1);
      }
      model.run(stream, batches[lane], layer, Stage::kAttendAndRoute);
    }
    for (const Stage stage : {Stage::kSharedExperts, Stage::kRoutedExperts}) {
      for (const MicroBatch& batch : batches) model.run(stream, batch, layer, stage);
    }
  }
  for (int lane = 0; lane < std::ssize(batches); ++lane) {
    combine(lane, layers.end() - 1);
    model.finish(stream, batches[lane]);
  }
}

std::vector<uint64_t> digest_rows(Stream& stream, const HiddenState& state) {
  std::vector<uint64_t> digests(state.residual.rows);
  if (digests.empty()) return digests;
  for (const Matrix& matrix : {state.residual, state.branch}) {
    const size_t stride = matrix.stride * size_of(matrix.dtype);
    const size_t width = matrix.cols * size_of(matrix.dtype);
    std::vector<uint8_t> bytes(digests.size() * stride);
    stream.download(bytes.data(), matrix.data, bytes.size());
    stream.synchronize();
    for (size_t row = 0; row < digests.size(); ++row) {
      for (const uint8_t byte : std::span(bytes).subspan(row * stride, width))
        digests[row] = mix64(digests[row] + byte);
    }
  }
  return digests;
}

}  // namespace baleen
