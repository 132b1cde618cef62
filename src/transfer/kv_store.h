#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/window.h"
#include "ops/backend.h"
#include "transfer/protocol.h"

namespace baleen::transfer {

// The caches whose pages are alike, and in one pool.
struct KvKind {
  DType dtype = DType::kBf16;
  int pool = 0;
  int page_entries = 0;
  int width = 0;            // of a head
  std::vector<int> layers;  // their places among all of the model's caches

  size_t page_bytes(int heads) const { return cache_token_bytes(dtype, width * heads) * page_entries; }
};

// A whole model's cache, however it is sliced.
struct KvFormat {
  int heads = 0;
  std::vector<KvKind> kinds;

  // Room for a parcel of the wanted size, and for one page of one layer in any slices.
  size_t slot_bytes(size_t wanted) const;
  size_t bytes_of(const Parcel& parcel, std::span<const Range> slices) const;
  bool holds(const Parcel& parcel, const PoolPages& pages) const;
  // Few parcels, that fit slots and cover all pages of every layer, but for the main pool's first `skipped`.
  std::vector<Parcel> cut(const PoolPages& pages, int skipped, std::span<const Range> slices,
                          size_t slot) const;
};

// The KV pools of a node's ranks, as one thread reaches them beside the ranks' steps. A parcel lies in host
// memory by slice, then layer, then page, and each page is as the back end has it for that many heads.
class KvStore {
 public:
  KvStore(KvFormat format, int ranks) : format_(std::move(format)), shards_(ranks) {}

  const KvFormat& format() const { return format_; }
  // Each rank that has a pool calls this once, before anything is copied.
  void attach(int local, Backend& backend, int group, Range heads, std::span<const PagedCache> layers);
  std::vector<Range> slices(int group) const;

  // `pages` are all of the prompt's. Both return when the copies are over.
  void pack(int group, const Parcel& parcel, const PoolPages& pages, std::byte* out);
  // To every member of the group on this node. `spare` is a slot in which to cut the heads anew.
  void unpack(int group, const Parcel& parcel, const PoolPages& pages, std::span<const Range> slices,
              const std::byte* in, std::byte* spare);

 private:
  struct Shard {
    int group = -1;
    Range heads;
    std::vector<PagedCache> layers;
    const Backend* backend = nullptr;
    std::unique_ptr<Stream> stream;
  };

  std::vector<const Shard*> distinct(int group) const;
  template <class Copy>
  void for_each_run(const Shard& shard, const Parcel& parcel, const PoolPages& pages, const Copy& copy) const;
  const std::byte* arrange(const Shard& shard, const Parcel& parcel, std::span<const Range> slices,
                           const std::byte* in, std::byte* spare) const;

  KvFormat format_;
  std::vector<Shard> shards_;
};

}  // namespace baleen::transfer
