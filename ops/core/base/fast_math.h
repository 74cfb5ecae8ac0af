// Elementary functions in plain float arithmetic: they vectorise, and give the same bits anywhere.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace tfbt {

// To the nearest integer, for magnitudes below 2^22 and 2^51.
inline float RoundToInteger(float x) { return (x + 0x1.8p23f) - 0x1.8p23f; }
inline double RoundToInteger(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

// e^x for x <= 0, to about one unit in the last place. It stops falling at e^-80.
inline float ExpOfNegative(float x) {
  x = x > -80.f ? x : -80.f;
  const float n = RoundToInteger(x * 1.44269504f);
  // ln 2 in two parts, the first short enough that its product is exact.
  const float r = (x - n * 0.693145751953125f) - n * 1.42860682e-6f;
  float series = 1.f / 5040;
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  const int32_t bits = (static_cast<int32_t>(n) + 127) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return series * power;
}

// ln(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x)).
inline float Log1pOfFraction(float x) {
  const float s = x / (2 + x), square = s * s;
  float series = 2.f / 13;
  for (float term : {2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f}) {
    series = series * square + term;
  }
  return series * s;
}

// Fixed partial sums: vectorisable, and the same on every path.
template <class T>
double OrderedSum(const T* values, int64_t size) {
  constexpr int kWays = 8;
  double partial[kWays] = {}, total = 0;
  int64_t i = 0;
  for (; i + kWays <= size; i += kWays) {
    for (int j = 0; j < kWays; ++j) partial[j] += values[i + j];
  }
  for (; i < size; ++i) total += values[i];
  for (double part : partial) total += part;
  return total;
}

}  // namespace tfbt
