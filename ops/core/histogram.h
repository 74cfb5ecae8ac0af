// Sums of statistics by node, feature and bin.
#pragma once

#include "core/partition.h"
#include "core/statistics.h"

namespace tfbt {

// A histogram is float64 [bins.total_bins(), layout.lanes()], and its first bin holds the totals.
// A sparse feature's absent bin is left out; FindSplits derives it.
inline int64_t HistogramSize(const BinMap& bins, const Layout& layout) {
  return bins.total_bins() * layout.lanes();
}

// Sets one of a feature's bins to what its others leave of the totals.
inline void FillBin(const BinMap& bins, int num_lanes, int feature, int bin, double* histogram) {
  WithLanes(num_lanes, [&](auto lanes) {
    double* cells = histogram + bins.offset(feature) * lanes;
    for (int lane = 0; lane < lanes; lane += 2) {
      double rest[2] = {histogram[lane], histogram[lane + 1]};
      for (int64_t other = 0, count = bins.num_bins(feature); other < count; ++other) {
        for (int j = 0; j < 2 && other != bin; ++j) rest[j] -= cells[other * lanes + lane + j];
      }
      std::copy_n(rest, 2, cells + bin * lanes + lane);
    }
  });
}

// Refuses to hold so many histograms at once if they would pass the documented limit.
void CheckHistogramMemory(double num_histograms, const BinMap& bins, const Layout& layout);

// Overwrites `histograms[i]` with the sums over the rows of `nodes[i]`.
void BuildHistograms(const BinnedTable& table, const Statistics& statistics,
                     const Partition& partition, const std::vector<int>& nodes,
                     const std::vector<double*>& histograms);

// from[i] -= parts[i], for histograms of `size` values.
void SubtractHistograms(const std::vector<double*>& from, const std::vector<double*>& parts,
                        int64_t size);

}  // namespace tfbt
