// A small coverage-guided fuzzer for readers of arrays. `.ci/sanitize` builds and runs it.
#pragma once

#include <cmath>
#include <functional>

#include "core/base/arithmetic.h"
#include "core/base/span.h"

namespace tfbt {

// Rows of numbers. Mutations keep rows whole, so that most inputs get past the checks of size.
struct Records {
  int64_t width;
  std::vector<double> numbers;

  int64_t size() const { return Size(numbers) / width; }
  const double* operator[](int64_t row) const { return &numbers[row * width]; }
};
using Input = std::vector<Records>;

// Runs `target` on mutations of the seeds, keeping those that reach new code, and returns an exit
// code. The target returns whether its reader accepted the input. The command line gives the
// seconds to run for, and optionally a random seed.
int Fuzz(int argc, char** argv, std::vector<Input> seeds,
         const std::function<bool(const Input&)>& target);

// Prints the input under test and ends the process, unless `condition` holds.
void Expect(bool condition, const char* claim);

// Saturates, because casting a number that does not fit is undefined.
template <class T>
T ToInteger(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return value > static_cast<double>(Limits::min()) ? static_cast<T>(value) : Limits::min();
}

// A copy without spare capacity, so that AddressSanitizer sees any read past its end.
template <class T>
std::vector<T> Tight(const std::vector<T>& values) {
  return {values.begin(), values.end()};
}

}  // namespace tfbt
