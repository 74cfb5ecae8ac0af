// The order of the numbers that are summed for each row, bin and node.
#pragma once

#include <type_traits>

#include "core/base.h"

namespace tfbt {

constexpr int kMaxFullHessianOutputs = 128;

// Lanes: gradients, the Hessian's diagonal, its upper triangle by rows if `full`, a row count if
// `counted`, then zeros up to a whole number of vector registers.
struct Layout {
  int outputs = 1;
  bool full = false;
  bool counted = false;

  int hessian() const { return outputs; }
  int cross() const { return 2 * outputs; }
  int num_cross() const { return full ? outputs * (outputs - 1) / 2 : 0; }
  int count() const { return cross() + num_cross(); }
  int used() const { return count() + counted; }
  int lanes() const { return used() <= 2 ? 2 : used() <= 4 ? 4 : RoundUp(used(), 8); }
  // Positive exactly when a sum holds a row: every row's Hessian is at least one quantum.
  int occupancy() const { return counted ? count() : hessian(); }

  double Trace(const double* sums) const {
    double trace = 0;
    for (int k = 0; k < outputs; ++k) trace += sums[hessian() + k];
    return trace;
  }

  void Check() const {
    Require(!full || outputs <= kMaxFullHessianOutputs, "A full Hessian takes at most ",
            kMaxFullHessianOutputs, " outputs; received ", outputs, ". Use the diagonal.");
  }
};

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Passes the commonest lane counts as constants, so that loops over them unroll.
template <class Visit>
void WithLanes(int lanes, const Visit& visit) {
  if (lanes == 2) return visit(Constant<2>());
  if (lanes == 4) return visit(Constant<4>());
  visit(lanes);
}

}  // namespace tfbt
