// Infinity, and division that rounds up.
#pragma once

#include <cstdint>
#include <limits>

namespace tfbt {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace tfbt
