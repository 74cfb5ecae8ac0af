// Adds up rows' rounded derivatives into their nodes' histograms.
#pragma once

#include "core/cpu/rounded_derivatives.h"
#include "core/cpu/row_partition.h"

namespace tfbt {

// Overwrites `histograms[i]` with the sums over the rows of `nodes[i]`.
void BuildHistograms(const BinnedTable& table, const RoundedDerivatives& derivatives,
                     const RowPartition& partition, Span<int> nodes, Span<double*> histograms);

}  // namespace tfbt
