#include "core/cpu/row_sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/fast_math.h"
#include "core/base/random.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

// This part of the sample is spread evenly, so that no row ever stands for very many.
constexpr float kEvenPart = 0.2f;

float Uniform(uint32_t key, uint32_t seed) {
  return static_cast<float>(static_cast<int32_t>(Hash32(key ^ seed) >> 8)) * 0x1p-24f;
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

void RowSampler::StartPass(int64_t num_rows, int64_t block_rows, uint64_t seed) {
  if (!is_active()) return;
  seed_ = static_cast<uint32_t>(seed);
  block_rows_ = block_rows;
  block_sums_.assign(CeilDiv(num_rows, block_rows), 0);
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
    Vectorised([=, seed = seed_] {
      for (int64_t i = 0; i < count; ++i) drawn[i] = Uniform(keys[i], seed) < share;
    });
    return weights;
  }
  thread_local Buffer<float> storage;
  float *sizes = storage.Reserve(2 * count), *scaled = sizes + count;
  const float slope = static_cast<float>(
      std::min<double>(mean_ > 0 ? (1 - kEvenPart) * share / mean_ : 0, FLT_MAX));
  const float base = mean_ > 0 ? kEvenPart * share : 1;
  Vectorised([=, seed = seed_, total = &block_sums_[first / block_rows_]] {
    for (int64_t i = 0; outputs == 1 && i < count; ++i) sizes[i] = std::abs(gradients[i]);
    for (int64_t i = 0; outputs > 1 && i < count; ++i) {
      sizes[i] = 0;
      for (int64_t k = 0; k < outputs; ++k) sizes[i] += std::abs(gradients[i * outputs + k]);
    }
    for (int64_t i = 0; weights != nullptr && i < count; ++i) sizes[i] *= weights[i];
    *total = OrderedSum(sizes, count);
    for (int64_t i = 0; i < count; ++i) {
      const float chance = std::min(base + slope * sizes[i], 1.f), inverse = 1 / chance;
      scaled[i] = Uniform(keys[i], seed) < chance ? inverse : 0;
    }
    for (int64_t i = 0; i < count; ++i) drawn[i] = scaled[i] > 0;
    for (int64_t i = 0; weights != nullptr && i < count; ++i) scaled[i] *= weights[i];
  });
  return scaled;
}

bool RowSampler::Settle(double total_rows, Reducer& reducer) {
  if (!is_active() || !options_.by_gradient) return true;
  const double own = std::accumulate(block_sums_.begin(), block_sums_.end(), 0.0);
  // This sum is not exact, but only its first three bits are used. A gradient that is not finite
  // is reported when the derivatives are rounded.
  const double total = reducer.Total(std::isfinite(own) ? own : 0);
  int exponent;
  const double fraction = std::frexp(total / std::max(total_rows, 1.0), &exponent);
  const double mean = std::ldexp(std::round(fraction * 8) / 8, exponent), assumed = mean_;
  mean_ = mean;
  return mean == assumed;
}

}  // namespace tfbt
