#include "core/tree/grower.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/tree/split_noise.h"

namespace tfbt {

// The first rounds take the main effects, where noise would only slow a small model down.
constexpr int kQuietRounds = 10;

Grower::Grower(Tree tree, const BinMap& bins, const std::vector<int32_t>& columns,
               const SplitScorer& scorer, const GrowthOptions& options, uint64_t key)
    : tree_(std::move(tree)),
      bins_(bins),
      columns_(columns),
      scorer_(scorer),
      options_(options),
      key_(key),
      num_given_(Size(tree_.nodes)) {
  const int64_t likely = 3 * std::min<int64_t>(options.max_leaves, 256);
  tree_.nodes.reserve(likely), chosen_.reserve(likely), depths_.reserve(likely);
  tree_.values.reserve(likely), chosen_values_.reserve(2 * likely);
  FindDepths();
  ForgetChoices();
}

std::vector<int> Grower::Leaves() const {
  std::vector<int> leaves;
  leaves.reserve(NumLeaves());
  for (int id = 0; id < Size(tree_.nodes); ++id) {
    if (tree_.nodes[id].is_leaf()) leaves.push_back(id);
  }
  return leaves;
}

OutputScale Grower::ScaleOf(int64_t k) const {
  return options_.scales.empty() ? OutputScale{1, 1, kInfinity} : options_.scales[tree_.output + k];
}

void Grower::SetValue(const double* sums, const float* parent, float* value) const {
  thread_local std::vector<double> step;
  step.resize(tree_.width);
  scorer_.Solve(sums, step.data());
  for (int k = 0; k < tree_.width; ++k) {
    const OutputScale scale = ScaleOf(k);
    step[k] = std::clamp(step[k] * scale.unit(), -scale.max_step, scale.max_step);
    value[k] = static_cast<float>(step[k] + (options_.layer_by_layer && parent ? parent[k] : 0));
    Require(std::isfinite(value[k]),
            "A leaf value is beyond float32's range. Rescale the labels, or raise l2.");
  }
}

LeafRules Grower::RulesOf(int leaf, const Constraints& constraints) const {
  LeafRules rules{Hash(key_, leaf), constraints.AllowedColumns(leaf), {}};
  for (int64_t k = 0; constraints.is_monotone() && k < tree_.width; ++k) {
    const double from = options_.layer_by_layer ? tree_.values[leaf * int64_t{tree_.width} + k] : 0;
    const double unit = ScaleOf(k).unit();
    rules.steps.push_back(
        {(constraints.lower(leaf)[k] - from) / unit, (constraints.upper(leaf)[k] - from) / unit});
  }
  return rules;
}

void Grower::Choose(int leaf, Node split, const double* histogram, const BothSides& sums,
                    const Constraints& constraints) {
  const HistogramLayout& layout = scorer_.layout();
  const int width = tree_.width;
  // An oblivious test that does not suit this leaf leaves its value as it was.
  const bool suits = !options_.oblivious || scorer_.IsFeasible(sums[0].data(), histogram);
  const float* parent = &tree_.values[int64_t{leaf} * width];
  Choice choice{std::move(split), {}};
  float* values = &chosen_values_[int64_t{leaf} * 2 * width];
  for (int side = 0; side < 2; ++side) {
    float* value = values + side * width;
    std::copy_n(parent, width, value);
    if (suits) SetValue(sums[side].data(), parent, value);
    choice.covers[side] = std::max(layout.Trace(sums[side].data()), 0.0) * options_.weight_unit;
  }
  if (constraints.is_monotone()) {
    std::vector<float> pooled(width);
    SetValue(histogram, parent, pooled.data());
    for (int k = 0; k < width; ++k) {
      float &left = values[k], &right = values[width + k];
      if (constraints.direction(choice.split.feature) * (double{right} - left) < 0) {
        left = right = pooled[k];
      }
      for (float* value : {&left, &right}) {
        *value = std::clamp(*value, constraints.lower(leaf)[k], constraints.upper(leaf)[k]);
      }
    }
  }
  choice.split.gain *= options_.weight_unit;
  choice.split.cover = choice.covers[0] + choice.covers[1];
  chosen_[leaf] = std::move(choice);
}

// Where no row is missing, any that is missing later follows the heavier child. A test of one
// category for equality is left as it is: what is missing is not that category.
void Grower::RouteUnseenMissing(Node& split, Span<double*> histograms, Span<BothSides> sums) const {
  if (!split.categories.empty() && !options_.categories.sets) return;
  const HistogramLayout& layout = scorer_.layout();
  const int64_t missing = (bins_.offset(split.feature) + kMissingBin) * layout.lanes();
  double lead = 0;
  for (int64_t i = 0; i < histograms.size(); ++i) {
    if (histograms[i][missing + layout.occupancy()] > 0) return;
    lead += layout.Trace(sums[i][0].data()) - layout.Trace(sums[i][1].data());
  }
  split.missing_left = lead > 0;
}

void Grower::Consider(const std::vector<int>& leaves, const std::vector<double*>& histograms,
                      const std::vector<int>& features, bool fit_leaves) {
  const bool shared = options_.oblivious;
  const Constraints constraints(tree_, options_.constraints, columns_);
  if (noise_ < 0 && options_.split_noise > 0 && tree_.round >= kQuietRounds) {
    noise_ = options_.split_noise *
             ChanceLevel(histograms[0], bins_, scorer_.layout(), scorer_.regularisation().l2);
  }
  SplitRules rules{columns_, options_.constraints.directions, std::max(noise_, 0.0), {}};
  rules.leaves.reserve(leaves.size());
  for (int leaf : leaves) rules.leaves.push_back(RulesOf(leaf, constraints));
  std::vector<Node> splits =
      FindSplits(histograms, shared, features, bins_, scorer_, options_.categories, rules);
  // The layer's gain is spread over its nodes, so that gains add up as in any other tree.
  if (shared) splits[0].gain /= Size(leaves);
  const int64_t size = shared ? Size(leaves) : 1;
  thread_local std::vector<BothSides> sums;
  sums.resize(size);
  for (int64_t first = 0; first < Size(leaves); first += size) {
    Node& split = splits[first];
    if (split.is_leaf() || !(options_.post_prune || split.gain >= 0)) continue;
    const Span<double*> own = Span<double*>(histograms).Slice(first, first + size);
    for (int64_t i = 0; i < size; ++i) SumChildren(split, own[i], bins_, scorer_.layout(), sums[i]);
    RouteUnseenMissing(split, own, sums);
    for (int64_t i = 0; i < size; ++i) {
      Choose(leaves[first + i], split, own[i], sums[i], constraints);
    }
  }
  for (int64_t i = 0; i < Size(leaves); ++i) {
    // After the choice: the children come from the same gradients, and must not add to this value.
    if (fit_leaves && histograms[i][scorer_.layout().occupancy()] > 0) {
      SetValue(histograms[i], nullptr, &tree_.values[int64_t{leaves[i]} * tree_.width]);
      tree_.nodes[leaves[i]].cover = scorer_.layout().Trace(histograms[i]) * options_.weight_unit;
    }
  }
}

void Grower::Split(std::vector<int> leaves) {
  std::sort(leaves.begin(), leaves.end());
  for (int leaf : leaves) {
    Choice choice = *std::exchange(chosen_[leaf], std::nullopt);
    choice.split.left = static_cast<int>(tree_.nodes.size());
    tree_.nodes[leaf] = std::move(choice.split);
    for (double cover : choice.covers) tree_.nodes.emplace_back().cover = cover;
    const float* values = &chosen_values_[int64_t{leaf} * 2 * tree_.width];
    tree_.values.insert(tree_.values.end(), values, values + 2 * tree_.width);
    depths_.resize(tree_.nodes.size(), depths_[leaf] + 1);
  }
  MakeRoomForChoices();
}

void Grower::MakeRoomForChoices() {
  chosen_.resize(tree_.nodes.size());
  chosen_values_.resize(2 * tree_.values.size());
}

bool Grower::ApplyLayer() {
  std::vector<int> leaves;
  for (int id = 0; id < Size(chosen_); ++id) {
    if (MaySplit(id)) leaves.push_back(id);
  }
  if (options_.max_leaves > 0) {
    std::stable_sort(leaves.begin(), leaves.end(),
                     [&](int a, int b) { return chosen_[a]->split.gain > chosen_[b]->split.gain; });
    const int64_t room = std::max<int64_t>(options_.max_leaves - NumLeaves(), 0);
    leaves.resize(std::min(Size(leaves), CeilDiv(room, 2)));
  }
  Split(leaves);
  ForgetChoices();
  ++tree_.layers;
  return !leaves.empty();
}

// The nodes that best-first growth would split, in order, from the splits known so far.
const std::vector<int>& Grower::BestFirstOrder() const {
  using Offer = std::pair<double, int>;  // Of equal gains, the lowest id comes first.
  thread_local std::pair<std::vector<Offer>, std::vector<int>> storage;
  std::vector<Offer>& queue = storage.first;
  std::vector<int>& order = storage.second;
  queue.clear(), order.clear();
  const auto offer = [&](int id) {
    const Node& node = MaySplit(id) ? chosen_[id]->split : tree_.nodes[id];
    if (node.is_leaf()) return;
    const bool given = !tree_.nodes[id].is_leaf() && node.left < num_given_;
    queue.push_back({given ? kInfinity : node.gain, -id});
    std::push_heap(queue.begin(), queue.end());
  };
  for (offer(0); !queue.empty();) {
    const auto [gain, minus_id] = queue.front();
    if (Size(order) + 1 >= options_.max_leaves && gain < kInfinity) break;
    std::pop_heap(queue.begin(), queue.end());
    queue.pop_back();
    const Node& node = tree_.nodes[order.emplace_back(-minus_id)];
    if (!node.is_leaf()) offer(node.left), offer(node.left + 1);
  }
  return order;
}

bool Grower::ApplyBestFirst() {
  const std::vector<int>& order = BestFirstOrder();
  std::vector<int> wanted;
  wanted.reserve(order.size());
  for (int64_t place = 0; place < Size(order); ++place) {
    // Each earlier split is likely to put a child ahead of this one.
    if (!wanted.empty() && place + Size(wanted) + 1 >= options_.max_leaves) break;
    if (MaySplit(order[place])) wanted.push_back(order[place]);
  }
  if (!wanted.empty()) {
    Split(std::move(wanted));
    ++tree_.layers;
    return true;
  }
  std::vector<bool> kept(tree_.nodes.size());
  for (int id : order) kept[id] = true;
  for (int id = 0; id < Size(kept); ++id) {
    if (!kept[id]) Unsplit(id);
  }
  Renumber();
  ForgetChoices();
  tree_.layers = *std::max_element(depths_.begin(), depths_.end());
  return false;
}

void Grower::Unsplit(int node) {
  const double cover = tree_.nodes[node].cover;
  tree_.nodes[node] = {};
  tree_.nodes[node].cover = cover;
}

void Grower::Prune() {
  const std::vector<Node>& nodes = tree_.nodes;
  for (int id = static_cast<int>(nodes.size()) - 1; id >= 0; --id) {
    const Node& node = nodes[id];
    if (node.is_leaf() || node.gain >= 0) continue;
    if (nodes[node.left].is_leaf() && nodes[node.left + 1].is_leaf()) Unsplit(id);
  }
  Renumber();
}

void Grower::FillCovers() {
  for (auto node = tree_.nodes.rbegin(); node != tree_.nodes.rend(); ++node) {
    if (node->is_leaf() || node->cover > 0) continue;
    node->cover = tree_.nodes[node->left].cover + tree_.nodes[node->left + 1].cover;
  }
}

// Drops the nodes that have lost their parent, and numbers the rest layer by layer.
void Grower::Renumber() {
  std::vector<int64_t> old_ids{0};
  std::vector<Node> kept;
  std::vector<float> values;
  old_ids.reserve(tree_.nodes.size()), kept.reserve(tree_.nodes.size());
  values.reserve(tree_.values.size());
  for (size_t id = 0; id < old_ids.size(); ++id) {
    Node& node = kept.emplace_back(std::move(tree_.nodes[old_ids[id]]));
    const auto value = tree_.values.begin() + old_ids[id] * tree_.width;
    values.insert(values.end(), value, value + tree_.width);
    if (node.is_leaf()) continue;
    old_ids.insert(old_ids.end(), {node.left, node.left + 1});
    node.left = static_cast<int>(old_ids.size()) - 2;
  }
  tree_.nodes = std::move(kept);
  tree_.values = std::move(values);
  FindDepths();
}

void Grower::FindDepths() {
  depths_.assign(tree_.nodes.size(), 0);
  for (size_t id = 0; id < depths_.size(); ++id) {
    const Node& node = tree_.nodes[id];
    if (!node.is_leaf()) depths_[node.left] = depths_[node.left + 1] = depths_[id] + 1;
  }
}

}  // namespace tfbt
