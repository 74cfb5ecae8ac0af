// Bins rows, and holds the chunks in memory: by column to route them, and by row for histograms.
#pragma once

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/data/batch.h"
#include "core/data/binned_chunk.h"

namespace tfbt {

// Dense features of one bin width whose bins are stored side by side, row after row.
struct Panel {
  static constexpr int kMaxBytes = 32;
  int bin_bytes;
  int stride;  // Bytes per row: a power of two, so no row straddles cache lines.
  std::vector<int> features;
  int64_t start = 0;     // In the table's storage.
  int64_t num_bins = 0;  // Of all its features.
};

// A dense feature that is nearly always in one bin. Rows list it only where it is not.
struct RareFeature {
  int feature, usual_bin;
  int64_t first_cell;
};

class BinnedTable {
 public:
  // `bins` must outlive the table. Without `by_row` it serves only for routing.
  BinnedTable(const BinMap& bins, int64_t num_rows, bool by_row);

  // Fills a whole chunk from the rows of a checked batch that start at `batch_row`. The first chunk
  // must be filled first.
  void Fill(int64_t index, const Batch& batch, int64_t batch_row);

  const BinMap& bins() const { return bins_; }
  bool by_row() const { return by_row_; }
  int64_t num_rows() const { return num_rows_; }
  int64_t num_chunks() const { return Size(chunks_); }
  const BinnedChunk& chunk(int64_t index) const { return chunks_[index]; }
  // Whether the dense bins stay in a core's own cache. If not, a node's rows are too scattered for
  // the hardware to foresee, and are worth fetching ahead.
  bool is_cached() const { return num_rows_ * Size(bins_.dense()) <= 1 << 20; }

  // How rows are stored is chosen from the first chunk. It changes the speed, and never a sum.
  const std::vector<Panel>& panels() const { return panels_; }
  const std::vector<RareFeature>& rare() const { return rare_; }
  int64_t num_listed_cells() const { return num_listed_cells_; }
  // The chunks' rows follow each other, so that a deep node's few in each are fetched ahead as one
  // run.
  const uint8_t* PanelRows(const Panel& panel) const { return rows_.data() + panel.start; }

 private:
  int64_t PaddedRows() const;
  void FillSparse(BinnedChunk& chunk, const Batch& batch, int64_t batch_row) const;
  void FindRareFeatures();
  void LayOutRows();
  void CopyToPanels(int64_t index, int64_t first, int64_t count);
  void ListCells(BinnedChunk& chunk) const;

  const BinMap& bins_;
  const int64_t num_rows_;
  const bool by_row_;
  // One block each for all chunks, as only large blocks get huge pages.
  Buffer<uint8_t> columns_, rows_;
  std::vector<BinnedChunk> chunks_;
  std::vector<Panel> panels_;
  std::vector<RareFeature> rare_;
  int64_t num_listed_cells_ = 0;
};

}  // namespace tfbt
