// Turns sketches into the thresholds that trees may use.
#pragma once

#include "core/base/span.h"
#include "core/data/sketch.h"

namespace tfbt {

// Ascending cuts for each sketch, making at most `num_quantiles` bins of about equal weight.
//
// Cuts lie midway between values, on a float32 rounding boundary where one fits, so a value and
// its float32 rounding fall on the same side. A feature that cannot tell rows apart gets no cuts.
// One that is constant but holds less than `total_weight`, so is sometimes missing, gets +inf.
std::vector<std::vector<double>> ChooseCuts(const std::vector<Span<SketchEntry>>& sketches,
                                            int num_quantiles, double total_weight);

}  // namespace tfbt
