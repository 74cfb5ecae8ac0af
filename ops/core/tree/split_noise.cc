#include "core/tree/split_noise.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/base/random.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

// The median jump in gradient between a feature's neighbouring bins, scaled as a chance level. It
// ignores a few true steps, so it is near zero where this feature alone decides the labels. It may
// be given as infinite if it is above `most`.
double Roughness(const double* cells, const FeatureBins& bins, const HistogramLayout layout,
                 double most) {
  thread_local Buffer<double> storage;
  double* jumps = storage.Reserve(bins.num_bins());
  int size = 0, num_above = 0;
  const double* last = nullptr;
  for (int bin = 1; bin < bins.num_bins(); ++bin) {
    const double* cell = cells + bin * layout.lanes();
    if (bin == bins.absent_bin() || !(layout.Trace(cell) > 0)) continue;
    if (last != nullptr) {
      const double a = layout.Trace(last), b = layout.Trace(cell);
      double squares = 0;
      for (int k = 0; k < layout.outputs; ++k) squares += std::pow(last[k] / a - cell[k] / b, 2);
      if (const double jump = squares * a * b / (a + b); jump >= 0) {
        jumps[size++] = jump;
        num_above += jump > most * most;
        if (2 * num_above > bins.num_bins()) return kInfinity;
      }
    }
    last = cell;
  }
  if (size < 16 || 2 * num_above > size) return kInfinity;
  std::nth_element(jumps, jumps + size / 2, jumps + size);
  return std::sqrt(jumps[size / 2]);
}

double MeasureChance(const double* histogram, const BinMap& bins, const HistogramLayout layout,
                     double l2) {
  const int lanes = layout.lanes(), outputs = layout.outputs;
  std::vector<double> means(outputs);
  for (int k = 0; k < outputs; ++k) means[k] = histogram[k] / (histogram[outputs + k] + 1e-100);
  struct Sums {
    double scatter = 0, freedom = 0;
  } all, strongest;
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    Sums own;
    // The bin that sparse storage leaves out is always skipped, so storage changes nothing.
    for (int bin = 0; bin < bins[feature].num_bins(); ++bin) {
      if (bin == bins[feature].absent_bin()) continue;
      const double* cell = histogram + (bins.offset(feature) + bin) * lanes;
      double squares = 0;
      for (int k = 0; k < outputs; ++k) {
        const double excess = cell[k] - cell[outputs + k] * means[k];
        squares += excess * excess;
      }
      const double weight = std::max(layout.Trace(cell), 0.0), share = 1 / (weight + l2 + 1e-100);
      own.scatter += squares * share;
      own.freedom += weight * share;
    }
    if (own.scatter > strongest.scatter) std::swap(own, strongest);
    all = {all.scatter + own.scatter, all.freedom + own.freedom};
  }
  // Signal adds to the scatter, so the strongest feature has been left out.
  double level = std::sqrt(all.scatter / all.freedom);
  if (!std::isfinite(level)) return 0;
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    if (bins[feature].kind() == Kind::kCategory) continue;
    const double* cells = histogram + bins.offset(feature) * lanes;
    level = std::min(level, 10 * Roughness(cells, bins[feature], layout, level / 9));
  }
  return level;
}

}  // namespace

const float* NoiseDraws() {
  static const std::vector<float> draws = [] {
    std::vector<float> values;
    for (int64_t i = 0; i < kNumDraws + 16; ++i) {
      const double uniform = ((Hash(0, i % kNumDraws) >> 44) + 0.5) * 0x1p-20;
      // Rounded, so that every maths library gives the same.
      values.push_back(std::round(-1024 * std::log(-std::log(uniform))) / 1024);
    }
    return values;
  }();
  return draws.data();
}

double ChanceLevel(const double* histogram, const BinMap& bins, const HistogramLayout& layout,
                   double l2) {
  double level = 0;
  const bool is_plain = layout.lanes() == 2;  // The compiler then knows that there is one output.
  Vectorised([&] {
    level = is_plain ? MeasureChance(histogram, bins, {}, l2)
                     : MeasureChance(histogram, bins, layout, l2);
  });
  return level;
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

double MostWithNoise(double gain, Span<int> bins, double scale, uint64_t key) {
  const float* draws = NoiseDraws();
  float top = 0;
  for (int bin : bins) top = std::max(top, draws[(key + bin) % kNumDraws]);
  return gain + 2 * std::sqrt(gain) * scale * top;
}

}  // namespace tfbt
