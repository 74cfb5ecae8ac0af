// Noise in the choice of a split. Splits that the data cannot tell apart then take turns, and the
// ensemble averages over them, while a clear winner still wins.
#pragma once

#include "core/bins.h"
#include "core/layout.h"

namespace tfbt {

// The square root of the gain that chance alone gives a split, judged by how much a histogram's
// bins scatter. It needs no rows, so it is the same wherever they are.
double ChanceLevel(const double* histogram, const BinMap& bins, const Layout& layout, double l2);

// Turns each positive gain into its square root plus a positive draw of about `scale`.
void AddNoise(const double* gains, int64_t count, double least_gain, double scale, uint64_t key,
              double* scores);

}  // namespace tfbt
