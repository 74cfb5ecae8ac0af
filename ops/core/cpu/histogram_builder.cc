#include "core/cpu/histogram_builder.h"

#include <mutex>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/base/threads.h"
#include "core/cpu/histogram_kernels.h"

namespace tfbt {
namespace {

constexpr int64_t kBatchRows = 2048;       // Rows listed at a time.
constexpr int64_t kFewestTaskRows = 2048;  // Fewer do not repay writing out the sums.

// One node's sums for one part of the features: a panel, or after those the listed features.
struct Target {
  std::mutex mutex;
  bool written = false;
};

// Adds the rows from `begin` to `end`, counted along a node's chunks, to a target.
struct Task {
  int node;
  int64_t part, begin, end;
  double* histogram;
  Target* target;
};

// Sums a task in scratch memory of the narrowest exact type, then writes it out as float64.
template <class Sum, class Lanes>
class TaskRunner {
  static constexpr bool kNarrow = std::is_same_v<Sum, int32_t>;
  static constexpr bool kSmallCells = !std::is_same_v<Lanes, int>;

 public:
  TaskRunner(const BinnedTable& table, const RoundedDerivatives& derivatives, const Task& task,
             Lanes lanes)
      : table_(table), bins_(table.bins()), derivatives_(derivatives), task_(task), lanes_(lanes) {
    int64_t num_cells = 1;  // The listed part has the totals first.
    if (task.part < Size(table.panels())) {
      panel_ = &table.panels()[task.part];
      fixed_ = kSmallCells && panel_->bin_bytes == 1;
      num_cells = 0;
      for (int64_t j = 0; j < Size(panel_->features); ++j) {
        starts_[j] = num_cells;
        num_cells += fixed_ ? kColumnCells : bins_[panel_->features[j]].num_bins();
      }
      if (fixed_) num_cells = RoundUp(Size(panel_->features), 4) * kColumnCells;
    } else {
      num_cells += table.num_listed_cells();
    }
    thread_local Buffer<Sum> sums, cell;
    sums_ = sums.Reserve(num_cells * lanes);
    cell_ = cell.Reserve(lanes);
    if (!fixed_) {
      std::fill_n(sums_, num_cells * lanes, 0);
      return;
    }
    for (int64_t j = 0; j < num_cells / kColumnCells; ++j) {
      const int used = j < Size(panel_->features) ? bins_[panel_->features[j]].num_bins() : 1;
      std::fill_n(sums_ + j * kColumnCells * lanes, used * lanes, 0);
    }
  }

  void Run(const RowPartition& partition) {
    int64_t count = 0;
    for (int64_t chunk = 0, seen = 0; seen < task_.end; ++chunk) {
      const Span<uint16_t> rows = partition.Rows(task_.node, chunk);
      const int64_t end = std::min(rows.size(), task_.end - seen);
      for (int64_t at = std::max<int64_t>(0, task_.begin - seen); at < end;) {
        const int64_t size = std::min(end - at, kBatchRows - count);
        Vectorised([size, base = static_cast<uint32_t>(chunk * kChunkRows), in = &rows[at],
                    out = rows_ + count] {
          for (int64_t i = 0; i < size; ++i) out[i] = base + in[i];
        });
        at += size;
        count += size;
        if (count == kBatchRows) AddBatch(std::exchange(count, 0));
      }
      seen += rows.size();
    }
    if (count > 0) AddBatch(count);
    Vectorised([&] { WriteOut(); });
  }

 private:
  void AddBatch(int64_t count) {
    std::fill_n(rows_ + count, kPrefetchRows, rows_[count - 1]);
    RowBatch<Sum, Lanes> batch{rows_, count, nullptr, lanes_};
    if constexpr (kNarrow) {
      batch.derivatives = derivatives_.narrow();
    } else {
      batch.derivatives = derivatives_.wide();
    }
    if (panel_ == nullptr) return Vectorised([&] { AddListed(batch); });
    const uint8_t* bins = table_.PanelRows(*panel_);
    const Span<int64_t> starts(starts_, Size(panel_->features));
    if (panel_->bin_bytes == 2) {
      Vectorised([&] { AddDense<uint16_t>(batch, bins, panel_->stride, starts, cell_, sums_); });
    } else if constexpr (kSmallCells) {
      AddFixed(batch, bins, starts.size(), sums_);
    } else {
      Vectorised([&] { AddDense<uint8_t>(batch, bins, panel_->stride, starts, cell_, sums_); });
    }
  }

  void AddListed(const RowBatch<Sum, Lanes> batch) {
    Sum *cell = cell_, *sums = sums_;
    const bool has_features = table_.num_listed_cells() > 0;
    for (int64_t i = 0; i < batch.count; ++i) {
      batch.LoadCell(i, cell);
      AddCell(sums, cell, batch.lanes);
      if (!has_features) continue;
      const BinnedChunk::ListedCells& chunk = table_.chunk(rows_[i] / kChunkRows).listed;
      const int64_t* splits = &chunk.row_splits[rows_[i] % kChunkRows];
      const uint32_t soon = rows_[i + 4];
      const BinnedChunk::ListedCells& ahead = table_.chunk(soon / kChunkRows).listed;
      __builtin_prefetch(ahead.cells.data() + ahead.row_splits[soon % kChunkRows]);
      for (uint32_t at : Span<uint32_t>(chunk.cells).Slice(splits[0], splits[1])) {
        AddCell(sums + (int64_t{at} + 1) * batch.lanes, cell, batch.lanes);
      }
    }
  }

  void Write(int64_t from_cell, int64_t to_bin, int64_t num_bins, bool add) const {
    const Lanes lanes = lanes_;
    const Sum* __restrict in = sums_ + from_cell * lanes;
    double* __restrict out = task_.histogram + to_bin * lanes;
    const double* __restrict quanta = derivatives_.quanta().data();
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
    std::lock_guard<std::mutex> lock(task_.target->mutex);
    const bool add = std::exchange(task_.target->written, true);
    if (panel_ == nullptr) {
      Write(0, 0, 1, add);
      Write(1, bins_.first_sparse_bin(), bins_.total_bins() - bins_.first_sparse_bin(), add);
      for (const auto& [feature, usual_bin, first_cell] : table_.rare()) {
        Write(1 + first_cell, bins_.offset(feature), bins_[feature].num_bins(), add);
      }
      return;
    }
    for (int64_t j = 0; j < Size(panel_->features); ++j) {
      const int feature = panel_->features[j];
      Write(starts_[j], bins_.offset(feature), bins_[feature].num_bins(), add);
    }
  }

  const BinnedTable& table_;
  const BinMap& bins_;
  const RoundedDerivatives& derivatives_;
  const Task& task_;
  const Lanes lanes_;
  const Panel* panel_ = nullptr;
  bool fixed_ = false;
  int64_t starts_[Panel::kMaxBytes];
  uint32_t rows_[kBatchRows + kPrefetchRows];
  Sum *sums_, *cell_;
};

// Any dense feature's bins add up to the totals.
void DeriveTotals(const BinMap& bins, int lanes, double* histogram) {
  const int feature = bins.dense()[0];
  std::fill_n(histogram, lanes, 0);
  for (int64_t bin = bins.offset(feature); bin < bins.offset(feature + 1); ++bin) {
    for (int lane = 0; lane < lanes; ++lane) histogram[lane] += histogram[bin * lanes + lane];
  }
}

}  // namespace

void BuildHistograms(const BinnedTable& table, const RoundedDerivatives& derivatives,
                     const RowPartition& partition, const std::vector<int>& nodes,
                     const std::vector<double*>& histograms) {
  const BinMap& bins = table.bins();
  const bool sums_totals = table.panels().empty() || table.num_listed_cells() > 0;
  const int64_t num_parts = Size(table.panels()) + sums_totals;
  std::vector<int64_t> counts;
  int64_t total = 0;
  for (int node : nodes) total += counts.emplace_back(partition.Count(node));
  // A task also pays for every cell of its part, of which wide sparse data has many.
  const int64_t fewest = std::max(kFewestTaskRows, table.num_listed_cells() / 16);
  const int64_t task_rows =
      std::min(std::max(total * num_parts / (8 * NumThreads()), fewest), kMaxNarrowRows);

  std::vector<Target> targets(nodes.size() * num_parts);
  std::vector<Task> tasks;
  for (int64_t i = 0; i < Size(nodes); ++i) {
    const int64_t pieces = std::max<int64_t>(1, CeilDiv(counts[i], task_rows));
    for (int64_t piece = 0; piece < pieces; ++piece) {
      for (int64_t part = 0; part < num_parts; ++part) {
        tasks.push_back({nodes[i], part, counts[i] * piece / pieces,
                         counts[i] * (piece + 1) / pieces, histograms[i],
                         &targets[i * num_parts + part]});
      }
    }
  }
  // Longest first, so that threads finish together.
  std::stable_sort(tasks.begin(), tasks.end(),
                   [](const Task& a, const Task& b) { return a.end - a.begin > b.end - b.begin; });

  const int lanes = derivatives.layout().lanes();
  ParallelFor(Size(tasks), [&](int64_t i) {
    WithLanes(lanes, [&](auto width) {
      const auto run = [&](auto zero) {
        TaskRunner<decltype(zero), decltype(width)> runner(table, derivatives, tasks[i], width);
        runner.Run(partition);
      };
      derivatives.is_narrow() ? run(int32_t{}) : run(double{});
    });
  });
  for (double* histogram : histograms) {
    if (!sums_totals) DeriveTotals(bins, lanes, histogram);
    for (const RareFeature& rare : table.rare()) {
      FillBin(bins, lanes, rare.feature, rare.usual_bin, histogram);
    }
  }
}

}  // namespace tfbt
