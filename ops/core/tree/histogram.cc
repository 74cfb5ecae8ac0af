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

void SubtractHistograms(const std::vector<double*>& from, const std::vector<double*>& parts,
                        int64_t size) {
  constexpr int64_t kBlock = 1 << 15;
  const int64_t blocks = CeilDiv(size, kBlock);
  ParallelFor(Size(from) * blocks, [&](int64_t task) {
    const int64_t first = task % blocks * kBlock, count = std::min(kBlock, size - first);
    Vectorised([count, out = from[task / blocks] + first, in = parts[task / blocks] + first] {
      for (int64_t at = 0; at < count; at += 8) {
        __builtin_prefetch(out + at + 256), __builtin_prefetch(in + at + 256);
        if (at + 8 <= count) {
          for (int64_t i = at; i < at + 8; ++i) out[i] -= in[i];
        } else {
          for (int64_t i = at; i < count; ++i) out[i] -= in[i];
        }
      }
    });
  });
}

}  // namespace tfbt
