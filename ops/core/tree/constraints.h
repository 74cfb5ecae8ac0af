// What monotone and interaction constraints leave open to each node of a growing tree.
#pragma once

#include "core/tree/tree.h"

namespace tfbt {

struct ConstraintOptions {
  // By feature: 1 if values may not fall as it rises, -1 if they may not rise. Empty if all are 0.
  std::vector<int32_t> directions;
  // Sets of columns. A path's columns must lie within one, or be just one. Empty for no rule.
  std::vector<std::vector<int32_t>> groups;
};

// Everything follows from the tree as it stands, so growth can stop and resume at any layer.
class Constraints {
 public:
  // `columns` gives each feature's column. The arguments must outlive this object.
  Constraints(const Tree& tree, const ConstraintOptions& options,
              const std::vector<int32_t>& columns);

  bool is_monotone() const { return !options_.directions.empty(); }
  int direction(int feature) const { return is_monotone() ? options_.directions[feature] : 0; }
  // [width]: the least and greatest values of all that is below a node. Only if `is_monotone`.
  const float* lower(int node) const { return &bounds_[2 * node * width_]; }
  const float* upper(int node) const { return lower(node) + width_; }

  // The columns that a node may test, ascending; empty if it may test any.
  std::vector<int32_t> AllowedColumns(int node) const;

 private:
  const Tree& tree_;
  const ConstraintOptions& options_;
  const std::vector<int32_t>& columns_;
  const int64_t width_;
  std::vector<float> bounds_;
  std::vector<int> parents_;
};

}  // namespace tfbt
