// Grows one tree from histograms. It never sees a row, so it serves every way of training.
#pragma once

#include <map>

#include "core/split.h"

namespace tfbt {

struct GrowthOptions {
  int max_depth = 6;
  bool oblivious = false;
  bool layer_by_layer = false;  // A child's value then adds to its parent's.
  bool post_prune = false;
  CategoryOptions categories;
  double weight_unit = 1;  // What a weight of 1 stands for; scales stored gains and covers.
};

class Grower {
 public:
  Grower(Tree tree, const BinMap& bins, const Scorer& scorer, const GrowthOptions& options)
      : tree_(std::move(tree)), bins_(bins), scorer_(scorer), options_(options) {}

  Tree& tree() { return tree_; }
  const Tree& tree() const { return tree_; }
  std::vector<int> Leaves() const;

  // Chooses splits for some leaves. A layer's leaves may come in several calls, unless the tree is
  // oblivious. With `fit_leaves`, the leaves themselves get values too, as a template's need.
  void Consider(const std::vector<int>& leaves, const std::vector<double*>& histograms,
                const std::vector<int>& features, bool fit_leaves);
  bool WillSplit(int leaf) const { return chosen_.count(leaf) > 0; }
  // Applies the chosen splits, and returns whether there were any.
  bool Apply();

  // Removes splits of negative gain, from the bottom up.
  void Prune();

 private:
  struct Choice {
    Node split;
    std::vector<float> values;  // [2, width]
    double covers[2];
  };
  Choice Choose(int leaf, const Node& split, const double* histogram) const;
  void SetValue(const double* sums, const float* parent, float* value) const;

  Tree tree_;
  const BinMap& bins_;
  const Scorer& scorer_;
  const GrowthOptions& options_;
  std::map<int, Choice> chosen_;
};

}  // namespace tfbt
