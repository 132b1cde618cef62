#include "engine/experts/tidings.h"

#include <algorithm>
#include <functional>
#include <iterator>

namespace baleen {

void Tidings::add(Tidings&& other) {
  require(steps == other.steps && recorded == other.recorded && counts.size() == other.counts.size(),
          "ranks disagree about the steps whose expert load they have counted");
  ranks += other.ranks;
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
  std::ranges::move(other.passes, std::back_inserter(passes));
  moved_bytes += other.moved_bytes;
}

void encode(ByteWriter& out, const Chunk& chunk) {
  out.write(chunk.number, chunk.layers);
  for (const Placement* rows : {&chunk.before, &chunk.after})
    out.write(rows->layers, rows->width, rows->cells);
}

void decode(ByteReader& in, Chunk& chunk) {
  in.read_into(chunk.number, chunk.layers);
  for (Placement* rows : {&chunk.before, &chunk.after}) in.read_into(rows->layers, rows->width, rows->cells);
}

void encode(ByteWriter& out, const Tidings& tidings) {
  const auto& [kind, number, ranks, steps, recorded, counts, passes, moved_bytes] = tidings;
  out.write(kind, number, ranks, steps, recorded, counts, moved_bytes, passes.size());
  for (const auto& [rank, records] : passes) {
    out.write(rank, records.size());
    for (const auto& [step, by_slot, tokens, picks] : records) out.write(step, by_slot, tokens, picks);
  }
}

void decode(ByteReader& in, Tidings& tidings) {
  auto& [kind, number, ranks, steps, recorded, counts, passes, moved_bytes] = tidings;
  in.read_into(kind, number, ranks, steps, recorded, counts, moved_bytes);
  for (auto senders = in.read<size_t>(); senders > 0; --senders) {
    auto& [rank, records] = passes.emplace_back();
    in.read_into(rank);
    for (auto left = in.read<size_t>(); left > 0; --left) {
      auto& [step, by_slot, tokens, picks] = records.emplace_back();
      in.read_into(step, by_slot, tokens, picks);
    }
  }
}

}  // namespace baleen
