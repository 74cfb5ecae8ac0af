// All that steers a booster.
#pragma once

#include <optional>

#include "core/boost/feature_sampler.h"
#include "core/objective/loss.h"
#include "core/tree/grower.h"

namespace tfbt {

struct SamplingOptions {
  double share = 1;  // Of the rows, for each round.
  // Otherwise every row has the same chance. By gradient, a row's chance grows with its gradient,
  // and it counts for the inverse of that chance, so that sums stay unbiased.
  bool by_gradient = false;
};

struct BoosterOptions {
  std::optional<Loss> loss;  // Without one, the caller supplies derivatives.
  bool tree_per_output = false;
  bool full_hessian = false;
  bool counted = false;       // Sum row counts too. Histograms that are added over batches need it.
  bool allow_narrow = false;  // False where weights are so uneven that 16 bits would lose rows.
  Regularisation regularisation;
  GrowthOptions growth;
  FeatureOptions features;
  SamplingOptions sampling;
  double dropout = 0;
  double skip_dropout = 0;
  uint64_t seed = 0;

  // Of one tree's histograms.
  HistogramLayout Layout(int64_t num_outputs) const;
  // `pattern` has the splits that every tree starts with.
  void Check(const BinMap& bins, int64_t num_outputs, const std::optional<Tree>& pattern) const;
};

}  // namespace tfbt
