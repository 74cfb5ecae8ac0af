#include "core/data/batch.h"

#include <algorithm>

#include "core/base/errors.h"

namespace tfbt {

void Batch::Check(const std::vector<Kind>& kinds) const {
  const int64_t expected =
      std::partition_point(kinds.begin(), kinds.end(), [](Kind k) { return !IsSparse(k); }) -
      kinds.begin();
  Require(num_dense == expected, "dense has ", num_dense, " columns; expected ", expected, ".");
  Require(num_rows <= INT32_MAX, "A batch has at most 2^31 - 1 rows; received ", num_rows, ".");
  Require(sparse_features.size() == sparse_values.size(), "sparse_features has ",
          sparse_features.size(), " entries, but sparse_values has ", sparse_values.size(), ".");
  if (row_splits.empty() && sparse_values.empty()) return;
  CheckSplits(row_splits, num_rows, sparse_values.size(), "row_splits");
  for (int64_t row = 0; row < num_rows; ++row) {
    int64_t lowest = num_dense;
    for (int32_t feature : sparse_features.Slice(row_splits[row], row_splits[row + 1])) {
      Require(feature >= lowest && feature < Size(kinds), "Row ", row, " stores feature ", feature,
              ", but sparse features must ascend from ", num_dense, " and stay below ", Size(kinds),
              ".");
      lowest = int64_t{feature} + 1;
    }
  }
}

}  // namespace tfbt
