// Decides which features a layer may split on.
#pragma once

#include <set>

#include "core/tree/tree.h"

namespace tfbt {

struct FeatureOptions {
  std::vector<int32_t> columns;  // By feature, the column that it comes from.
  double fraction_per_tree = 1;
  double fraction_per_level = 1;
  int64_t max_unique_columns = 0;  // 0 for no limit.
};

// Features are drawn and counted by column: all the ids of a set-valued column share one.
class FeatureSampler {
 public:
  // `options` must outlive the sampler.
  FeatureSampler(const BinMap& bins, const FeatureOptions& options);

  // Ascending. A fraction keeps that share of the columns, and at least one.
  std::vector<int> Allowed(uint64_t tree_key, int layer) const;
  // A growing tree's columns count until its round ends; from then on, only those that it kept.
  void MarkUsed(const Tree& tree);
  void EndRound() { used_ = kept_; }

  // Whether a leaf that one layer could not split may fare better in the next.
  bool varies_by_level() const { return options_.fraction_per_level < 1; }

 private:
  void Draw(uint64_t key, double fraction, std::vector<int>& features) const;

  const FeatureOptions& options_;
  std::vector<int> usable_;
  std::set<int32_t> used_, kept_;
};

}  // namespace tfbt
