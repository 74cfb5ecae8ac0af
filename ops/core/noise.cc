#include "core/noise.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "core/simd.h"

namespace tfbt {

const float* NoiseDraws() {
  static const std::vector<float> draws = [] {
    std::vector<float> values;
    for (int64_t i = 0; i < kNumDraws + 8; ++i) {
      const double uniform = ((Hash(0, i % kNumDraws) >> 44) + 0.5) * 0x1p-20;
      // Rounded, so that every maths library gives the same.
      values.push_back(std::round(-1024 * std::log(-std::log(uniform))) / 1024);
    }
    return values;
  }();
  return draws.data();
}

double ChanceLevel(const double* histogram, const BinMap& bins, const Layout& layout, double l2) {
  const int lanes = layout.lanes(), outputs = layout.outputs;
  std::vector<double> means(outputs);
  for (int k = 0; k < outputs; ++k) means[k] = histogram[k] / (histogram[outputs + k] + 1e-100);
  double scatter = 0, freedom = 0;
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    // The bin that sparse storage leaves out is skipped in any feature, so storage changes nothing.
    for (int bin = 0; bin < bins[feature].num_bins(); ++bin) {
      if (bin == bins[feature].absent_bin()) continue;
      const double* cell = histogram + (bins.offset(feature) + bin) * lanes;
      double squares = 0;
      for (int k = 0; k < outputs; ++k) {
        const double excess = cell[k] - cell[outputs + k] * means[k];
        squares += excess * excess;
      }
      const double weight = std::max(layout.Trace(cell), 0.0), share = 1 / (weight + l2 + 1e-100);
      scatter += squares * share;
      freedom += weight * share;
    }
  }
  const double level = std::sqrt(scatter / freedom);
  return std::isfinite(level) ? level : 0;
}

void AddNoise(const double* gains, Span<int> bins, double least_gain, double scale, uint64_t key,
              double* scores) {
  Vectorised([=, draws = NoiseDraws()] {
    for (int64_t i = 0; i < bins.size(); ++i) scores[i] = draws[(key + bins[i]) % kNumDraws];
    for (int64_t i = 0; i < bins.size(); ++i) {
      const double net = gains[i] - least_gain, root = std::sqrt(std::max(net, 0.0));
      scores[i] = std::max(net + 2 * root * scale * scores[i], std::min(net, 0.0));
    }
  });
}

}  // namespace tfbt
