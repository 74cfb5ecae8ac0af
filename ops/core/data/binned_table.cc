#include "core/data/binned_table.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/simd.h"
#include "core/base/threads.h"

namespace tfbt {

constexpr int64_t kFillRows = 256;  // Few enough to stay cached across columns.
constexpr double kMostRareShare = 0.125;
constexpr size_t kFewestRareFeatures = 12;  // Fewer do not repay a loop of varying length.

BinnedTable::BinnedTable(const BinMap& bins, int64_t num_rows, bool by_row, const Pager* pager)
    : bins_(bins),
      num_rows_(num_rows),
      padded_rows_(PaddedRows(num_rows)),
      by_row_(by_row),
      pager_(pager),
      chunks_(CeilDiv(num_rows, kChunkRows)) {
  for (int feature : bins.dense()) column_bytes_ += bins[feature].bin_bytes();
  if (pager != nullptr) return;
  columns_.Reserve(padded_rows_ * column_bytes_);
  for (int64_t index = 0; index < num_chunks(); ++index) {
    BinnedChunk& chunk = Borrow(index, columns_.data(), padded_rows_);
    for (int feature : bins.dense()) {
      chunk.dense[bins.slot(feature)] += index * kChunkRows * bins[feature].bin_bytes();
    }
  }
  // Without rows no chunk is ever filled.
  if (by_row && num_rows == 0) LayOutRows();
}

BinnedChunk& BinnedTable::Borrow(int64_t index, const uint8_t* columns, int64_t column_rows) {
  BinnedChunk& chunk = chunks_[index];
  chunk.map = &bins_;
  chunk.num_rows = std::min(kChunkRows, num_rows_ - index * kChunkRows);
  chunk.dense.reserve(bins_.dense().size());
  for (int feature : bins_.dense()) {
    chunk.dense.push_back(const_cast<uint8_t*>(columns));  // Only Fill writes to them.
    columns += column_rows * bins_[feature].bin_bytes();
  }
  return chunk;
}

void BinnedTable::BorrowRows(const uint8_t* rows) {
  FindRareFeatures();
  LayOutRows();
  first_row_ = rows;
}

void BinnedTable::Refill(const Batch& batch, int64_t batch_row, int64_t count) {
  std::fill_n(columns_.data(), columns().size(), 0);  // The padding goes into a file too.
  chunks_[0].num_rows = count;
  Fill(0, batch, batch_row);
}

void BinnedTable::Fill(int64_t index, const Batch& batch, int64_t batch_row) {
  BinnedChunk& chunk = chunks_[index];
  batch.VisitDense([&](const auto* dense) {
    ParallelBlocks(chunk.num_rows, kFillRows, [&](int64_t first, int64_t count) {
      const auto* block = dense + (batch_row + first) * batch.num_dense;
      // Columns stride through the block, which the hardware does not prefetch in time.
      if (batch.num_dense <= 4 * Size(bins_.dense())) {
        const char* bytes = reinterpret_cast<const char*>(block);
        const int64_t size = std::min<int64_t>(count * batch.num_dense * sizeof *block, 1 << 18);
        for (int64_t at = 0; at < size; at += 64) __builtin_prefetch(bytes + at, 0, 2);
      }
      for (int feature : bins_.dense()) {
        bins_[feature].Bin(block + feature, batch.num_dense, count,
                           chunk.DenseColumn(feature, first));
      }
      if (first_row_ != nullptr) CopyToPanels(index, first, count);
    });
  });
  if (!bins_.sparse().empty()) FillSparse(chunk, batch, batch_row);
  if (by_row_ && first_row_ == nullptr) {
    FindRareFeatures();
    first_row_ = rows_.Reserve(LayOutRows());
    ParallelBlocks(chunk.num_rows, kFillRows,
                   [&](int64_t at, int64_t n) { CopyToPanels(0, at, n); });
  }
  if (num_listed_cells_ > 0) ListCells(chunk);
}

void BinnedTable::FillSparse(BinnedChunk& chunk, const Batch& batch, int64_t batch_row) const {
  const int64_t num_rows = chunk.num_rows, begin = batch.SparseBegin(batch_row);
  constexpr int32_t kLeftOut = -1;
  std::vector<int32_t> stored(batch.SparseBegin(batch_row + num_rows) - begin);
  ParallelBlocks(Size(stored), 1 << 14, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) {
      const auto ahead = [&](int64_t by) -> const FeatureBins& {
        return bins_[batch.sparse_features[begin + std::min(i + by, first + count - 1)]];
      };
      __builtin_prefetch(&ahead(16));
      ahead(8).Prefetch();
      const FeatureBins& bins = ahead(0);
      const int bin = bins.num_bins() > 0 ? bins.BinOf(batch.sparse_values[begin + i]) : 0;
      stored[i] = bin == bins.absent_bin() ? kLeftOut : bin;
    }
  });

  std::vector<int64_t> splits(bins_.sparse().size() + 1);
  for (int64_t i = 0; i < Size(stored); ++i) {
    if (stored[i] != kLeftOut) ++splits[bins_.slot(batch.sparse_features[begin + i]) + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  std::vector<uint16_t> rows(splits.back()), bins(splits.back());
  std::vector<int64_t> next = splits;
  for (int64_t row = 0, i = 0; row < num_rows; ++row) {
    for (; begin + i < batch.SparseBegin(batch_row + row + 1); ++i) {
      if (stored[i] == kLeftOut) continue;
      const int feature = batch.sparse_features[begin + i];
      const int64_t at = next[bins_.slot(feature)]++;
      rows[at] = static_cast<uint16_t>(row);
      bins[at] = static_cast<uint16_t>(stored[i]);
    }
  }
  chunk.sparse.splits.Own(std::move(splits));
  chunk.sparse.rows.Own(std::move(rows));
  chunk.sparse.bins.Own(std::move(bins));
}

void BinnedTable::FindRareFeatures() {
  const int64_t size = chunks_[0].num_rows, step = size / 256 + 1;
  rare_.clear();
  for (int feature : bins_.dense()) {
    if (bins_[feature].bin_bytes() > 1) continue;
    int counts[256] = {};
    const uint8_t* column = chunks_[0].DenseColumn(feature, 0);
    for (int64_t row = 0; row < size; row += step) ++counts[column[row]];
    const int* usual = std::max_element(counts, counts + 256);
    if (*usual >= (1 - kMostRareShare) * CeilDiv(size, step)) {
      rare_.push_back({feature, static_cast<int>(usual - counts), 0});
    }
  }
  if (rare_.size() < kFewestRareFeatures) rare_.clear();
}

int64_t BinnedTable::LayOutRows() {
  num_listed_cells_ = bins_.total_bins() - bins_.first_sparse_bin();
  panels_.clear();
  auto rare = rare_.begin();
  int open_panel[3] = {-1, -1, -1};  // By bin width.
  for (int feature : bins_.dense()) {
    if (rare != rare_.end() && rare->feature == feature) {
      rare++->first_cell = num_listed_cells_;
      num_listed_cells_ += bins_[feature].num_bins();
      continue;
    }
    const int bytes = bins_[feature].bin_bytes();
    int& open = open_panel[bytes];
    if (open < 0 || Size(panels_[open].features) * bytes == Panel::kMaxBytes) {
      open = static_cast<int>(panels_.size());
      panels_.push_back({bytes, 4, {}});
    }
    Panel& panel = panels_[open];
    panel.features.push_back(feature);
    panel.num_bins += bins_.num_bins(feature);
    if (Size(panel.features) * bytes > panel.stride) panel.stride *= 2;
  }
  int64_t size = 0;
  for (Panel& panel : panels_) panel.start = size, size += padded_rows_ * panel.stride;
  return size;
}

// Four bytes of a row at a time: packing them vectorises, and leaves a quarter of the stores.
void BinnedTable::CopyToPanels(int64_t index, int64_t first, int64_t count) {
  for (const Panel& panel : panels_) {
    const int64_t stride = panel.stride, per_word = 4 / panel.bin_bytes;
    for (int64_t word = 0; word < stride / 4; ++word) {
      uint32_t words[kFillRows] = {};
      for (int64_t j = 0; j < per_word && word * per_word + j < Size(panel.features); ++j) {
        const uint8_t* column =
            chunks_[index].DenseColumn(panel.features[word * per_word + j], first);
        VisitBins(column, panel.bin_bytes, [&](auto* bins) {
          Vectorised([count, bins, packed = words, shift = static_cast<int>(8 * sizeof *bins * j)] {
            for (int64_t i = 0; i < count; ++i) packed[i] |= uint32_t{bins[i]} << shift;
          });
        });
      }
      uint8_t* out = rows_.data() + panel.start + (index * kChunkRows + first) * stride + 4 * word;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * stride, words + i, 4);
    }
  }
}

void BinnedTable::ListCells(BinnedChunk& chunk) const {
  const BinnedChunk::SparseColumns& sparse = chunk.sparse;
  const int64_t count = chunk.num_rows;
  const auto for_each_cell = [&](const auto& visit) {
    for (int64_t slot = 0; slot < Size(bins_.sparse()); ++slot) {
      const int64_t first_cell = bins_.offset(bins_.sparse()[slot]) - bins_.first_sparse_bin();
      for (int64_t i = sparse.splits[slot]; i < sparse.splits[slot + 1]; ++i) {
        visit(sparse.rows[i], first_cell + sparse.bins[i]);
      }
    }
    for (const RareFeature rare : rare_) {
      const uint8_t* column = chunk.DenseColumn(rare.feature, 0);
      for (int64_t row = 0; row < count; ++row) {
        if (column[row] != rare.usual_bin) visit(row, rare.first_cell + column[row]);
      }
    }
  };
  std::vector<int64_t> splits(count + 1);
  for_each_cell([&](int64_t row, int64_t) { ++splits[row + 1]; });
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  std::vector<uint32_t> cells(splits.back());
  std::vector<int64_t> next = splits;
  for_each_cell([&](int64_t row, int64_t cell) { cells[next[row]++] = cell; });
  chunk.listed.row_splits.Own(std::move(splits));
  chunk.listed.cells.Own(std::move(cells));
}

}  // namespace tfbt
