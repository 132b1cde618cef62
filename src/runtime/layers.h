#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/model.h"

namespace baleen {

// Takes micro-batches from their tokens to their final hidden states, on one stream. With two, each layer is
//
//   A combine*, A attend and route | B combine*, B attend and route | A shared | B shared | A routed | B
//   routed
//
// where * is of the layer before. A transfer starts at the end of "route" and of "routed", and is awaited at
// the start of "routed" and of "combine", so each has work of the other micro-batch to hide behind. A attends
// before B in every layer, so B may read what A has put in the cache.
//
// `layer_done` is called when a micro-batch's last stage of a layer is on the stream.
void enqueue_layers(Stream& stream, const Model& model, std::span<const MicroBatch> batches, Range layers,
                    const std::function<void(int lane, int layer)>& layer_done = {});

// Waits for the stream, and gives a number for each row that changes if any of its bits does.
std::vector<uint64_t> digest_rows(Stream& stream, const HiddenState& state);

}  // namespace baleen
