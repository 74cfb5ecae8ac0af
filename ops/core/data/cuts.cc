#include "core/data/cuts.h"

#include <cfloat>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

// Past this many bins in all, features that are mostly one value get fewer of them, or a wide
// sparse table would cost more in histograms than in stored values.
constexpr int64_t kPlentyOfBins = 1 << 18;
constexpr double kFullShare = 1.0 / 16;  // Off the commonest value, for a full set of bins.
constexpr int kFewestBins = 4;

// The largest double that rounds to `value` or below.
double RoundingBoundary(float value) {
  const double tie = (double{value} + double{std::nextafter(value, FLT_MAX)}) / 2;
  return static_cast<float>(tie) == value ? tie : std::nextafter(tie, -kInfinity);
}

// A threshold t with low <= t < high.
double Between(double low, double high) {
  const double middle = std::isinf(high) ? low : low / 2 + high / 2;
  for (double near : {middle, low}) {
    if (std::abs(near) < FLT_MIN || std::abs(near) >= FLT_MAX) continue;
    const double boundary = RoundingBoundary(static_cast<float>(near));
    if (low <= boundary && boundary < high) return boundary;
  }
  return low <= middle && middle < high ? middle : low;
}

// The weight from which a value earns a bin of its own.
double FrequentWeight(Span<SketchEntry> sketch, int num_bins) {
  double limit = TotalWeight(sketch) / num_bins;
  for (int pass = 0; pass < 4; ++pass) {
    double rest = TotalWeight(sketch);
    int bins_left = num_bins;
    for (const SketchEntry& entry : sketch) {
      if (entry.weight >= limit) rest -= entry.weight, --bins_left;
    }
    if (bins_left < 1 || rest <= 0) break;
    limit = rest / bins_left;
  }
  return limit;
}

std::vector<double> CutsOf(Span<SketchEntry> sketch, int num_bins) {
  const double limit = sketch.size() <= num_bins ? 0 : FrequentWeight(sketch, num_bins);
  const auto frequent = [&](int64_t i) { return sketch[i].weight >= limit; };
  const auto rank = [&](int64_t i) {
    return (sketch[i].min_rank + sketch[i].weight + sketch[i].max_rank) / 2;
  };
  // What lies ahead: the frequent values, and the other weight that shares the remaining bins.
  int64_t num_frequent = 0;
  double frequent_weight = 0;
  for (int64_t i = 0; i < sketch.size(); ++i) {
    if (frequent(i)) ++num_frequent, frequent_weight += sketch[i].weight;
  }
  std::vector<double> cuts;
  double done = 0;
  for (int64_t i = 0; i + 1 < sketch.size() && Size(cuts) + 1 < num_bins; ++i) {
    if (frequent(i)) --num_frequent, frequent_weight -= sketch[i].weight;
    const int64_t spare_bins = num_bins - Size(cuts) - num_frequent;
    bool cut = spare_bins >= 1 && frequent(i);
    if (!cut && spare_bins > 1) {
      const double target = done + (TotalWeight(sketch) - done - frequent_weight) / spare_bins;
      cut = frequent(i + 1) || (rank(i) + rank(i + 1)) / 2 >= target;
    }
    if (!cut && spare_bins == 1) cut = frequent(i + 1) && i + 1 + num_frequent == sketch.size();
    if (cut) {
      cuts.push_back(Between(sketch[i].value, sketch[i + 1].value));
      done = rank(i);
    }
  }
  return cuts;
}

int BinsForShare(Span<SketchEntry> sketch, int num_quantiles, double total_weight) {
  double commonest = std::max(0.0, total_weight - TotalWeight(sketch));
  for (const SketchEntry& entry : sketch) commonest = std::max(commonest, entry.weight);
  const double share = std::clamp((1 - commonest / total_weight) / kFullShare, 0.0, 1.0);
  return std::max(static_cast<int>(share * num_quantiles), std::min(kFewestBins, num_quantiles));
}

}  // namespace

std::vector<std::vector<double>> ChooseCuts(const std::vector<Span<SketchEntry>>& sketches,
                                            int num_quantiles, double total_weight) {
  int64_t wanted = 0;
  for (const auto& sketch : sketches) {
    if (sketch.size() > 1) wanted += std::min<int64_t>(sketch.size(), num_quantiles);
  }
  const bool ration = wanted > kPlentyOfBins && total_weight > 0;
  std::vector<std::vector<double>> cuts(sketches.size());
  ParallelBlocks(Size(sketches), 16, [&](int64_t first, int64_t count) {
    for (int64_t f = first; f < first + count; ++f) {
      const Span<SketchEntry> sketch = sketches[f];
      cuts[f] = CutsOf(sketch,
                       ration ? BinsForShare(sketch, num_quantiles, total_weight) : num_quantiles);
      const bool has_missing = TotalWeight(sketch) < total_weight * (1 - 1e-9);
      if (sketch.size() == 1 && has_missing) cuts[f].push_back(kInfinity);
    }
  });
  return cuts;
}

}  // namespace tfbt
