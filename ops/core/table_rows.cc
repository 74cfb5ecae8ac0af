// The table's second copy of the bins, by row, from which histograms are built.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/simd.h"
#include "core/table.h"

namespace tfbt {

constexpr double kMostRareShare = 0.125;
constexpr size_t kFewestRareFeatures = 12;  // Fewer do not repay a loop of varying length.

void BinnedTable::FindRareFeatures() {
  const int64_t size = ChunkSize(0), step = size / 256 + 1;
  rare_.clear();
  for (int feature : bins_.dense()) {
    if (bins_[feature].bin_bytes() > 1) continue;
    int counts[256] = {};
    const uint8_t* column = DenseColumn(feature, 0);
    for (int64_t row = 0; row < size; row += step) ++counts[column[row]];
    const int* usual = std::max_element(counts, counts + 256);
    if (*usual >= (1 - kMostRareShare) * CeilDiv(size, step)) {
      rare_.push_back({feature, static_cast<int>(usual - counts), 0});
    }
  }
  if (rare_.size() < kFewestRareFeatures) rare_.clear();
}

void BinnedTable::LayOutRows() {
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
    if (Size(panel.features) * bytes > panel.stride) panel.stride *= 2;
  }
  int64_t size = 0;
  for (Panel& panel : panels_) panel.start = size, size += PaddedRows() * panel.stride;
  rows_.Reserve(size);
}

// Four bytes of a row at a time: packing them vectorises, and leaves a quarter of the stores.
void BinnedTable::CopyToPanels(int64_t first, int64_t count) {
  for (const Panel& panel : panels_) {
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
      uint8_t* out = rows_.data() + panel.start + first * stride + 4 * word;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * stride, words + i, 4);
    }
  }
}

void BinnedTable::ListCells(int64_t chunk) {
  SparseChunk& out = sparse_[chunk];
  const int64_t count = ChunkSize(chunk);
  const auto for_each_cell = [&](const auto& visit) {
    for (int64_t slot = 0; slot < Size(bins_.sparse()); ++slot) {
      const int64_t first_cell = bins_.offset(bins_.sparse()[slot]) - bins_.first_sparse_bin();
      for (int64_t i = out.column_splits[slot]; i < out.column_splits[slot + 1]; ++i) {
        visit(out.rows[i], first_cell + out.bins[i]);
      }
    }
    for (const RareFeature rare : rare_) {
      const uint8_t* column = DenseColumn(rare.feature, chunk * kChunkRows);
      for (int64_t row = 0; row < count; ++row) {
        if (column[row] != rare.usual_bin) visit(row, rare.first_cell + column[row]);
      }
    }
  };
  out.row_splits.assign(count + 1, 0);
  for_each_cell([&](int64_t row, int64_t) { ++out.row_splits[row + 1]; });
  std::partial_sum(out.row_splits.begin(), out.row_splits.end(), out.row_splits.begin());
  out.cells.resize(out.row_splits.back());
  std::vector<int64_t> next = out.row_splits;
  for_each_cell([&](int64_t row, int64_t cell) { out.cells[next[row]++] = cell; });
}

}  // namespace tfbt
