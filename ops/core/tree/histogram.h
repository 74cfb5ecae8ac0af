// Histograms: the sums of a node's weighted derivatives, by feature and bin.
#pragma once

#include <algorithm>
#include <type_traits>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/data/bin_map.h"

namespace tfbt {

constexpr int kMaxFullHessianOutputs = 128;

// A count of rows that rides below the last bit of the Hessian, where it costs nothing to add up.
// Every row's Hessian is a multiple of the quantum, plus one unit. Fewer than 2^bits rows are
// added, and their sum is below 2^52 units. The units are too small to matter to a gain or a leaf.
struct CountTag {
  double unit = 0;  // A power of two; 0 for no tag.
  int bits = 0;

  explicit operator bool() const { return unit > 0; }
  double quantum() const { return unit * static_cast<double>(int64_t{1} << bits); }
  double Untagged(double hessian) const {
    const double large = 0x1.8p52 * quantum();
    return hessian - (quantum() - unit) / 2 + large - large;
  }
};

// The numbers that are summed for each row and bin, called lanes: gradients, the Hessian's
// diagonal, its upper triangle by rows if `full`, a row count if `counted`, then zeros up to a
// whole number of vector registers.
struct HistogramLayout {
  int outputs = 1;
  bool full = false;
  bool counted = false;
  CountTag tag = {};    // For one output, in place of `counted`.
  bool pooled = false;  // Whether batches that were rounded apart are added, so sums are not exact.

  int hessian() const { return outputs; }
  int cross() const { return 2 * outputs; }
  int num_cross() const { return full ? outputs * (outputs - 1) / 2 : 0; }
  int count() const { return cross() + num_cross(); }
  int used() const { return count() + counted; }
  int lanes() const { return used() <= 2 ? 2 : used() <= 4 ? 4 : RoundUp(used(), 8); }
  // Positive exactly when a sum holds a row: every row's Hessian is at least one quantum.
  int occupancy() const { return counted ? count() : hessian(); }

  // Infinite if rows are not counted.
  double Count(const double* sums) const {
    return tag ? (sums[1] - tag.Untagged(sums[1])) / tag.unit : counted ? sums[count()] : kInfinity;
  }

  double Trace(const double* sums) const {
    double trace = 0;
    for (int k = 0; k < outputs; ++k) trace += sums[hessian() + k];
    return trace;
  }

  void Check() const {
    Require(!full || outputs <= kMaxFullHessianOutputs, "A full Hessian takes at most ",
            kMaxFullHessianOutputs, " outputs; received ", outputs, ". Use the diagonal.");
  }
};

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Passes the commonest lane counts as constants, so that loops over them unroll.
template <class Visit>
void WithLanes(int lanes, const Visit& visit) {
  if (lanes == 2) return visit(Constant<2>());
  if (lanes == 4) return visit(Constant<4>());
  visit(lanes);
}

// A histogram is float64 [bins.total_bins(), layout.lanes()], and its first bin holds the totals.
// A sparse feature's absent bin is left out; FindSplits derives it.
inline int64_t HistogramSize(const BinMap& bins, const HistogramLayout& layout) {
  return bins.total_bins() * layout.lanes();
}

// Adds `count` consecutive cells to `sums`, in an order that is the same on every processor.
void AddCells(const double* cells, int64_t count, int lanes, double* sums);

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
void CheckHistogramMemory(double num_histograms, const BinMap& bins, const HistogramLayout& layout);

// from[i] -= parts[i], for histograms of `size` values.
void SubtractHistograms(Span<double*> from, Span<double*> parts, int64_t size);

}  // namespace tfbt
