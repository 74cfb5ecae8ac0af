#include "core/tree/category_order.h"

#include <cfloat>
#include <numeric>

#include "core/base/fast_math.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

// Up to so many keys, comparing each with all others beats a sort, as it has no branches.
constexpr int64_t kMostRanked = 256;

// Writes the keys' positions, lowest key first and equal keys as they stand. `keys` is padded to a
// multiple of 32.
void Sort(const float* keys, int64_t size, int* order) {
  if (size > kMostRanked) {
    std::iota(order, order + size, 0);
    return std::stable_sort(order, order + size, [=](int a, int b) { return keys[a] < keys[b]; });
  }
  Vectorised([=] {
    typedef float Keys __attribute__((vector_size(32), may_alias));
    typedef int32_t Ranks __attribute__((vector_size(32), may_alias));
    alignas(32) int32_t ranks[kMostRanked];
    for (int64_t first = 0; first < size; first += 32) {
      const Keys* own = reinterpret_cast<const Keys*>(keys + first);
      Ranks below[4] = {};
      for (int64_t j = 0; j < size; ++j) {
        for (int part = 0; part < 4; ++part) below[part] -= keys[j] < own[part];
      }
      std::copy_n(below, 4, reinterpret_cast<Ranks*>(ranks + first));
    }
    uint8_t taken[kMostRanked] = {};
    for (int i = 0; i < size; ++i) order[ranks[i] + taken[ranks[i]]++] = i;
  });
}

float* Padded(Buffer<float>& storage, int64_t size) {
  float* keys = storage.Reserve(size + 32);
  std::fill_n(keys + size, 32, 0.f);
  return keys;
}

}  // namespace

void CategoryOrder::Start(Span<double*> histograms, int64_t offset, const HistogramLayout& layout,
                          double smoothing) {
  histograms_ = histograms, offset_ = offset, layout_ = layout, smoothing_ = smoothing;
  lanes_ = layout.lanes();
  is_single_ = histograms.size() == 1 && layout.outputs == 1;
}

// With several outputs, the order is that of the output that differs most among the categories.
void CategoryOrder::Rate(Span<int> bins, bool is_all) {
  bins_ = bins, heaviness_ = scatter_ = 0;
  std::fill_n(Padded(keys_, bins.size()), bins.size(), 0.f);
  double *shares = terms_.Reserve(7 * bins.size()), widest = -1;
  const double inverse = 1 / (smoothing_ + 1e-100);
  for (int64_t i = 0; i < bins.size(); ++i) shares[i] = std::min(Weight(bins[i]) * inverse, 1.0);
  for (int k = 0; k < layout_.outputs; ++k) Vectorised([&] { RateOutput(k, is_all, widest); });
}

void CategoryOrder::RateOutput(int output, bool is_all, double& widest) {
  const int64_t size = bins_.size(), lanes = lanes_, apart = layout_.hessian();
  const int* bins = bins_.data();
  double *shares = terms_.data(), *excesses = shares + size, *hessians = excesses + size;
  double *steps = hessians + size, *spreads = steps + size, *heavies = spreads + size;
  double *scatters = heavies + size, total = 0;
  std::fill_n(excesses, 2 * size, 0);
  for (const double* histogram : histograms_) {
    const double* cells = histogram + offset_ * lanes + output;
    const double whole = histogram[apart + output],
                 mean = whole > 0 ? histogram[output] / whole : 0;
    total += whole;
    for (int64_t i = 0; i < size; ++i) {
      const double* cell = cells + bins[i] * lanes;
      excesses[i] += cell[0] - cell[apart] * mean;
      hessians[i] += cell[apart];
    }
  }
  const double smoothing = smoothing_ / layout_.outputs + 1e-100;
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < size; ++i) {
    steps[i] = excesses[i] / (hessians[i] + smoothing);
    spreads[i] = steps[i] * excesses[i];
    heavies[i] = spreads[i] * shares[i];
    scatters[i] = excesses[i] * excesses[i] / (std::abs(hessians[i]) + 1e-100);
  }
  scatter_ += OrderedSum(scatters, size);
  if (!is_all) {
    const double excess = OrderedSum(excesses, size), rest = total - OrderedSum(hessians, size);
    scatter_ += excess * excess / (std::abs(rest) + 1e-100);
  }
  const double spread = OrderedSum(spreads, size), heavy = OrderedSum(heavies, size);
  if (!(spread > widest)) return;  // Also keeps NaN away from the sort.
  widest = spread;
  heaviness_ = heavy > 0 ? heavy / spread : 0;
  float* keys = keys_.data();
  for (int64_t i = 0; i < size; ++i) {
    keys[i] = static_cast<float>(std::min<double>(std::max<double>(-FLT_MAX, steps[i]), FLT_MAX));
  }
}

// Of twice `count` groups of keys, half have one at or below the median of their least.
void CategoryOrder::ListLowest(int64_t count, int* bins) {
  const int64_t size = bins_.size(), num_groups = 2 * count;
  const float* keys = keys_.data();
  float* few = Padded(chosen_keys_, size);
  int *chosen = chosen_.Reserve(size), *order = order_.data();
  std::copy_n(keys, num_groups + 32, few);
  Vectorised([=] {
    for (int64_t first = num_groups; first < size; first += num_groups) {
      const int64_t width = std::min(num_groups, size - first);
      for (int64_t j = 0; j < width; ++j) few[j] = std::min(few[j], keys[first + j]);
    }
  });
  Sort(few, num_groups, order);
  const float limit = few[order[count - 1]];
  int64_t num_chosen = 0;
#pragma GCC unroll 4
  for (int i = 0; i < size; ++i) chosen[num_chosen] = i, num_chosen += keys[i] <= limit;
  for (int64_t i = 0; i < num_chosen; ++i) few[i] = keys[chosen[i]];
  std::fill_n(few + num_chosen, 32, 0.f);
  Sort(few, num_chosen, order);
  for (int64_t i = 0; i < count; ++i) bins[i] = bins_[chosen[order[i]]];
}

std::array<Span<int>, 2> CategoryOrder::Ends(int64_t most) {
  const int64_t size = bins_.size(), count = std::min(most, size);
  int *low = ends_.Reserve(2 * count), *high = low + count, *order = order_.Reserve(size);
  if (size <= std::max(kMostRanked, 4 * count)) {
    Sort(keys_.data(), size, order);
    for (int64_t i = 0; i < count; ++i)
      low[i] = bins_[order[i]], high[i] = bins_[order[size - 1 - i]];
  } else {
    ListLowest(count, low);
    float* keys = keys_.data();
    for (int64_t i = 0; i < size; ++i) keys[i] = -keys[i];
    ListLowest(count, high);
  }
  return {Span<int>(low, count), Span<int>(high, count)};
}

}  // namespace tfbt
