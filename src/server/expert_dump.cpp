#include "server/expert_dump.h"

#include <chrono>

#include "core/error.h"
#include "placement/counts.h"
#include "placement/files.h"
#include "server/new_file.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kAnyone = 0644;
constexpr mode_t kOwnerAlone = 0600;  // for users' tokens

template <class T>
void write_row(JsonWriter& out, std::span<const T> row) {
  out.begin_array();
  for (const T cell : row) out.value(static_cast<int64_t>(cell));
  out.end_array();
}

template <class T>
void write_rows(JsonWriter& out, std::span<const T> cells, size_t width) {
  for (size_t at = 0; at < cells.size(); at += width) write_row(out, cells.subspan(at, width));
}

template <class T>
void write_grid(JsonWriter& out, const Grid<T>& grid) {
  write_rows<T>(out.begin_array(), grid.cells, grid.width);
  out.end_array();
}

// `cells` leaves out the dense layers.
void write_layers(JsonWriter& out, std::span<const uint32_t> cells, int first_layer, size_t width) {
  write_rows<uint32_t>(out.begin_array(), std::vector<uint32_t>(first_layer * width), width);
  write_rows(out, cells, width);
  out.end_array();
}

// Each rank of a block serves all of the block's rows.
Counts rows_by_rank(const Counts& by_slot, const Layout& layout) {
  auto rows = Counts::filled(by_slot.layers, layout.ranks());
  const int slots = by_slot.width / layout.blocks();
  for (int layer = 0; layer < rows.layers; ++layer) {
    for (int rank = layout.holders().first; rank < rows.width; ++rank) {
      for (const int64_t count : by_slot[layer].subspan(layout.block_of(rank) * slots, slots))
        rows[layer][rank] += count;
    }
  }
  return rows;
}

// The text goes to the file a step at a time.
class Dump {
 public:
  Dump(const ExpertRecord& record, const Layout& layout, NewFile& file)
      : record_(record), rows_(rows_by_rank(record.by_slot, layout)), file_(file) {}

  void write(int rank) {
    out_.begin_object().field("version", kExpertFileVersion).field("rank", rank);
    out_.field("recorded_steps", record_.steps);
    out_.field("average_utilization_rate_over_window",
               record_.steps > 0 ? std::optional(balancedness(rows_)) : std::nullopt);
    write_grid(out_.key("rows_by_rank"), rows_);
    write_grid(out_.key("last_physical_to_logical_map"), record_.placement);
    write_counts();
    if (record_.kind != ExpertRecord::Kind::kSums) write_passes(rank);
    file_.write(out_.end_object().take() + "\n");
  }

 private:
  void write_counts() {
    const std::span<const uint32_t> steps = record_.by_step;
    const size_t cells = static_cast<size_t>(rows_.layers - record_.first_layer) * record_.experts;
    if (record_.kind == ExpertRecord::Kind::kSums)
      out_.field("kept_steps", steps.empty() ? record_.steps : static_cast<int64_t>(steps.size() / cells));
    out_.key("logical_count").begin_array();
    if (steps.empty()) write_grid(out_, record_.by_expert);
    for (size_t at = 0; at < steps.size(); at += cells) {
      write_layers(out_, steps.subspan(at, cells), record_.first_layer, record_.experts);
      file_.write(out_.take());
    }
    out_.end_array();
  }

  void write_passes(int rank) {
    const std::vector<PassRecord>& passes = record_.passes.at(rank);
    out_.field("kept_steps", passes.size()).key("records").begin_array();
    for (const PassRecord& pass : passes) {
      out_.begin_object().field("forward_pass_id", pass.step).field("rank", rank);
      out_.field("gatherer_key", "primary");
      write_layers(out_.key("global_physical_count"), pass.by_slot, record_.first_layer,
                   record_.placement.width);
      if (record_.kind == ExpertRecord::Kind::kTokens) write_tokens(pass);
      file_.write(out_.end_object().take());
    }
    out_.end_array();
  }

  void write_tokens(const PassRecord& pass) {
    write_row<TokenId>(out_.key("input_ids"), pass.tokens);
    const size_t cells = pass.tokens.size() * record_.picks;
    const std::vector<ExpertId> none(cells, ExpertId{-1});
    out_.key("topk_ids_of_layer").begin_array();
    for (int layer = -record_.first_layer; layer < rows_.layers - record_.first_layer; ++layer) {
      write_rows(out_.begin_array(),
                 layer < 0 ? std::span(none) : std::span(pass.picks).subspan(layer * cells, cells),
                 record_.picks);
      file_.write(out_.end_array().take());
    }
    out_.end_array();
  }

  const ExpertRecord& record_;
  const Counts rows_;
  NewFile& file_;
  JsonWriter out_;
};

int64_t unix_microseconds() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

// A name that is taken moves `time` on.
fs::path publish(NewFile& file, const fs::path& folder, int64_t& time, std::string_view suffix) {
  for (;; ++time) {
    fs::path path = folder / fmt::format("expert_distribution_recorder_{}.{:06}{}", time / 1'000'000,
                                         time % 1'000'000, suffix);
    if (file.publish(path)) return path;
  }
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot write in {}: {}", folder.string(), error.message());
}

}  // namespace

void check_dump_folder(const fs::path& folder) {
  try {
    make_folder(folder);
    NewFile file(folder, kOwnerAlone);
    file.write("\n");
    int64_t time = unix_microseconds();
    fs::remove(publish(file, folder, time, ".trial"));
  } catch (const std::exception& error) {
    fail("the expert recorder {}; SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR names another folder",
         error.what());
  }
}

std::vector<fs::path> write_dump(const ExpertRecord& record, const Layout& layout, const fs::path& folder) {
  make_folder(folder);
  const bool one_file = record.kind == ExpertRecord::Kind::kSums;
  int64_t time = unix_microseconds();
  std::vector<fs::path> paths;
  try {
    for (int rank = 0; rank < (one_file ? 1 : layout.ranks()); ++rank) {
      NewFile file(folder, record.kind == ExpertRecord::Kind::kTokens ? kOwnerAlone : kAnyone);
      Dump(record, layout, file).write(rank);
      paths.push_back(publish(file, folder, time, one_file ? ".json" : fmt::format("_{}.json", rank)));
    }
  } catch (const std::exception&) {
    std::error_code ignored;
    for (const fs::path& path : paths) fs::remove(path, ignored);
    throw;
  }
  return paths;
}

void write_placement(JsonWriter& out, const Placement& placement) { write_grid(out, placement); }

}  // namespace baleen
