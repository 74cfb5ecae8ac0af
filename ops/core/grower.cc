#include "core/grower.h"

#include <algorithm>
#include <cmath>

namespace tfbt {

std::vector<int> Grower::Leaves() const {
  std::vector<int> leaves;
  for (int id = 0; id < Size(tree_.nodes); ++id) {
    if (tree_.nodes[id].is_leaf()) leaves.push_back(id);
  }
  return leaves;
}

void Grower::SetValue(const double* sums, const float* parent, float* value) const {
  std::vector<double> step(tree_.width);
  scorer_.Solve(sums, step.data());
  for (int k = 0; k < tree_.width; ++k) {
    value[k] = static_cast<float>(step[k] + (options_.layer_by_layer && parent ? parent[k] : 0));
    Require(std::isfinite(value[k]),
            "A leaf value is beyond float32's range. Rescale the labels, or raise l2.");
  }
}

Grower::Choice Grower::Choose(int leaf, const Node& split, const double* histogram) const {
  const Layout& layout = scorer_.layout();
  const int width = tree_.width;
  const auto sums = ChildSums(split, histogram, bins_, layout);
  // An oblivious test that does not suit this leaf leaves its value as it was.
  const bool suits = !options_.oblivious || scorer_.IsFeasible(sums[0].data(), histogram);
  const float* parent = &tree_.values[int64_t{leaf} * width];
  Choice choice{split, std::vector<float>(2 * width), {}};
  for (int side = 0; side < 2; ++side) {
    float* value = &choice.values[side * width];
    std::copy_n(parent, width, value);
    if (suits) SetValue(sums[side].data(), parent, value);
    choice.covers[side] = std::max(layout.Trace(sums[side].data()), 0.0) * options_.weight_unit;
  }
  choice.split.gain *= options_.weight_unit;
  choice.split.cover = choice.covers[0] + choice.covers[1];
  return choice;
}

void Grower::Consider(const std::vector<int>& leaves, const std::vector<double*>& histograms,
                      const std::vector<int>& features, bool fit_leaves) {
  const bool shared = options_.oblivious;
  std::vector<Node> splits =
      FindSplits(histograms, shared, features, bins_, scorer_, options_.categories);
  // The layer's gain is spread over its nodes, so that gains add up as in any other tree.
  if (shared) splits[0].gain /= Size(leaves);
  for (int64_t i = 0; i < Size(leaves); ++i) {
    const Node& split = splits[shared ? 0 : i];
    if (!split.is_leaf() && (options_.post_prune || split.gain >= 0)) {
      chosen_[leaves[i]] = Choose(leaves[i], split, histograms[i]);
    }
    // After the choice: the children come from the same gradients, and must not add to this value.
    if (fit_leaves && histograms[i][scorer_.layout().occupancy()] > 0) {
      SetValue(histograms[i], nullptr, &tree_.values[int64_t{leaves[i]} * tree_.width]);
      tree_.nodes[leaves[i]].cover = scorer_.layout().Trace(histograms[i]) * options_.weight_unit;
    }
  }
}

bool Grower::Apply() {
  for (auto& [leaf, choice] : chosen_) {
    choice.split.left = static_cast<int>(tree_.nodes.size());
    tree_.nodes[leaf] = std::move(choice.split);
    for (double cover : choice.covers) tree_.nodes.emplace_back().cover = cover;
    tree_.values.insert(tree_.values.end(), choice.values.begin(), choice.values.end());
  }
  const bool grew = !chosen_.empty();
  chosen_.clear();
  return grew;
}

void Grower::Prune() {
  std::vector<Node>& nodes = tree_.nodes;
  for (int64_t id = Size(nodes) - 1; id >= 0; --id) {
    Node& node = nodes[id];
    if (node.is_leaf() || node.gain >= 0) continue;
    if (!nodes[node.left].is_leaf() || !nodes[node.left + 1].is_leaf()) continue;
    const double cover = node.cover;
    node = {};
    node.cover = cover;
  }
  // Surviving splits, in their old order, give their children the next two ids.
  std::vector<int64_t> old_ids{0};
  for (Node& node : nodes) {
    if (node.is_leaf()) continue;
    old_ids.insert(old_ids.end(), {node.left, node.left + 1});
    node.left = static_cast<int>(old_ids.size()) - 2;
  }
  std::vector<Node> kept;
  std::vector<float> values;
  for (int64_t id : old_ids) {
    kept.push_back(std::move(nodes[id]));
    const auto value = tree_.values.begin() + id * tree_.width;
    values.insert(values.end(), value, value + tree_.width);
  }
  nodes = std::move(kept);
  tree_.values = std::move(values);
}

}  // namespace tfbt
