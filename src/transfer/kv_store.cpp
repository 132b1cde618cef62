#include "transfer/kv_store.h"

#include <algorithm>
#include <cstring>

#include "ops/arena.h"

namespace baleen::transfer {
namespace {

size_t cells_of(const Parcel& parcel) {
  return static_cast<size_t>(parcel.layers.count) * parcel.pages.count;
}

// Pages of the same heads, one after another.
template <class Byte>
struct Pages {
  Byte* data;
  size_t page_bytes;
  Range heads;
  std::vector<HeadStripe> stripes;

  Byte* at(size_t page, size_t stripe, int repeat, int head) const {
    const HeadStripe& own = stripes[stripe];
    return data + page * page_bytes + own.offset + repeat * own.stride + (head - heads.first) * own.bytes;
  }
};

void copy_common_heads(const Pages<std::byte>& to, const Pages<const std::byte>& from, size_t pages) {
  const int first = std::max(to.heads.first, from.heads.first);
  const int count = std::min(to.heads.end(), from.heads.end()) - first;
  for (size_t page = 0; page < pages && count > 0; ++page) {
    for (size_t stripe = 0; stripe < to.stripes.size(); ++stripe) {
      for (int i = 0; i < to.stripes[stripe].repeats; ++i) {
        std::memcpy(to.at(page, stripe, i, first), from.at(page, stripe, i, first),
                    count * to.stripes[stripe].bytes);
      }
    }
  }
}

bool lies_within(Range range, int64_t size) {
  return range.first >= 0 && range.count > 0 && range.count <= size - range.first;
}

}  // namespace

size_t KvFormat::slot_bytes(size_t wanted) const {
  for (const KvKind& kind : kinds) wanted = std::max(wanted, heads * kind.page_bytes(1));
  return round_up(wanted, Arena::kAlignment);
}

size_t KvFormat::bytes_of(const Parcel& parcel, std::span<const Range> slices) const {
  size_t bytes = 0;
  for (const Range slice : slices) bytes += cells_of(parcel) * kinds[parcel.kind].page_bytes(slice.count);
  return bytes;
}

bool KvFormat::holds(const Parcel& parcel, const PoolPages& pages) const {
  if (!lies_within({parcel.kind, 1}, std::ssize(kinds))) return false;
  const KvKind& kind = kinds[parcel.kind];
  return lies_within(parcel.layers, std::ssize(kind.layers)) &&
         lies_within(parcel.pages, std::ssize(pages[kind.pool]));
}

std::vector<Parcel> KvFormat::cut(const PoolPages& pages, int skipped, std::span<const Range> slices,
                                  size_t slot) const {
  std::vector<Parcel> parcels;
  for (int kind = 0; kind < std::ssize(kinds); ++kind) {
    const int first = kinds[kind].pool == 0 ? skipped : 0;
    const int count = static_cast<int>(pages[kinds[kind].pool].size()) - first;
    if (count == 0) continue;
    const auto layers = static_cast<int>(kinds[kind].layers.size());
    const auto cells = static_cast<int>(slot / bytes_of({kind, {0, 1}, {0, 1}}, slices));
    const int layers_each = std::max(1, cells / count);
    const int parts = ceil_div(count, cells);
    for (int run = 0; run < ceil_div(layers, layers_each); ++run) {
      for (int part = 0; part < parts; ++part) {
        const Range own = even_part(count, parts, part);
        parcels.push_back({kind, fixed_part(layers, layers_each, run), {first + own.first, own.count}});
      }
    }
  }
  return parcels;
}

void KvStore::attach(int local, Backend& backend, int group, Range heads,
                     std::span<const PagedCache> layers) {
  shards_[local] = {group, heads, {layers.begin(), layers.end()}, &backend, backend.make_copy_stream()};
}

std::vector<const KvStore::Shard*> KvStore::distinct(int group) const {
  std::vector<const Shard*> found;
  for (const Shard& shard : shards_) {
    if (shard.group == group && (found.empty() || found.back()->heads != shard.heads))
      found.push_back(&shard);
  }
  return found;
}

std::vector<Range> KvStore::slices(int group) const {
  std::vector<Range> heads;
  for (const Shard* shard : distinct(group)) heads.push_back(shard->heads);
  return heads;
}

// Calls copy(device address, offset in the shard's slice, bytes), once for pages that are neighbours.
template <class Copy>
void KvStore::for_each_run(const Shard& shard, const Parcel& parcel, const PoolPages& pages,
                           const Copy& copy) const {
  const KvKind& kind = format_.kinds[parcel.kind];
  const size_t page_bytes = kind.page_bytes(shard.heads.count);
  const std::span own = std::span(pages[kind.pool]).subspan(parcel.pages.first, parcel.pages.count);
  size_t offset = 0;
  for (const int index : std::span(kind.layers).subspan(parcel.layers.first, parcel.layers.count)) {
    const PagedCache& layer = shard.layers[index];
    for (size_t first = 0, run = 0; first < own.size(); first += run, offset += run * page_bytes) {
      const auto page = static_cast<size_t>(own[first]);
      run = 1;
      while (first + run < own.size() && static_cast<size_t>(own[first + run]) == page + run) ++run;
      copy(static_cast<std::byte*>(layer.data) + page * page_bytes, offset, run * page_bytes);
    }
  }
}

void KvStore::pack(int group, const Parcel& parcel, const PoolPages& pages, std::byte* out) {
  const std::vector<const Shard*> sources = distinct(group);
  for (const Shard* shard : sources) {
    for_each_run(*shard, parcel, pages, [&](const std::byte* device, size_t offset, size_t bytes) {
      shard->stream->download(out + offset, device, bytes);
    });
    out += format_.bytes_of(parcel, {&shard->heads, 1});
  }
  for (const Shard* shard : sources) shard->stream->synchronize();
}

void KvStore::unpack(int group, const Parcel& parcel, const PoolPages& pages, std::span<const Range> slices,
                     const std::byte* in, std::byte* spare) {
  for (const Shard& shard : shards_) {
    if (shard.group != group) continue;
    const std::byte* own = arrange(shard, parcel, slices, in, spare);
    for_each_run(shard, parcel, pages, [&](std::byte* device, size_t offset, size_t bytes) {
      shard.stream->upload(device, own + offset, bytes);
    });
    if (own == spare) shard.stream->synchronize();
  }
  for (const Shard& shard : shards_) {
    if (shard.group == group) shard.stream->synchronize();
  }
}

// Returns the shard's own slice of the parcel: where it lies, or else put together in `spare`.
const std::byte* KvStore::arrange(const Shard& shard, const Parcel& parcel, std::span<const Range> slices,
                                  const std::byte* in, std::byte* spare) const {
  const KvKind& kind = format_.kinds[parcel.kind];
  const auto stripes = [&](Range heads) {
    return shard.backend->head_stripes(shard.layers[kind.layers.front()], heads.count, kind.width);
  };
  if (const auto same = std::ranges::find(slices, shard.heads); same != slices.end())
    return in + format_.bytes_of(parcel, {slices.begin(), same});
  const Pages<std::byte> to{spare, kind.page_bytes(shard.heads.count), shard.heads, stripes(shard.heads)};
  for (const Range slice : slices) {
    copy_common_heads(to, {in, kind.page_bytes(slice.count), slice, stripes(slice)}, cells_of(parcel));
    in += format_.bytes_of(parcel, {&slice, 1});
  }
  return spare;
}

}  // namespace baleen::transfer
