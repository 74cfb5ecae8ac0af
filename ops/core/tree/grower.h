// Grows one tree from histograms. It never sees a row, so it serves every way of training.
#pragma once

#include <optional>

#include "core/base/span.h"
#include "core/tree/constraints.h"
#include "core/tree/split_finder.h"

namespace tfbt {

// How one output's derivatives are scaled, so that outputs of any size count alike.
struct OutputScale {
  double gradient, hessian;
  double max_step;  // In the output's own units.

  // What a step of 1 from the scaled derivatives is in those units.
  double unit() const { return hessian / gradient; }
};

struct GrowthOptions {
  int max_depth = 6;
  bool oblivious = false;
  bool layer_by_layer = false;  // A child's value then adds to its parent's.
  bool post_prune = false;
  CategoryOptions categories;
  double weight_unit = 1;  // What a weight of 1 stands for; scales stored gains and covers.
  int64_t max_leaves = 0;  // 0 for no limit.
  double split_noise = 0;
  ConstraintOptions constraints;
  std::vector<OutputScale> scales;  // By output, or empty.
};

class Grower {
 public:
  // `columns` gives each feature's column, and `key` seeds the tree's noise.
  Grower(Tree tree, const BinMap& bins, const std::vector<int32_t>& columns,
         const SplitScorer& scorer, const GrowthOptions& options, uint64_t key);

  Tree& tree() { return tree_; }
  const Tree& tree() const { return tree_; }
  std::vector<int> Leaves() const;
  int depth(int node) const { return depths_[node]; }
  bool IsFull() const { return options_.max_leaves > 0 && NumLeaves() >= options_.max_leaves; }

  // Chooses splits for some leaves. A layer's leaves may come in several calls, unless the tree is
  // oblivious. With `fit_leaves`, the leaves themselves get values too, as a template's need.
  // After the first call on some derivatives, others may run at the same time, on other leaves.
  void Consider(const std::vector<int>& leaves, const std::vector<double*>& histograms,
                const std::vector<int>& features, bool fit_leaves);
  // For when the derivatives have changed. The next call measures it on its first leaf.
  void ForgetNoiseLevel() { noise_ = -1; }
  bool MaySplit(int leaf) const { return chosen_[leaf].has_value(); }

  // Applies the chosen splits, and returns whether there were any. Under `max_leaves` it applies
  // the best of them, as many as take half of the room that is left.
  bool ApplyLayer();
  // Best-first growth, several splits a step: applies those that the tree would take if their
  // children had nothing to offer, and keeps the others waiting. Once there are none it returns
  // false, and removes what proved premature. Chance draws aside, the result is that of one split
  // at a time.
  bool ApplyBestFirst();

  // Removes splits of negative gain, from the bottom up.
  void Prune();
  // Gives a template's splits, which no histogram was made for, the cover of their children.
  void FillCovers();

 private:
  struct Choice {
    Node split;
    double covers[2];
  };

  int64_t NumLeaves() const { return (Size(tree_.nodes) + 1) / 2; }
  OutputScale ScaleOf(int64_t k) const;
  void RouteUnseenMissing(Node& split, Span<double*> histograms, Span<BothSides> sums) const;
  LeafRules RulesOf(int leaf, const Constraints& constraints) const;
  void Choose(int leaf, Node split, const double* histogram, const BothSides& sums,
              const Constraints& constraints);
  void SetValue(const double* sums, const float* parent, float* value) const;
  // The result is in storage of the calling thread.
  const std::vector<int>& BestFirstOrder() const;
  void Split(std::vector<int> leaves);
  void Unsplit(int node);
  void MakeRoomForChoices();
  void ForgetChoices() { chosen_.clear(), MakeRoomForChoices(); }
  void Renumber();
  void FindDepths();

  Tree tree_;
  const BinMap& bins_;
  const std::vector<int32_t>& columns_;
  const SplitScorer& scorer_;
  const GrowthOptions& options_;
  const uint64_t key_;
  const int64_t num_given_;  // The nodes that the tree came with.
  double noise_ = -1;
  std::vector<int> depths_;
  std::vector<std::optional<Choice>> chosen_;  // By node.
  std::vector<float> chosen_values_;           // [nodes, 2, width]
};

}  // namespace tfbt
