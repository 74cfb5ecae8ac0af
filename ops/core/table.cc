#include "core/table.h"

#include <cstring>
#include <numeric>

#include "core/random.h"
#include "core/simd.h"
#include "core/threads.h"

namespace tfbt {

constexpr int64_t kFillRows = 256;  // Few enough that a block stays cached across columns.

void BinnedTable::Resize(int64_t num_rows) {
  num_rows_ = num_rows;
  // An odd number of cache lines, so that the columns do not compete for one cache set.
  const int64_t padded = (CeilDiv(num_rows, 64) | 1) * 64;
  column_starts_.assign(1, 0);
  for (int feature : bins_.dense()) {
    column_starts_.push_back(column_starts_.back() + padded * bins_[feature].bin_bytes());
  }
  columns_.Reserve(column_starts_.back());
  sparse_.resize(num_chunks());
  if (!by_row_) return;
  panel_starts_.assign(1, 0);
  for (const Panel& panel : bins_.panels()) {
    panel_starts_.push_back(panel_starts_.back() + padded * panel.stride);
  }
  rows_.Reserve(panel_starts_.back());
}

int64_t BinnedTable::ChunkSize(int64_t chunk) const {
  return std::min(kChunkRows, num_rows_ - chunk * kChunkRows);
}

void BinnedTable::Fill(int64_t chunk, const Batch& batch, int64_t batch_row) {
  batch.VisitDense([&](const auto* dense) {
    ParallelBlocks(ChunkSize(chunk), kFillRows, [&](int64_t first, int64_t count) {
      const auto* block = dense + (batch_row + first) * batch.num_dense;
      first += chunk * kChunkRows;
      // Columns stride through the block, which the hardware does not prefetch in time.
      if (batch.num_dense <= 4 * Size(bins_.dense())) {
        const char* bytes = reinterpret_cast<const char*>(block);
        const int64_t size = std::min<int64_t>(count * batch.num_dense * sizeof *block, 1 << 18);
        for (int64_t at = 0; at < size; at += 64) __builtin_prefetch(bytes + at, 0, 2);
      }
      for (int feature : bins_.dense()) {
        bins_[feature].Bin(block + feature, batch.num_dense, count, DenseColumn(feature, first));
      }
      if (by_row_) CopyToPanels(first, count);
    });
  });
  if (!bins_.sparse().empty()) FillSparse(chunk, batch, batch_row);
}

// Four bytes of a row at a time: packing them vectorises, and leaves a quarter of the stores.
void BinnedTable::CopyToPanels(int64_t first, int64_t count) {
  for (int64_t p = 0; p < Size(bins_.panels()); ++p) {
    const Panel& panel = bins_.panels()[p];
    const int64_t stride = panel.stride, per_word = 4 / panel.bin_bytes;
    for (int64_t word = 0; word < stride / 4; ++word) {
      uint32_t words[kFillRows] = {};
      for (int64_t j = 0; j < per_word && word * per_word + j < Size(panel.features); ++j) {
        const uint8_t* column = DenseColumn(panel.features[word * per_word + j], first);
        VisitBins(column, panel.bin_bytes, [&](auto* bins) {
          Vectorised([count, bins, packed = words, shift = static_cast<int>(8 * sizeof *bins * j)] {
            for (int64_t i = 0; i < count; ++i) packed[i] |= uint32_t{bins[i]} << shift;
          });
        });
      }
      uint8_t* out = rows_.data() + panel_starts_[p] + first * stride + 4 * word;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * stride, words + i, 4);
    }
  }
}

void BinnedTable::FillSparse(int64_t chunk, const Batch& batch, int64_t batch_row) {
  const int64_t num_rows = ChunkSize(chunk), begin = batch.SparseBegin(batch_row);
  constexpr int32_t kLeftOut = -1;
  std::vector<int32_t> stored(batch.SparseBegin(batch_row + num_rows) - begin);
  ParallelBlocks(Size(stored), 1 << 14, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) {
      const FeatureBins& bins = bins_[batch.sparse_features[begin + i]];
      const int bin = bins.num_bins() > 0 ? bins.BinOf(batch.sparse_values[begin + i]) : 0;
      stored[i] = bin == bins.absent_bin() ? kLeftOut : bin;
    }
  });

  SparseChunk& out = sparse_[chunk] = {};
  std::vector<int64_t>& splits = out.column_splits;
  splits.assign(bins_.sparse().size() + 1, 0);
  for (int64_t i = 0; i < Size(stored); ++i) {
    if (stored[i] != kLeftOut) ++splits[bins_.slot(batch.sparse_features[begin + i]) + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  out.rows.resize(splits.back());
  out.bins.resize(splits.back());
  if (by_row_) out.cells.reserve(splits.back());
  out.row_splits.assign(1, 0);
  std::vector<int64_t> next = splits;
  const int64_t first_cell = bins_.offset(bins_.sparse()[0]);
  for (int64_t row = 0, i = 0; row < num_rows; ++row) {
    for (; begin + i < batch.SparseBegin(batch_row + row + 1); ++i) {
      if (stored[i] == kLeftOut) continue;
      const int feature = batch.sparse_features[begin + i];
      const int64_t at = next[bins_.slot(feature)]++;
      out.rows[at] = static_cast<uint16_t>(row);
      out.bins[at] = static_cast<uint16_t>(stored[i]);
      if (by_row_) out.cells.push_back(bins_.offset(feature) - first_cell + stored[i]);
    }
    if (by_row_) out.row_splits.push_back(Size(out.cells));
  }
}

const uint8_t* BinnedTable::SpreadColumn(int feature, int64_t first, int64_t count,
                                         uint8_t* scratch) const {
  const FeatureBins& bins = bins_[feature];
  const SparseChunk& chunk = sparse_[first / kChunkRows];
  first %= kChunkRows;
  const uint16_t* rows = chunk.rows.data();
  const uint16_t* end = rows + chunk.column_splits[bins_.slot(feature) + 1];
  const uint16_t* row =
      std::lower_bound(rows + chunk.column_splits[bins_.slot(feature)], end, first);
  const auto spread = [&](auto* out) {
    std::fill_n(out, count, bins.absent_bin());
    for (; row < end && *row < first + count; ++row) out[*row - first] = chunk.bins[row - rows];
  };
  bins.bin_bytes() == 1 ? spread(scratch) : spread(reinterpret_cast<uint16_t*>(scratch));
  return scratch;
}

void BinnedTable::HashRows(int64_t chunk, uint64_t* hashes) const {
  const int64_t count = ChunkSize(chunk);
  std::fill_n(hashes, count, 0);
  for (int feature : bins_.dense()) {
    const FeatureBins& bins = bins_[feature];
    VisitBins(DenseColumn(feature, chunk * kChunkRows), bins.bin_bytes(), [&](auto* column) {
      for (int64_t i = 0; i < count; ++i) {
        if (column[i] != bins.absent_bin()) hashes[i] += Hash(0, bins_.offset(feature) + column[i]);
      }
    });
  }
  const SparseChunk& stored = sparse_[chunk];
  for (int64_t slot = 0; slot < Size(bins_.sparse()); ++slot) {
    for (int64_t i = stored.column_splits[slot]; i < stored.column_splits[slot + 1]; ++i) {
      hashes[stored.rows[i]] += Hash(0, bins_.offset(bins_.sparse()[slot]) + stored.bins[i]);
    }
  }
}

}  // namespace tfbt
