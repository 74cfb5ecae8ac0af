#include "core/data/bin_map.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/data/binning_avx2.h"
#include "core/data/binning_avx512.h"

namespace tfbt {
namespace {

float RoundDown(double value) {
  if (std::isinf(value)) return static_cast<float>(value);
  if (value < -FLT_MAX) return -std::numeric_limits<float>::infinity();
  if (value > FLT_MAX) return FLT_MAX;
  // Denormals are flushed to zero in kernels, so they cannot serve as cuts.
  if (std::abs(value) < FLT_MIN) return value < 0 ? -FLT_MIN : 0;
  const float near = static_cast<float>(value);
  return near > value ? std::nextafter(near, -FLT_MAX) : near;
}

// Branch-free binary searches, `kWays` at once so that their loads overlap.
template <int kWays, class T, class Bin>
void Search(const std::vector<T>& cuts, const T* values, int64_t stride, Bin* bins) {
  T value[kWays];
  size_t below[kWays] = {};
  for (int i = 0; i < kWays; ++i) value[i] = values[i * stride];
  for (size_t step = cuts.size() / 2; step > 0; step /= 2) {
    const T* probe = cuts.data() + step - 1;
    for (int i = 0; i < kWays; ++i) below[i] += step & -size_t{probe[below[i]] < value[i]};
  }
  for (int i = 0; i < kWays; ++i) bins[i] = static_cast<Bin>(below[i] + !std::isnan(value[i]));
}

template <class T, class Bin>
void BinNumbers(const std::vector<T>& cuts, const T* values, int64_t stride, int64_t count,
                Bin* bins) {
#ifdef TFBT_X86
  if constexpr (sizeof(Bin) == 1) {
    if (UseAvx2()) return BinAvx2(cuts, values, stride, count, bins);
  }
#endif
  constexpr int kWays = 8;
  int64_t i = 0;
  for (; i + kWays <= count; i += kWays) Search<kWays>(cuts, values + i * stride, stride, bins + i);
  for (; i < count; ++i) Search<1>(cuts, values + i * stride, stride, bins + i);
}

template <class T, class Bin>
void BinCategories(int num_bins, const T* values, int64_t stride, int64_t count, Bin* bins) {
  const T last = static_cast<T>(num_bins - 2);
  for (int64_t i = 0; i < count; ++i) {
    const T id = values[i * stride];
    bins[i] = id >= 0 ? static_cast<Bin>(1 + static_cast<int>(std::min(id, last))) : kMissingBin;
  }
}

}  // namespace

FeatureBins::FeatureBins(Kind kind, std::vector<double> cuts, int num_categories)
    : kind_(kind), num_bins_(0), absent_bin_(kMissingBin), cuts_(std::move(cuts)) {
  if (kind == Kind::kCategory) {
    Require(cuts_.empty(), "A categorical feature takes no cuts.");
    Require(num_categories >= 0 && num_categories < kMaxBins, "A feature has at most ",
            kMaxBins - 1, " categories; received ", num_categories, ".");
    num_bins_ = num_categories > 0 ? num_categories + 1 : 0;
    return;
  }
  if (cuts_.empty()) return;
  Require(Size(cuts_) + 2 <= kMaxBins, "A feature has at most ", kMaxBins - 2,
          " distinct thresholds; received ", Size(cuts_), ".");
  for (size_t i = 0; i < cuts_.size(); ++i) {
    Require(!std::isnan(cuts_[i]) && (i == 0 || cuts_[i - 1] < cuts_[i]),
            "A feature's cuts must ascend, but cut ", i, " is ", cuts_[i], ".");
  }
  // Nothing lies above a cut at +inf, so it needs no bin after it.
  num_bins_ = static_cast<int>(cuts_.size()) + (cuts_.back() == kInfinity ? 1 : 2);
  size_t padded = 16;
  while (padded < static_cast<size_t>(num_bins_ - 1)) padded *= 2;
  cuts_.resize(padded, kInfinity);
  for (double cut : cuts_) cuts32_.push_back(RoundDown(cut));
#ifdef TFBT_X86
  if (UseAvx2() && kind == Kind::kNumber && bin_bytes() == 1) {
    search_tree_.resize(256, cuts32_.back());
    for (size_t level = 1, step = 256; level < 256; level *= 2, step /= 2) {
      for (size_t at = step / 2 - 1; at < padded; at += step)
        search_tree_[level + at / step] = cuts32_[at];
    }
  }
#endif
  if (kind != Kind::kSparseMissing) absent_bin_ = BinOf(0);
}

int FeatureBins::BinOf(double value) const {
  uint16_t bin;
  Search<1>(cuts_, &value, 0, &bin);
  return bin;
}

template <class T>
void FeatureBins::Bin(const T* values, int64_t stride, int64_t count, uint8_t* bins) const {
#ifdef TFBT_X86
  if constexpr (sizeof(T) == 4) {
    if (!search_tree_.empty() && stride <= INT32_MAX / 16) {
      const int64_t done =
          UseAvx512()
              ? BinAvx512(search_tree_.data(), values, static_cast<int>(stride), count, bins)
              : BinEightsAvx2(search_tree_.data(), cuts32_.data(), values, stride, count, bins);
      values += done * stride, bins += done, count -= done;
    }
  }
#endif
  const auto into = [&](auto* out) {
    if (kind_ == Kind::kCategory) return BinCategories(num_bins_, values, stride, count, out);
    if constexpr (sizeof(T) == 4) {
      BinNumbers(cuts32_, values, stride, count, out);
    } else {
      BinNumbers(cuts_, values, stride, count, out);
    }
  };
  bin_bytes() == 1 ? into(bins) : into(reinterpret_cast<uint16_t*>(bins));
}
template void FeatureBins::Bin(const float*, int64_t, int64_t, uint8_t*) const;
template void FeatureBins::Bin(const double*, int64_t, int64_t, uint8_t*) const;

BinMap::BinMap(Binning binning) : kinds_(std::move(binning.kinds)), offsets_{1} {
  features_.reserve(kinds_.size());
  for (int f = 0; f < Size(kinds_); ++f) {
    const FeatureBins& bins =
        features_.emplace_back(kinds_[f], std::move(binning.cuts[f]), binning.num_categories[f]);
    absent_bins_.push_back(bins.absent_bin());
    offsets_.push_back(offsets_.back() + bins.num_bins());
    std::vector<int>& stored = IsSparse(bins.kind()) ? sparse_ : dense_;
    slots_.push_back(static_cast<int>(stored.size()));
    if (bins.num_bins() > 0) stored.push_back(f);
  }
  Require(total_bins() <= INT32_MAX, "The features have ", total_bins(),
          " bins in all; the limit is 2^31 - 1. Lower num_quantiles.");
}

}  // namespace tfbt
