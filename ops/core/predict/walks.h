// Trees as lists of edges, which both kinds of Shapley value walk for many rows at once.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/base/span.h"
#include "core/data/batch.h"
#include "core/tree/tree.h"

namespace tfbt {

// Where Shapley values go. They are for a game whose players are features, or groups of them.
struct Credits {
  double* values;  // [rows, players, outputs]
  // [rows, players, players, outputs], or null. Each of a pair's two places holds half of its
  // interaction index, and the diagonal is 0.
  double* interactions;
};

class Walks {
 public:
  struct Test {
    int slot;  // The feature's place among those that any tree tests.
    int player;
    bool missing_left;
    bool by_category;
    double threshold;
    std::vector<uint8_t> is_left;  // A bit for each id, and a last byte of zeros.

    // Writes 1 for each row that goes left, and otherwise 0. `inputs` is [slots, count].
    void Route(const double* inputs, int64_t count, double* __restrict left) const {
      const double* __restrict values = inputs + slot * count;
      const double missing = missing_left, limit = threshold;
      if (!by_category) {
        for (int64_t r = 0; r < count; ++r) {
          left[r] = std::isnan(values[r]) ? missing : values[r] <= limit ? 1.0 : 0.0;
        }
        return;
      }
      const double last = 8.0 * (is_left.size() - 1);
      for (int64_t r = 0; r < count; ++r) {
        const int id = static_cast<int>(values[r] >= 0 ? std::min(values[r], last) : last);
        const double listed = is_left[id >> 3] >> (id & 7) & 1;
        left[r] = values[r] >= 0 ? listed : missing;
      }
    }
  };

  // The step from a split to one of its children.
  struct Edge {
    int test;
    int depth;    // The child's; the root is at 0.
    int earlier;  // The depth of the last edge above with the same player, or 0.
    bool is_left;
    int64_t leaf;    // Where the child's values begin, or -1 if it is a split.
    double share;    // Of the split's cover.
    double z_above;  // The product of the shares of the same player's edges above.
  };

  struct Walk {
    std::vector<Test> tests;
    std::vector<Edge> edges;     // Depth first, left before right.
    std::vector<double> values;  // Of the leaves, times the tree's weight.
    int width, output;
    int most_players;  // On any one path.
  };

  // `players` has an id for each feature, below their number. Features that share one are present
  // or absent together. There is a weight for each of the first trees; the others are left out.
  Walks(const std::vector<Tree>& trees, Span<float> weights, const std::vector<Kind>& kinds,
        Span<int32_t> players, int64_t num_outputs);

  const std::vector<Walk>& all() const { return walks_; }  // Of the trees that have a split.
  int64_t num_players() const { return num_players_; }
  int64_t num_outputs() const { return Size(expected_); }
  int64_t num_slots() const { return Size(features_); }
  int max_depth() const { return max_depth_; }
  int max_width() const { return max_width_; }
  // [outputs]: the mean of what the trees give, by their covers.
  const std::vector<double>& expected() const { return expected_; }

  // inputs: [slots, stride], for `count` rows. The batch must have been checked against the kinds.
  void Load(const Batch& batch, int64_t first, int64_t count, int64_t stride, double* inputs) const;

 private:
  Test MakeTest(const Node& node, Kind kind, int player);
  void Add(const Tree& tree, double weight, const std::vector<Kind>& kinds, Span<int32_t> players,
           std::vector<int>& last_depth);

  int64_t num_players_ = 0;
  int max_depth_ = 0, max_width_ = 0;
  std::vector<double> expected_;
  std::vector<Walk> walks_;
  std::vector<int> slots_;      // By feature; -1 if no tree tests it.
  std::vector<int> features_;   // By slot.
  std::vector<double> absent_;  // By slot: the value where a row stores none.
};

}  // namespace tfbt
