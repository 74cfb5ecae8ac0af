// The one place where a booster depends on rows that it does not hold.
#pragma once

#include <cstdint>
#include <vector>

namespace tfbt {

// Combines values, in place, across all who hold part of the training rows. Every holder makes the
// same calls in the same order, and all sums are exact, so all grow the same tree.
// This base class is the sole holder's, who has nothing to combine.
class Reducer {
 public:
  virtual ~Reducer() = default;
  virtual void Sum(const std::vector<double*>& /*arrays*/, int64_t /*size*/) {}
  // The first so many by their maxima, and the rest by their sums.
  virtual void Combine(std::vector<double>& /*values*/, int64_t /*num_maxima*/) {}

  double Total(double value) {
    Sum({&value}, 1);
    return value;
  }
};

}  // namespace tfbt
