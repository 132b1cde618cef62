#include "backend/cuda/products/packer.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <mutex>
#include <vector>

#include "backend/cuda/products/place_rows.h"
#include "backend/cuda/runtime/device.h"
#include "backend/cuda/sizes/products.h"
#include "backend/cuda/target/fp8.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::cuda {
namespace {

constexpr size_t kStagingBytes = 2 * kMiB;
constexpr int kMaxWorkers = 16;

int worker_count() {
  cpu_set_t usable;
  return sched_getaffinity(0, sizeof usable, &usable) == 0 ? std::min(CPU_COUNT(&usable), kMaxWorkers)
                                                           : kMaxWorkers;
}

// A row as it is stored, and the F32 scales of a 4-bit one.
size_t staged_row_bytes(const WeightShape& shape) {
  return shape.row_bytes() + (has_nibbles(shape.dtype) ? shape.scale_cols() * sizeof(float) : 0);
}

// What one worker reads and places at a time. 4-bit rows bring their own scales, and the first piece of an
// 8-bit matrix brings all of them.
struct Piece {
  const WeightSource* source;
  RowPlacement placement;
};

void cut_into_pieces(const WeightSource& source, RowPlacement placement, std::vector<Piece>& pieces) {
  const WeightShape& shape = placement.weights.shape;
  require(source.shape == shape, "expected a weight of {} [{}, {}] but got {} [{}, {}]", name_of(shape.dtype),
          shape.rows, shape.cols, name_of(source.shape.dtype), source.shape.rows, source.shape.cols);
  const int most_rows = static_cast<int>(kStagingBytes / staged_row_bytes(shape));
  for (; placement.first_row < shape.rows; placement.first_row += most_rows) {
    placement.rows = std::min(most_rows, shape.rows - placement.first_row);
    pieces.push_back({&source, placement});
  }
}

class Worker {
 public:
  explicit Worker(DeviceMemory& memory)
      : staging_(memory.allocate_host(kStagingBytes)), queue_(memory.gpu()) {}

  void place(const Piece& piece) {
    const WeightSource& source = *piece.source;
    const RowPlacement& placement = piece.placement;
    source.read_rows(placement.first_row, placement.rows, staging_.get());
    const bool nibbles = has_nibbles(source.shape.dtype);
    place_rows(queue_, placement, staging_.get(), nibbles ? stage_scales(source, placement) : nullptr);
    if (source.shape.scaled() && !nibbles && placement.first_row == 0) copy_scales(source, placement);
    queue_.wait();
  }

 private:
  const float* stage_scales(const WeightSource& source, const RowPlacement& placement) {
    const WeightShape& shape = source.shape;
    const std::span scales(reinterpret_cast<float*>(staging_.get() + placement.rows * shape.row_bytes()),
                           static_cast<size_t>(placement.rows) * shape.scale_cols());
    source.read_scales(placement.first_row, placement.rows, 0, shape.scale_cols(), scales.data());
    const auto bad =
        std::ranges::find_if_not(scales, [](float scale) { return std::abs(scale) <= kLargestNibbleScale; });
    if (bad != scales.end()) {
      fail("row {} of a weight of {} [{}, {}] has a scale of {}; the limit is {}",
           placement.first_row + (bad - scales.begin()) / shape.scale_cols(), name_of(shape.dtype),
           shape.rows, shape.cols, *bad, kLargestNibbleScale);
    }
    return scales.data();
  }

  void copy_scales(const WeightSource& source, const RowPlacement& placement) {
    const TiledWeights& weights = placement.weights;
    std::vector<float> scales = read_all_scales(source);
    if (source.shape.dtype == DType::kFp8) std::ranges::transform(scales, scales.begin(), stored_fp8_scale);
    const float* to = weights.scales + (placement.weight * weights.halves() + placement.half) * scales.size();
    check(cudaMemcpyAsync(const_cast<float*>(to), scales.data(), scales.size() * sizeof(float),
                          cudaMemcpyHostToDevice, queue_.handle()),
          "copying scales to the GPU");
    queue_.wait();
  }

  Buffer staging_;
  Queue queue_;
};

// Gives `weights` their addresses, and zeros for padding.
Buffer make_storage(DeviceMemory& memory, Queue& queue, TiledWeights& weights) {
  const WeightShape& shape = weights.shape;
  require(
      shape.rows > 0 && shape.cols > 0 && shape.cols % 32 == 0 && staged_row_bytes(shape) <= kStagingBytes,
      "the CUDA back end cannot use a weight of [{}, {}]: its width must be a multiple of 32, and a row "
      "at most {}",
      shape.rows, shape.cols, format_bytes(kStagingBytes));
  require(shape.dtype != DType::kInt8 || shape.cols <= kMostInt8Columns,
          "an int8 weight can have up to {} inputs, not {}", kMostInt8Columns, shape.cols);
  Buffer storage = memory.allocate(storage_bytes(weights));
  weights.tiles = storage.get();
  weights.scales = reinterpret_cast<const float*>(storage.get() + tile_bytes(weights));
  if (in_strips(shape.dtype)
          ? shape.rows % kBandRows != 0
          : shape.rows % weights.channels_per_panel() != 0 || shape.cols % step_columns(shape.dtype) != 0) {
    check(cudaMemsetAsync(storage.get(), 0, tile_bytes(weights), queue.handle()), "clearing a weight");
    queue.wait();
  }
  return storage;
}

void copy_biases(Queue& queue, std::span<const MlpSource> sources,
                 std::initializer_list<std::vector<float> MlpSource::*> halves, const TiledWeights& weights) {
  std::vector<float> all;
  for (const MlpSource& source : sources) {
    for (const auto half : halves) {
      const std::vector<float>& bias = source.*half;
      require(std::ssize(bias) == weights.shape.rows, "expected {} biases but got {}", weights.shape.rows,
              bias.size());
      all.insert(all.end(), bias.begin(), bias.end());
    }
  }
  check(cudaMemcpyAsync(const_cast<float*>(weights.scales), all.data(), all.size() * sizeof(float),
                        cudaMemcpyHostToDevice, queue.handle()),
        "copying biases to the GPU");
  queue.wait();
}

}  // namespace

std::vector<std::span<std::byte>> DeviceMlps::parts_of(int index) const {
  std::vector<std::span<std::byte>> parts;
  for (const auto& [weights, storage] :
       {std::pair(gate_up, gate_up_storage.get()), {down, down_storage.get()}}) {
    const size_t tiles = tile_bytes(weights) / weights.count;
    parts.emplace_back(storage + index * tiles, tiles);
    if (const size_t bytes = weights.trailing_bytes(); bytes > 0)
      parts.emplace_back(storage + tile_bytes(weights) + index * bytes, bytes);
  }
  return parts;
}

class Packer::Workers {
 public:
  explicit Workers(DeviceMemory& memory) : memory_(memory), queue_(memory.gpu()) {}

  Queue& queue() { return queue_; }

  void place(std::span<const Piece> pieces) {
    const std::scoped_lock lock(mutex_);
    std::atomic<size_t> next = 0;
    const auto work = [&](std::unique_ptr<Worker>& worker) {
      try {
        use_gpu(memory_.gpu());
        if (!worker) worker = std::make_unique<Worker>(memory_);
        for (size_t i = next++; i < pieces.size(); i = next++) worker->place(pieces[i]);
      } catch (...) {
        next = pieces.size();
        worker.reset();  // which waits for what it has enqueued
        throw;
      }
    };
    std::vector<std::future<void>> others;  // each waits for its thread when it goes
    for (size_t i = 1; i < std::min(workers_.size(), pieces.size()); ++i) {
      others.push_back(std::async(std::launch::async, work, std::ref(workers_[i])));
    }
    work(workers_[0]);
    for (std::future<void>& other : others) other.get();
  }

 private:
  DeviceMemory& memory_;
  Queue queue_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> workers_ = std::vector<std::unique_ptr<Worker>>(worker_count());
};

Packer::Packer(DeviceMemory& memory) : memory_(memory), workers_(std::make_unique<Workers>(memory)) {}
Packer::~Packer() = default;

std::unique_ptr<DeviceMatrix> Packer::pack_matrix(const WeightSource& source) {
  auto matrix = std::make_unique<DeviceMatrix>();
  matrix->shape = source.shape;
  matrix->weights = lay_out(source.shape);
  matrix->storage = make_storage(memory_, workers_->queue(), matrix->weights);
  std::vector<Piece> pieces;
  cut_into_pieces(source, {.weights = matrix->weights}, pieces);
  workers_->place(pieces);
  return matrix;
}

std::unique_ptr<PackedMlps> Packer::pack_mlps(std::span<const MlpSource> sources) {
  require(!sources.empty() && sources.size() <= kMaxExperts, "cannot pack {} MLPs together; the limit is {}",
          sources.size(), kMaxExperts);
  auto mlps = std::make_unique<DeviceMlps>();
  mlps->shape = MlpShape::of(sources);
  require(!mlps->shape.biased || mlps->shape.dtype == DType::kMxfp4, "an MLP of {} cannot have biases",
          name_of(mlps->shape.dtype));
  mlps->gate_up = lay_out_gate_up(mlps->shape);
  mlps->down = lay_out_down(mlps->shape);
  mlps->gate_up_storage = make_storage(memory_, workers_->queue(), mlps->gate_up);
  mlps->down_storage = make_storage(memory_, workers_->queue(), mlps->down);
  std::vector<Piece> pieces;
  for (int i = 0; i < mlps->shape.count; ++i) {
    cut_into_pieces(sources[i].gate, {.weights = mlps->gate_up, .weight = i, .half = 0}, pieces);
    cut_into_pieces(sources[i].up, {.weights = mlps->gate_up, .weight = i, .half = 1}, pieces);
    cut_into_pieces(sources[i].down, {.weights = mlps->down, .weight = i}, pieces);
  }
  workers_->place(pieces);
  if (mlps->shape.biased) {
    copy_biases(workers_->queue(), sources, {&MlpSource::gate_bias, &MlpSource::up_bias}, mlps->gate_up);
    copy_biases(workers_->queue(), sources, {&MlpSource::down_bias}, mlps->down);
  }
  return mlps;
}

}  // namespace baleen::cuda
