// Exact path-dependent Shapley values of an ensemble, by Gauss-Legendre quadrature.
//
// A leaf's worth to a coalition is its value times one factor for each player on its path: s (1 if
// the row passes all of that player's tests there, else 0) for a member, and z (the share of the
// cover that passes them) for the rest. Player i's Shapley value in that game is
//
//   value * integral over t in [0, 1] of (s_i - z_i) * product over j != i of (s_j t + z_j (1 - t))
//
// With d players on the path the integrand has degree d - 1, so ceil(d / 2) points give it exactly.
// Products are carried down the tree and their sums back up, which takes O(nodes * d) for a row
// where the textbook algorithm takes O(nodes * d^2), and has no branch that depends on the row.
#pragma once

#include "core/base/span.h"
#include "core/data/batch.h"
#include "core/tree/tree.h"

namespace tfbt {

class Explainer {
 public:
  // `players` has an id for each feature, below their number. Features that share one are present
  // or absent together. There is a weight for each of the first trees; the others are left out.
  Explainer(const std::vector<Tree>& trees, Span<float> weights, const std::vector<Kind>& kinds,
            Span<int32_t> players, int64_t num_outputs);

  int64_t num_players() const { return num_players_; }
  // [outputs]: what the trees give when no player is present.
  const std::vector<double>& expected() const { return expected_; }

  // values: [rows, players, outputs]. The batch must have been checked against the kinds.
  void Explain(const Batch& batch, double* values) const;

 private:
  struct Test {
    int slot;  // The feature's place among those that any tree tests.
    int player;
    bool missing_left;
    bool by_category;
    double threshold;
    std::vector<uint8_t> is_left;  // A bit for each id, and a last byte of zeros.
  };

  // The step from a split to one of its children.
  struct Edge {
    int test;
    int depth;    // The child's; the root is at 0.
    int earlier;  // The depth of the last edge above with the same player, or 0.
    bool is_left;
    int64_t leaf;    // Where the child's values begin, or -1 if it is a split.
    double share;    // Of the split's cover.
    double z_above;  // The player's z before this edge.
  };

  struct Walk {
    std::vector<Test> tests;
    std::vector<Edge> edges;     // Depth first, left before right.
    std::vector<double> values;  // Of the leaves, times the tree's weight.
    int width, output;
    int num_points;
  };

  struct Point {
    double t, weight;
  };

  template <int kRows>
  class Block;

  static std::vector<Point> GaussLegendre(int count);
  Test MakeTest(const Node& node, Kind kind, int player);
  void Add(const Tree& tree, double weight, const std::vector<Kind>& kinds, Span<int32_t> players,
           std::vector<int>& last_depth);

  int64_t num_players_ = 0, num_outputs_;
  int max_depth_ = 0, max_width_ = 0;
  std::vector<double> expected_;
  std::vector<Walk> walks_;
  std::vector<std::vector<Point>> rules_;  // By their number of points.
  std::vector<int> slots_;                 // By feature; -1 if no tree tests it.
  std::vector<int> features_;              // By slot.
  std::vector<double> absent_;             // By slot: the value where a row stores none.
};

}  // namespace tfbt
