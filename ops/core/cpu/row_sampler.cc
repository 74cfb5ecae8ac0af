#include "core/cpu/row_sampler.h"

#include <algorithm>
#include <cmath>

#include "core/base/random.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

// This part of the sample is spread evenly, so that no row ever stands for very many.
constexpr float kEvenPart = 0.1f;
constexpr int kMostLevel = 4 * 125;
constexpr float kStepsOfChance = 1 << 16;  // Chances are added as integers, in any order.

// There are four levels to a power of two.
float SlopeAt(int level) { return std::ldexp(1 + (level & 3) / 4.f, level >> 2); }

float Uniform(uint32_t key, uint32_t seed) {
  return static_cast<float>(static_cast<int32_t>(Hash32(key ^ seed) >> 8)) * 0x1p-24f;
}

// Bytes may alias anything, so written in place this loop would not be vectorised.
template <class IsDrawn>
void Mark(uint8_t* __restrict drawn, int64_t count, const IsDrawn is_drawn) {
  for (int64_t i = 0; i < count; ++i) drawn[i] = is_drawn(i);
}

// The result may be in storage of the calling thread.
const uint32_t* KeysOf(const RowBlock& rows) {
  if (rows.keys != nullptr) return rows.keys;
  thread_local Buffer<uint32_t> storage;
  uint32_t* keys = storage.Reserve(rows.count);
  for (int64_t i = 0; i < rows.count; ++i) keys[i] = RowKey(rows.first + i);
  return keys;
}

}  // namespace

void RowSampler::StartPass(int64_t num_rows, uint64_t seed) {
  if (!is_active()) return;
  seed_ = static_cast<uint32_t>(seed);
  lower_total_ = upper_total_ = 0;
  drawn_.Reserve(num_rows);
}

const float* RowSampler::Draw(const RowBlock& rows, const float* gradients, int64_t outputs) {
  const float* weights = rows.weights;
  if (!is_active()) return weights;
  const int64_t first = rows.first, count = rows.count;
  const uint32_t* keys = KeysOf(rows);
  uint8_t* drawn = drawn_.data() + first;
  const float share = static_cast<float>(options_.share);
  if (!options_.by_gradient) {
    WidelyVectorised([=, seed = seed_] {
      Mark(drawn, count, [=](int64_t i) { return Uniform(keys[i], seed) < share; });
    });
    return weights;
  }
  thread_local Buffer<float> storage;
  float *sizes = storage.Reserve(2 * count), *scaled = sizes + count;
  const float slope = SlopeAt(level_), base = kEvenPart * share;
  const float lower = (SlopeAt(level_ - 1) + slope) / 2, upper = (slope + SlopeAt(level_ + 1)) / 2;
  WidelyVectorised([=, seed = seed_] {
    for (int64_t i = 0; outputs == 1 && i < count; ++i) sizes[i] = std::abs(gradients[i]);
    for (int64_t i = 0; outputs > 1 && i < count; ++i) {
      sizes[i] = 0;
      for (int64_t k = 0; k < outputs; ++k) sizes[i] += std::abs(gradients[i * outputs + k]);
    }
    for (int64_t i = 0; weights != nullptr && i < count; ++i) sizes[i] *= weights[i];
    // In this order NaN becomes 1. It is reported when the derivatives are rounded.
    const auto chance_at = [=](float steepness, int64_t i) {
      return std::min(1.f, base + steepness * sizes[i]);
    };
    int32_t lower_sum = 0, upper_sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      lower_sum += static_cast<int32_t>(chance_at(lower, i) * kStepsOfChance);
      upper_sum += static_cast<int32_t>(chance_at(upper, i) * kStepsOfChance);
    }
    lower_total_ += lower_sum, upper_total_ += upper_sum;
    for (int64_t i = 0; i < count; ++i) {
      const float chance = chance_at(slope, i), inverse = 1 / chance;
      scaled[i] = Uniform(keys[i], seed) < chance ? inverse : 0;
    }
    Mark(drawn, count, [=](int64_t i) { return scaled[i] > 0; });
    for (int64_t i = 0; weights != nullptr && i < count; ++i) scaled[i] *= weights[i];
  });
  return scaled;
}

void RowSampler::Settle(double total_rows, Reducer& reducer,
                        const std::function<void()>& repeat_pass) {
  if (!is_active() || !options_.by_gradient) return;
  const double wanted = options_.share * total_rows * kStepsOfChance;
  // The level lies from `low` to `high`. Strides double until it has been passed, and then halve.
  for (int low = -kMostLevel, high = kMostLevel, stride = 1; low < high; stride *= 2) {
    double totals[] = {static_cast<double>(lower_total_), static_cast<double>(upper_total_)};
    reducer.Sum({totals}, 2);
    if (totals[0] > wanted && level_ > low) {
      high = level_ - 1;
      level_ = std::max(level_ - stride, low + (high - low) / 2);
    } else if (totals[1] <= wanted && level_ < high) {
      low = level_ + 1;
      level_ = std::min(level_ + stride, low + (high - low) / 2);
    } else {
      return;
    }
    repeat_pass();
  }
}

}  // namespace tfbt
