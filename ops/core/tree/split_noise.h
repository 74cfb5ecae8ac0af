// Noise in the choice of a split. Splits that the data cannot tell apart then take turns, and the
// ensemble averages over them, while a clear winner still wins.
#pragma once

#include "core/base/span.h"
#include "core/tree/histogram.h"

namespace tfbt {

// The square root of the gain that chance alone gives a split, judged by how much a histogram's
// bins scatter. It needs no rows, so it is the same wherever they are.
double ChanceLevel(const double* histogram, const BinMap& bins, const HistogramLayout& layout,
                   double l2);

constexpr int64_t kNumDraws = 4096;
// Gumbel draws. A few more follow the last, which repeat the first.
const float* NoiseDraws();

// Takes `least_gain` from each gain, and then moves its square root by about `scale` times the draw
// of its bin. A split that gains nothing gets no help.
void AddNoise(const double* gains, Span<int> bins, double least_gain, double scale, uint64_t key,
              double* scores);

// No gain up to `gain`, at any of these bins, scores higher.
double MostWithNoise(double gain, Span<int> bins, double scale, uint64_t key);

}  // namespace tfbt
