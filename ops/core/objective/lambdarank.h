// LambdaMART: pairwise logistic derivatives, each weighted by what swapping the pair does to NDCG.
#pragma once

#include "core/base/span.h"

namespace tfbt {

// A query's rows are adjacent, from one of `query_splits` to the next. Only pairs with an item in
// the top `truncation` places count, so the time is linear in a query's length.
// Writes each row's derivatives, and as its loss its query's 1 - NDCG over the whole list.
void LambdaRank(Span<double> scores, Span<double> relevance, Span<int64_t> query_splits,
                int64_t truncation, float* gradients, float* hessians, double* losses);

}  // namespace tfbt
