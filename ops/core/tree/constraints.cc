#include "core/tree/constraints.h"

#include <algorithm>
#include <limits>

#include "core/base/span.h"

namespace tfbt {

Constraints::Constraints(const Tree& tree, const ConstraintOptions& options,
                         const std::vector<int32_t>& columns)
    : tree_(tree), options_(options), columns_(columns), width_(tree.width) {
  if (options.groups.empty() && !is_monotone()) return;
  if (!options.groups.empty()) parents_.resize(tree.nodes.size());
  if (is_monotone()) {
    bounds_.resize(2 * width_ * tree.nodes.size(), std::numeric_limits<float>::infinity());
    std::fill_n(bounds_.begin(), width_, -bounds_[0]);
  }
  for (int id = 0; id < Size(tree.nodes); ++id) {
    const Node& node = tree.nodes[id];
    if (node.is_leaf()) continue;
    if (!parents_.empty()) parents_[node.left] = parents_[node.left + 1] = id;
    if (!is_monotone()) continue;
    float *left = &bounds_[2 * node.left * width_], *right = left + 2 * width_;
    std::copy_n(lower(id), 2 * width_, left);
    std::copy_n(lower(id), 2 * width_, right);
    if (direction(node.feature) == 0) continue;
    // The sides meet midway between the values that the split gave them, which they keep.
    const auto [low, high] =
        direction(node.feature) > 0 ? std::pair(left, right) : std::pair(right, left);
    const float* values = &tree.values[node.left * width_];
    for (int64_t k = 0; k < width_; ++k) {
      const float middle = static_cast<float>((double{values[k]} + values[width_ + k]) / 2);
      low[width_ + k] = high[k] = std::min(std::max(middle, lower(id)[k]), upper(id)[k]);
    }
  }
}

std::vector<int32_t> Constraints::AllowedColumns(int node) const {
  std::vector<int32_t> path;
  while (!parents_.empty() && node > 0) {
    node = parents_[node];
    path.push_back(columns_[tree_.nodes[node].feature]);
  }
  if (path.empty()) return path;
  std::vector<int32_t> allowed = path;
  for (const std::vector<int32_t>& group : options_.groups) {
    const auto holds = [&](int32_t column) {
      return std::find(group.begin(), group.end(), column) != group.end();
    };
    if (std::all_of(path.begin(), path.end(), holds)) {
      allowed.insert(allowed.end(), group.begin(), group.end());
    }
  }
  std::sort(allowed.begin(), allowed.end());
  return allowed;
}

}  // namespace tfbt
