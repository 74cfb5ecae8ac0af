// Bins rows, and holds the chunks: by column to route them, and by row for histograms.
#pragma once

#include <functional>

#include "core/base/arithmetic.h"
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

// Brings a table that is not in memory there, a run of chunks at a time.
class Pager {
 public:
  using Window = std::function<void(int64_t first_chunk, int64_t end_chunk)>;
  static constexpr int64_t kChunks = -1;

  virtual ~Pager() = default;
  // Covers all chunks, in order. `part` is a panel's number, or else stands for what the chunks
  // themselves hold.
  virtual void Scan(int64_t part, const Window& visit) const = 0;
};

class BinnedTable {
 public:
  // `bins` and any `pager` must outlive the table. Without `by_row` it serves only for routing.
  BinnedTable(const BinMap& bins, int64_t num_rows, bool by_row, const Pager* pager = nullptr);

  // Without a pager: fills a whole chunk from the rows of a checked batch that start at
  // `batch_row`. The first chunk must be filled first.
  void Fill(int64_t index, const Batch& batch, int64_t batch_row);
  // Puts other rows, and no more of them, in a table of one chunk. How they are stored stays.
  void Refill(const Batch& batch, int64_t batch_row, int64_t count);
  // With a pager: gives a chunk its columns, which are `column_rows` apart. Once all chunks have
  // theirs, gives the panels their rows.
  BinnedChunk& Borrow(int64_t index, const uint8_t* columns, int64_t column_rows);
  void BorrowRows(const uint8_t* rows);

  // Every pass over the bins goes through this. In memory there is one window.
  template <class Visit>
  void Scan(int64_t part, const Visit& visit) const {
    pager_ ? pager_->Scan(part, visit) : visit(0, num_chunks());
  }
  bool is_paged() const { return pager_ != nullptr; }

  // An odd number of cache lines, so that the columns do not compete for one cache set.
  static int64_t PaddedRows(int64_t num_rows) { return (CeilDiv(num_rows, 64) | 1) * 64; }
  int64_t column_bytes() const { return column_bytes_; }  // Of one row, in all dense columns.
  Span<uint8_t> columns() const { return {columns_.data(), padded_rows_ * column_bytes_}; }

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
  const uint8_t* PanelRows(const Panel& panel) const { return first_row_ + panel.start; }

 private:
  void FillSparse(BinnedChunk& chunk, const Batch& batch, int64_t batch_row) const;
  void FindRareFeatures();
  int64_t LayOutRows();  // Returns their bytes.
  void CopyToPanels(int64_t index, int64_t first, int64_t count);
  void ListCells(BinnedChunk& chunk) const;

  const BinMap& bins_;
  const int64_t num_rows_, padded_rows_;
  const bool by_row_;
  const Pager* const pager_;
  int64_t column_bytes_ = 0;
  // One block each for all chunks, as only large blocks get huge pages.
  Buffer<uint8_t> columns_, rows_;
  const uint8_t* first_row_ = nullptr;  // Null until the rows have been laid out.
  std::vector<BinnedChunk> chunks_;
  std::vector<Panel> panels_;
  std::vector<RareFeature> rare_;
  int64_t num_listed_cells_ = 0;
};

}  // namespace tfbt
