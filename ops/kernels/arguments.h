// Groups of inputs and outputs that several ops share, each with its declaration and its reader.
#pragma once

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/data/batch.h"
#include "core/objective/metric.h"
#include "core/tree/split_finder.h"
#include "kernels/framework/op.h"

namespace tfbt {

inline Specs ThreadsSpec() { return {"num_threads: int32"}; }

Specs BatchSpec();
// The caller checks it against the features' kinds.
Batch ReadBatch(Call& call);
// For an op whose only rows are "dense: T".
Batch ReadDense(Call& call);

// Empty, or one for each row, finite and not negative.
Span<float> ReadWeights(Call& call, int64_t num_rows);

// Each feature's kind, cuts and number of categories.
Specs BinningSpec();
std::vector<Kind> ReadKinds(Call& call);
Binning ReadBinning(Call& call);

Specs EnsembleSpec(const std::string& prefix = "");
std::vector<Tree> ReadEnsemble(Call& call, const std::vector<Kind>& kinds, int64_t num_outputs,
                               const std::string& prefix = "");
void WriteEnsemble(Call& call, const std::vector<Tree>& trees, int width, int64_t first_node);

// An ensemble of at most one tree, whose splits every new tree starts with.
inline Specs PatternSpec() { return EnsembleSpec("start_"); }
std::optional<Tree> ReadPattern(Call& call, const std::vector<Kind>& kinds);

// A copy, as finding splits writes to it, of sums that are all finite.
double* CheckedHistograms(Span<double> histograms, Buffer<double>& storage);

// "metrics" has a row for each: its kind, its link, whether it is weighted, and its parameter.
std::vector<Metric> ReadMetrics(Call& call);

Specs SplitOptionsSpec();
Regularisation ReadRegularisation(Call& call);
CategoryOptions ReadCategoryOptions(Call& call);

}  // namespace tfbt
