// Rows of typed features, as they enter the core.
#pragma once

#include "core/base/span.h"
#include "core/data/kind.h"

namespace tfbt {

struct Batch {
  int64_t num_rows = 0;
  int64_t num_dense = 0;
  // [num_rows, num_dense], in one precision or the other.
  bool is_double = false;
  const void* dense = nullptr;
  // Compressed rows of the sparse features, ascending in each row. All empty if none is stored.
  Span<int64_t> row_splits;
  Span<int32_t> sparse_features;
  Span<double> sparse_values;

  // Calls `visit` with the dense values in their own type.
  template <class Visit>
  void VisitDense(const Visit& visit) const {
    if (is_double) return visit(static_cast<const double*>(dense));
    visit(static_cast<const float*>(dense));
  }

  // Where a row's sparse entries begin; `row` may be `num_rows`.
  int64_t SparseBegin(int64_t row) const { return row_splits.empty() ? 0 : row_splits[row]; }

  void Check(const std::vector<Kind>& kinds) const;
};

}  // namespace tfbt
