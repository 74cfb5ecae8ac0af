#include "core/tree/histogram.h"

#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/base/threads.h"

namespace tfbt {

constexpr double kMaxHistogramBytes = 4.0 * (1 << 30);

void CheckHistogramMemory(double num_histograms, const BinMap& bins,
                          const HistogramLayout& layout) {
  const double bytes = num_histograms * HistogramSize(bins, layout) * sizeof(double);
  Require(bytes <= kMaxHistogramBytes, "One layer's histograms would take ", bytes / (1 << 30),
          " GiB; the limit is 4 GiB. Lower max_tree_depth or num_quantiles, or use fewer columns.");
}

void AddCells(const double* cells, int64_t count, int lanes, double* sums) {
  Vectorised([=] {
    // Narrow cells are taken several at a time, so that no addition waits for the last.
    constexpr int kWidth = 16;
    const int64_t size = count * lanes, whole = lanes <= 4 ? size / kWidth * kWidth : 0;
    double parts[kWidth] = {};
    for (int64_t at = 0; at < whole; at += kWidth) {
      for (int j = 0; j < kWidth; ++j) parts[j] += cells[at + j];
    }
    WithLanes(lanes, [&](auto width) {
      double* __restrict out = sums;
      for (int at = 0; whole > 0 && at < kWidth; at += width) {
        for (int j = 0; j < width; ++j) out[j] += parts[at + j];
      }
      for (int64_t at = whole; at < size; at += width) {
        for (int j = 0; j < width; ++j) out[j] += cells[at + j];
      }
    });
  });
}

void SubtractHistograms(Span<double*> from, Span<double*> parts, int64_t size) {
  constexpr int64_t kBlock = 1 << 14;
  const int64_t blocks = CeilDiv(size, kBlock);
  ParallelFor(from.size() * blocks, [&](int64_t task) {
    const int64_t first = task % blocks * kBlock, count = std::min(kBlock, size - first);
    Vectorised([count, whole = from[task / blocks] + first, part = parts[task / blocks] + first] {
      double* __restrict out = whole;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) out[i] -= part[i];
    });
  });
}

}  // namespace tfbt
