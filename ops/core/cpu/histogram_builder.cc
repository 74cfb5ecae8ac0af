#include "core/cpu/histogram_builder.h"

#include <forward_list>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/base/threads.h"
#include "core/cpu/histogram_kernels.h"
#include "core/cpu/strip_adder.h"

namespace tfbt {
namespace {

constexpr int64_t kLongTaskRows = 1 << 14;

// One node's sums for one part of the features: a panel, or after those the listed features.
struct Target {
  std::mutex mutex;
  bool written = false;
};

// Adds a node's rows from `begin` to `end`, counted from `first_chunk`, to one part of a histogram.
struct Task {
  int node;
  int64_t part, first_chunk, begin, end;
  double* histogram;
  Target* target;  // Null if no other task adds to the same.
};

// Sums a task straight into its histogram if it can, and otherwise in scratch memory.
template <class Value, class Sum, class Lanes>
class TaskRunner {
  static constexpr bool kNarrow = std::is_same_v<Sum, int32_t>;
  using Batch = RowBatch<Value, Sum, Lanes>;

 public:
  TaskRunner(const BinnedTable& table, const RoundedDerivatives& derivatives, const Task& task,
             Lanes lanes)
      : table_(table), bins_(table.bins()), derivatives_(derivatives), task_(task), lanes_(lanes) {
    thread_local Buffer<Sum> sums, cell;
    cell_ = cell.Reserve(lanes);
    if (task.part == Size(table.panels())) {
      const int64_t size = (1 + table.num_listed_cells()) * lanes;  // The totals come first.
      std::fill_n(sums_ = sums.Reserve(size), size, 0);
      return;
    }
    panel_ = &table.panels()[task.part];
    const std::vector<int>& features = panel_->features;
    in_place_ = !kNarrow && task.target == nullptr;
    const bool fixed = kNarrow && kHasStrips<Sum, Lanes> && panel_->bin_bytes == 1;
    const int64_t num_columns = fixed ? RoundUp(Size(features), 2) : Size(features);
    if (!in_place_)
      sums_ = sums.Reserve((fixed ? num_columns * kColumnCells : panel_->num_bins) * lanes);
    for (int64_t j = 0, next = 0; j < num_columns; ++j) {
      const int64_t num_bins = j < Size(features) ? bins_.num_bins(features[j]) : 1;
      columns_[j] = in_place_
                        ? reinterpret_cast<Sum*>(task.histogram + bins_.offset(features[j]) * lanes)
                        : sums_ + next * lanes;
      std::fill_n(columns_[j], num_bins * lanes, 0);
      next += fixed ? kColumnCells : num_bins;
    }
  }

  // Rows are listed a batch ahead of those that are being added.
  void Run(const RowPartition& partition) {
    int64_t count = 0;
    for (int64_t chunk = task_.first_chunk, seen = 0; seen < task_.end; ++chunk) {
      const Span<uint16_t> rows = partition.Rows(task_.node, chunk);
      const int64_t end = std::min(rows.size(), task_.end - seen);
      for (int64_t at = std::max<int64_t>(0, task_.begin - seen); at < end;) {
        const int64_t size = std::min(end - at, 2 * kBatchRows - count);
        Vectorised([size, base = static_cast<uint32_t>(chunk * kChunkRows), in = &rows[at],
                    out = rows_ + count] {
          for (int64_t i = 0; i < size; ++i) out[i] = base + in[i];
        });
        at += size;
        count += size;
        if (count == 2 * kBatchRows) count = AddBatch(count);
      }
      seen += rows.size();
    }
    while (count > 0) count = AddBatch(count);
    if (!in_place_) Vectorised([&] { WriteOut(); });
  }

 private:
  // Takes a batch off the front of the listed rows, and returns how many are left.
  int64_t AddBatch(int64_t num_listed) {
    std::fill_n(rows_ + num_listed, kPrefetchRows, rows_[num_listed - 1]);
    const int64_t count = std::min(num_listed, kBatchRows);
    Batch batch{rows_,
                count,
                num_listed - count,
                std::exchange(is_first_, false),
                nullptr,
                lanes_,
                derivatives_.stored_lanes(),
                derivatives_.quanta().data(),
                derivatives_.layout().tag.unit};
    if constexpr (std::is_same_v<Value, int16_t>) {
      batch.derivatives = derivatives_.narrow();
    } else {
      batch.derivatives = derivatives_.wide();
    }
    panel_ == nullptr ? Vectorised([&] { AddListed(batch); }) : AddPanel(batch);
    std::copy_n(rows_ + count, batch.num_next, rows_);
    return batch.num_next;
  }

  void AddPanel(const Batch& batch) {
    const PanelSums<Sum> panel{table_.PanelRows(*panel_),
                               static_cast<size_t>(panel_->stride),
                               {columns_, Size(panel_->features)},
                               table_.is_cached()};
    if (panel_->bin_bytes == 2) {
      Vectorised([&] { AddDense<uint16_t>(batch, panel, cell_); });
    } else if constexpr (kHasStrips<Sum, Lanes>) {
      StripAdder<Value, Sum, Lanes::value>(batch, panel).Run();
    } else {
      Vectorised([&] { AddDense<uint8_t>(batch, panel, cell_); });
    }
  }

  void AddListed(const Batch batch) {
    Sum *cell = cell_, *sums = sums_;
    const bool has_features = table_.num_listed_cells() > 0;
    for (int64_t i = 0; i < batch.count; ++i) {
      __builtin_prefetch(batch.DerivativesOf(i + kPrefetchRows));
      batch.LoadCell(i, cell);
      AddCell(sums, cell, batch.lanes);
      if (!has_features) continue;
      const BinnedChunk::ListedCells& chunk = table_.chunk(rows_[i] / kChunkRows).listed;
      const int64_t* splits = &chunk.row_splits[rows_[i] % kChunkRows];
      const uint32_t soon = rows_[i + 4];
      const BinnedChunk::ListedCells& ahead = table_.chunk(soon / kChunkRows).listed;
      __builtin_prefetch(ahead.cells.data() + ahead.row_splits[soon % kChunkRows]);
      for (uint32_t at : chunk.cells.Slice(splits[0], splits[1])) {
        AddCell(sums + (int64_t{at} + 1) * batch.lanes, cell, batch.lanes);
      }
    }
  }

  void Write(const Sum* __restrict in, int64_t to_bin, int64_t num_bins, bool add) const {
    const Lanes lanes = lanes_;
    double* __restrict out = task_.histogram + to_bin * lanes;
    // A count that is not stored has no quantum.
    const double* stored = derivatives_.quanta().data();
    const double padded[] = {stored[0], stored[1], 1, 1};
    const double* __restrict quanta = derivatives_.stored_lanes() < lanes ? padded : stored;
    for (int64_t at = 0; at < std::min<int64_t>(num_bins * lanes, 4096); at += 8)
      __builtin_prefetch(out + at, 1);
    for (int64_t at = 0; at < num_bins * lanes; at += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        const int borrowed = kIsPacked<Sum, Lanes> && lane == 1 && in[at] < 0;
        const double value = kNarrow ? (in[at + lane] + borrowed) * quanta[lane] : in[at + lane];
        out[at + lane] = add ? out[at + lane] + value : value;
      }
    }
  }

  void WriteOut() const {
    Target own;
    Target& target = task_.target ? *task_.target : own;
    std::lock_guard<std::mutex> lock(target.mutex);
    const bool add = std::exchange(target.written, true);
    if (panel_ == nullptr) {
      Write(sums_, 0, 1, add);
      Write(sums_ + lanes_, bins_.first_sparse_bin(), bins_.total_bins() - bins_.first_sparse_bin(),
            add);
      for (const auto& [feature, usual_bin, first_cell] : table_.rare()) {
        Write(sums_ + (1 + first_cell) * lanes_, bins_.offset(feature), bins_.num_bins(feature),
              add);
      }
      return;
    }
    for (int64_t j = 0; j < Size(panel_->features); ++j) {
      const int feature = panel_->features[j];
      Write(columns_[j], bins_.offset(feature), bins_.num_bins(feature), add);
    }
  }

  const BinnedTable& table_;
  const BinMap& bins_;
  const RoundedDerivatives& derivatives_;
  const Task& task_;
  const Lanes lanes_;
  const Panel* panel_ = nullptr;
  bool in_place_ = false, is_first_ = true;
  Sum* columns_[Panel::kMaxBytes];
  uint32_t rows_[2 * kBatchRows + kPrefetchRows];
  Sum *sums_ = nullptr, *cell_;
};

// So many rows cost about as much to add as a part's scratch memory does to clear and write out.
int64_t RowsWorthScratch(const BinnedTable& table, int64_t part) {
  if (part == Size(table.panels())) return table.num_listed_cells() / 16;
  return table.panels()[part].num_bins / Size(table.panels()[part].features);
}

void Run(const BinnedTable& table, const RoundedDerivatives& derivatives,
         const RowPartition& partition, const Task& task) {
  const HistogramLayout& layout = derivatives.layout();
  // Narrow sums are faster to add to, but have to be written out, and have no room for a tag.
  const bool repays = task.target != nullptr || task.part == Size(table.panels()) ||
                      task.end > RowsWorthScratch(table, task.part) * (layout.lanes() > 2 ? 1 : 4);
  WithLanes(layout.lanes(), [&](auto lanes) {
    const auto run = [&](auto value, auto sum) {
      TaskRunner<decltype(value), decltype(sum), decltype(lanes)> runner(table, derivatives, task,
                                                                         lanes);
      runner.Run(partition);
    };
    if (!derivatives.is_narrow()) return run(float{}, double{});
    repays && !layout.tag ? run(int16_t{}, int32_t{}) : run(int16_t{}, double{});
  });
}

// Any dense feature's bins add up to the totals.
void DeriveTotals(const BinMap& bins, int lanes, double* histogram) {
  const auto is_shorter = [&](int a, int b) { return bins.num_bins(a) < bins.num_bins(b); };
  const int* dense = bins.dense().data();
  const int feature =
      *std::min_element(dense, dense + std::min<int64_t>(Size(bins.dense()), 8), is_shorter);
  std::fill_n(histogram, lanes, 0);
  AddCells(histogram + bins.offset(feature) * lanes, bins.num_bins(feature), lanes, histogram);
}

// Some of the parts, over some of the chunks.
struct Stretch {
  int64_t first_part, end_part, first_chunk, end_chunk;
};

// `kept` is null if the stretch has all chunks. Otherwise it has one part, and a target by node.
void AddStretch(const BinnedTable& table, const RoundedDerivatives& derivatives,
                const RowPartition& partition, Span<int> nodes, Span<double*> histograms,
                const Stretch& stretch, Target* kept) {
  const auto [first_part, end_part, first_chunk, end_chunk] = stretch;
  const int64_t num_parts = end_part - first_part, num_threads = NumThreads();
  int64_t total = 0;
  for (int node : nodes) total += partition.Count(node, first_chunk, end_chunk) * num_parts;
  // Each thread gets a few tasks, so that all finish together, unless that makes them short.
  const int64_t each = std::clamp<int64_t>(total / num_threads / kLongTaskRows,
                                           std::min<int64_t>(nodes.size() * num_parts, 2), 8);
  const int64_t even_rows = num_threads == 1 ? total : CeilDiv(total, each * num_threads);

  std::forward_list<Target> targets;
  thread_local std::vector<Task> storage;
  std::vector<Task>& tasks = storage;
  tasks.clear();
  for (int64_t i = 0; i < nodes.size(); ++i) {
    const int64_t count = partition.Count(nodes[i], first_chunk, end_chunk);
    for (int64_t part = first_part; part < end_part; ++part) {
      const int64_t fewest = std::max<int64_t>(1024, 8 * RowsWorthScratch(table, part));
      const int64_t most = std::min(std::max(even_rows, fewest), kMaxNarrowRows);
      // Even without rows, the first stretch has to clear the histogram.
      const int64_t pieces = std::max<int64_t>(first_chunk == 0, CeilDiv(count, most));
      Target* target = kept ? kept + i : pieces > 1 ? &targets.emplace_front() : nullptr;
      for (int64_t piece = 0; piece < pieces; ++piece) {
        tasks.push_back({nodes[i], part, first_chunk, count * piece / pieces,
                         count * (piece + 1) / pieces, histograms[i], target});
      }
    }
  }
  if (num_threads > 1) {  // Longest first.
    std::sort(tasks.begin(), tasks.end(),
              [](const Task& a, const Task& b) { return a.end - a.begin > b.end - b.begin; });
  }
  ParallelFor(Size(tasks), [&](int64_t i) { Run(table, derivatives, partition, tasks[i]); });
}

}  // namespace

void BuildHistograms(const BinnedTable& table, const RoundedDerivatives& derivatives,
                     const RowPartition& partition, Span<int> nodes, Span<double*> histograms) {
  const BinMap& bins = table.bins();
  const bool sums_totals = table.panels().empty() || table.num_listed_cells() > 0;
  const int64_t num_parts = Size(table.panels()) + sums_totals;
  const auto add = [&](const Stretch& stretch, Target* kept) {
    AddStretch(table, derivatives, partition, nodes, histograms, stretch, kept);
  };
  if (!table.is_paged()) add({0, num_parts, 0, table.num_chunks()}, nullptr);
  for (int64_t part = 0; table.is_paged() && part < num_parts; ++part) {
    std::vector<Target> targets(nodes.size());
    table.Scan(part, [&](int64_t first, int64_t end) {
      add({part, part + 1, first, end}, targets.data());
    });
  }

  const int lanes = derivatives.layout().lanes();
  for (double* histogram : histograms) {
    if (!sums_totals) DeriveTotals(bins, lanes, histogram);
    for (const RareFeature& rare : table.rare()) {
      FillBin(bins, lanes, rare.feature, rare.usual_bin, histogram);
    }
  }
}

}  // namespace tfbt
