// Exact Shapley values of an ensemble against background rows, which supply what is absent.
//
// For one row, one background row and one leaf, each player on the path fails one of them, both or
// neither. If any fails both, no coalition reaches the leaf. Otherwise just those reach it that
// hold all `a` players who fail the background row, and none of the `b` who fail the row. With
// W(p, q) = p! q! / (p + q + 1)!, each of the first gains W(a - 1, b) of the leaf's value, and each
// of the others loses W(a, b - 1). Rows that the same players fail are worked out only once.
#pragma once

#include "core/predict/walks.h"

namespace tfbt {

// The first rows of the batch are the background, and `out` is for the rest.
void ExplainAgainst(const Walks& walks, const Batch& batch, int64_t num_background, Credits out);

}  // namespace tfbt
