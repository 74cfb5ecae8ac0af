// How each feature's values map to bins, and where those bins sit in a histogram.
#pragma once

#include <optional>

#include "core/base/span.h"
#include "core/data/kind.h"

namespace tfbt {

constexpr int kMaxBins = 1 << 16;
constexpr int kMissingBin = 0;

// Bin 0 is missing. A number is in bin 1 + (cuts below it), so a value on a cut goes left.
// A category is in bin 1 + id, with ids past the end sharing the last bin.
class FeatureBins {
 public:
  // Without cuts or categories the feature is unused and has no bins.
  FeatureBins(Kind kind, std::vector<double> cuts, int num_categories);

  Kind kind() const { return kind_; }
  int num_bins() const { return num_bins_; }
  int bin_bytes() const { return num_bins_ > 256 ? 2 : 1; }
  // The bin of 0, or of missing, whichever a sparse form of this feature leaves out.
  int absent_bin() const { return absent_bin_; }
  // The largest value in a bin of numbers.
  double UpperBound(int bin) const { return cuts_[bin - 1]; }

  Span<double> cuts() const { return cuts_; }

  int BinOf(double value) const;
  void Prefetch() const { __builtin_prefetch(cuts_.data()); }
  // Bins `count` values that lie `stride` apart. `bins` has `bin_bytes()` per value.
  template <class T>
  void Bin(const T* values, int64_t stride, int64_t count, uint8_t* bins) const;

 private:
  Kind kind_;
  int num_bins_, absent_bin_;
  // Padded with +inf to a power of two, 16 at least. The float32 cuts are rounded down, which is
  // exact.
  std::vector<double> cuts_;
  std::vector<float> cuts32_;
  std::vector<float> search_tree_;  // The float32 cuts as vector code takes them, if it can.
};

// By feature: its kind, and its cuts or its number of categories.
struct Binning {
  std::vector<Kind> kinds;
  std::vector<std::vector<double>> cuts;
  std::vector<int32_t> num_categories;
};

class BinMap {
 public:
  explicit BinMap(Binning binning);

  int num_features() const { return static_cast<int>(features_.size()); }
  const FeatureBins& operator[](int64_t feature) const { return features_[feature]; }
  const std::vector<Kind>& kinds() const { return kinds_; }

  // A histogram's first bin holds the node's totals; each feature's bins follow in order.
  int64_t offset(int64_t feature) const { return offsets_[feature]; }
  // The same as the feature's own, from arrays that stay cached when there are many features.
  int num_bins(int64_t feature) const { return offsets_[feature + 1] - offsets_[feature]; }
  int absent_bin(int64_t feature) const { return absent_bins_[feature]; }
  int64_t total_bins() const { return offsets_.back(); }
  int64_t first_sparse_bin() const { return sparse_.empty() ? total_bins() : offset(sparse_[0]); }
  const std::vector<int64_t>& offsets() const { return offsets_; }

  // Used features by storage. A feature's slot is its position among the dense or sparse ones.
  const std::vector<int>& dense() const { return dense_; }
  const std::vector<int>& sparse() const { return sparse_; }
  int slot(int64_t feature) const { return slots_[feature]; }

 private:
  std::vector<FeatureBins> features_;
  std::vector<Kind> kinds_;
  std::vector<int64_t> offsets_;
  std::vector<int> dense_, sparse_, slots_, absent_bins_;
};

// How data sets are binned for the boosters that use them.
struct BinMaps {
  BinMap current;  // New trees are grown on these bins.
  // A model's finished trees may come from other cuts, and then the rows are binned by these too.
  std::optional<BinMap> earlier;
};

// Which bins of a feature go right.
struct BinTest {
  int feature = -1;
  bool missing_left = false;
  int last_left = 0;             // Numbers: bins 1 to this one go left.
  std::vector<uint8_t> is_left;  // Categories: a bit per bin, at least 256 of them.

  bool GoesRight(int bin) const {
    if (!is_left.empty()) return !(is_left[bin >> 3] >> (bin & 7) & 1);
    return bin == kMissingBin ? !missing_left : bin > last_left;
  }
};

}  // namespace tfbt
