// Rows stored as bins: by column to route them, and by row to build histograms.
#pragma once

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/data/batch.h"
#include "core/data/bin_map.h"

namespace tfbt {

// Rows are filled and partitioned in chunks, within which a row number fits 16 bits.
constexpr int64_t kChunkRows = 1 << 14;

// Dense features of one bin width whose bins are stored side by side, row after row.
struct Panel {
  static constexpr int kMaxBytes = 32;
  int bin_bytes;
  int stride;  // Bytes per row: a power of two, so no row straddles cache lines.
  std::vector<int> features;
  int64_t start = 0;  // In the table's storage.
};

// A dense feature that is nearly always in one bin. Rows list it only where it is not.
struct RareFeature {
  int feature, usual_bin;
  int64_t first_cell;
};

class BinnedTable {
 public:
  // A chunk's stored sparse values, leaving out those in their feature's absent bin.
  struct SparseChunk {
    std::vector<int64_t> column_splits;  // By slot.
    std::vector<uint16_t> rows, bins;
    // By row, the cells of what it lists. The sparse features' bins come first, then the rare
    // ones'.
    std::vector<int64_t> row_splits;
    std::vector<uint32_t> cells;
  };

  // `bins` must outlive the table. Without `by_row` it serves only for routing.
  BinnedTable(const BinMap& bins, bool by_row) : bins_(bins), by_row_(by_row) {}

  void Resize(int64_t num_rows);
  // Fills a whole chunk from the rows of a checked batch that start at `batch_row`.
  void Fill(int64_t chunk, const Batch& batch, int64_t batch_row);

  const BinMap& bins() const { return bins_; }
  int64_t num_rows() const { return num_rows_; }
  int64_t num_chunks() const { return CeilDiv(num_rows_, kChunkRows); }
  int64_t ChunkSize(int64_t chunk) const;

  // A used feature's bins for rows of one chunk. A sparse feature is spread out in `scratch`,
  // which needs two bytes a row. Up to 64 bytes past the end may be read.
  const uint8_t* Column(int feature, int64_t first, int64_t count, uint8_t* scratch) const {
    if (IsSparse(bins_[feature].kind())) return SpreadColumn(feature, first, count, scratch);
    return DenseColumn(feature, first);
  }

  // How rows are stored is chosen from the first chunk. It changes the speed, and never a sum.
  const std::vector<Panel>& panels() const { return panels_; }
  const std::vector<RareFeature>& rare() const { return rare_; }
  int64_t num_listed_cells() const { return num_listed_cells_; }
  const uint8_t* PanelRows(const Panel& panel) const { return rows_.data() + panel.start; }
  const SparseChunk& Sparse(int64_t chunk) const { return sparse_[chunk]; }

  // A hash of each row's bins in a chunk, the same whether they came dense or sparse.
  void HashRows(int64_t chunk, uint64_t* hashes) const;

 private:
  static constexpr int64_t kFillRows = 256;  // Few enough to stay cached across columns.

  uint8_t* DenseColumn(int feature, int64_t first) const {
    return columns_.data() + column_starts_[bins_.slot(feature)] +
           first * bins_[feature].bin_bytes();
  }
  const uint8_t* SpreadColumn(int feature, int64_t first, int64_t count, uint8_t* scratch) const;
  int64_t PaddedRows() const;
  void FindRareFeatures();
  void LayOutRows();
  void CopyToPanels(int64_t first, int64_t count);
  void ListCells(int64_t chunk);
  void FillSparse(int64_t chunk, const Batch& batch, int64_t batch_row);

  const BinMap& bins_;
  const bool by_row_;
  int64_t num_rows_ = 0;
  Buffer<uint8_t> columns_, rows_;
  std::vector<int64_t> column_starts_;
  std::vector<Panel> panels_;
  std::vector<RareFeature> rare_;
  int64_t num_listed_cells_ = 0;
  std::vector<SparseChunk> sparse_;
};

// Calls `visit` with a column's bins in their own type.
template <class Visit>
void VisitBins(const uint8_t* column, int bin_bytes, const Visit& visit) {
  if (bin_bytes == 1) return visit(column);
  visit(reinterpret_cast<const uint16_t*>(column));
}

}  // namespace tfbt
