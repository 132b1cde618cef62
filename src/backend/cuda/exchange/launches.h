#pragma once

#include "backend/cuda/runtime/queue.h"
#include "ops/exchange.h"

namespace baleen::cuda {

inline constexpr int kChunkBytes = 16;  // what a thread moves at a time
// Of a block that moves rows. At 128 registers each it is also what a multiprocessor holds.
inline constexpr int kRowThreads = 512;

// Rows that a kernel's blocks take one at a time.
struct RowWork {
  int most = 0;
  int expected = 0;
  int bytes = 0;            // of a row
  int chunks_a_thread = 0;  // in one pass along it
};

// Few rows get blocks that cover them in one pass, for latency. Many get small blocks, so that some stream
// while others look their rows up. The grid follows what is expected, and blocks loop over any more.
LaunchShape shape_for(const Queue& queue, const RowWork& work);

void launch(Queue& queue, const SignalArgs& args);
void launch(Queue& queue, const AwaitArgs& args);
void launch(Queue& queue, const DispatchArgs& args);
void launch(Queue& queue, const SurveyArgs& args);
void launch(Queue& queue, const CollectArgs& args);
void launch(Queue& queue, const ReplyArgs& args);
void launch(Queue& queue, const RelayArgs& args);
void launch(Queue& queue, const SettleArgs& args);
void launch(Queue& queue, const ShareArgs& args);
void launch(Queue& queue, const MergeArgs& args);

}  // namespace baleen::cuda
