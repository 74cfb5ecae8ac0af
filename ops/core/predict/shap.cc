#include "core/predict/shap.h"

#include <algorithm>
#include <cmath>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/simd.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

// A tree that needs more points is walked again, so that a deep one's stack stays small.
constexpr int kPointsPerPass = 8;

// Each child's share. The split's own cover is no use: a stream measures each layer on other rows.
double Share(const Node& child, const Node& sibling) {
  const auto sound = [](double cover) { return cover > 0 ? std::min(cover, 1e300) : 0.0; };
  const double own = sound(child.cover), total = own + sound(sibling.cover);
  return total > 0 ? own / total : 0.5;
}

}  // namespace

// The rule on [0, 1], by Newton's method on the roots of the Legendre polynomial.
std::vector<Explainer::Point> Explainer::GaussLegendre(int count) {
  std::vector<Point> points;
  for (int i = 0; i < count; ++i) {
    double x = std::cos(M_PI * (i + 0.75) / (count + 0.5)), slope = 1;
    for (int iteration = 0; iteration < 8; ++iteration) {
      double value = x, lower = 1;
      for (int n = 2; n <= count; ++n) {
        lower = ((2 * n - 1) * x * value - (n - 1) * lower) / n;
        std::swap(lower, value);
      }
      slope = count * (x * value - lower) / (x * x - 1);
      x -= value / slope;
    }
    points.push_back({(1 - x) / 2, 1 / ((1 - x * x) * slope * slope)});
  }
  return points;
}

Explainer::Explainer(const std::vector<Tree>& trees, Span<float> weights,
                     const std::vector<Kind>& kinds, Span<int32_t> players, int64_t num_outputs)
    : num_outputs_(num_outputs), expected_(num_outputs), slots_(kinds.size(), -1) {
  Require(weights.size() <= Size(trees), "Asked for ", weights.size(), " trees of an ensemble of ",
          Size(trees), ".");
  Require(players.size() == Size(kinds), "players has ", players.size(), " entries for ",
          Size(kinds), " features.");
  for (int32_t player : players) {
    Require(player >= 0 && player < players.size(), "players must be from 0 to ",
            players.size() - 1, "; received ", player, ".");
    num_players_ = std::max<int64_t>(num_players_, player + 1);
  }
  std::vector<int> last_depth(num_players_);
  for (int64_t t = 0; t < weights.size(); ++t) {
    Require(std::isfinite(weights[t]), "Tree ", t, " has weight ", weights[t], ".");
    Add(trees[t], weights[t], kinds, players, last_depth);
  }
}

Explainer::Test Explainer::MakeTest(const Node& node, Kind kind, int player) {
  int& slot = slots_[node.feature];
  if (slot < 0) {
    slot = static_cast<int>(features_.size());
    features_.push_back(node.feature);
    absent_.push_back(kind == Kind::kSparseZero ? 0 : std::nan(""));
  }
  Test test{slot, player, node.missing_left, kind == Kind::kCategory, node.threshold, {}};
  if (test.by_category) {
    test.is_left.resize((node.categories.empty() ? 0 : node.categories.back() / 8) + 2);
    for (int32_t id : node.categories) test.is_left[id >> 3] |= 1 << (id & 7);
  }
  return test;
}

// `last_depth` is all zeros before and after. There is no recursion: a tree may be of any depth.
void Explainer::Add(const Tree& tree, double weight, const std::vector<Kind>& kinds,
                    Span<int32_t> players, std::vector<int>& last_depth) {
  struct Visit {
    int node;
    int num_players = 0;         // On the path to it.
    double reach = 1, z = 1;     // The share of the root's cover; z of the player of its edge.
    int test = -1, earlier = 0;  // For its own edges.
    int children_done = 0;
  };
  Walk walk{{}, {}, {}, tree.width, tree.output, 0};
  walk.edges.reserve(tree.nodes.size());
  walk.tests.reserve(tree.nodes.size() / 2);
  for (std::vector<Visit> path{{0}}; !path.empty();) {
    Visit& visit = path.back();
    const Node& node = tree.nodes[visit.node];
    if (node.is_leaf()) {
      for (int k = 0; k < tree.width; ++k) {
        walk.values.push_back(weight * tree.values[int64_t{visit.node} * tree.width + k]);
        expected_[tree.output + k] += visit.reach * walk.values.back();
      }
      walk.num_points = std::max(walk.num_points, (visit.num_players + 1) / 2);
      path.pop_back();
      continue;
    }
    const int player = players[node.feature], depth = static_cast<int>(path.size());
    const int side = visit.children_done++;
    if (side == 2) {
      last_depth[player] = visit.earlier;
      path.pop_back();
      continue;
    }
    if (side == 0) {
      visit.test = static_cast<int>(walk.tests.size());
      walk.tests.push_back(MakeTest(node, kinds[node.feature], player));
      visit.earlier = last_depth[player];
      last_depth[player] = depth;
    }
    const Node& child = tree.nodes[node.left + side];
    const double share = Share(child, tree.nodes[node.left + 1 - side]), z = path[visit.earlier].z;
    walk.edges.push_back({visit.test, depth, visit.earlier, side == 0,
                          child.is_leaf() ? Size(walk.values) : -1, share, z});
    max_depth_ = std::max(max_depth_, depth);
    path.push_back({node.left + side, visit.num_players + (visit.earlier == 0), visit.reach * share,
                    z * share});
  }
  if (walk.edges.empty()) return;
  max_width_ = std::max(max_width_, tree.width);
  if (Size(rules_) <= walk.num_points) rules_.resize(walk.num_points + 1);
  if (rules_[walk.num_points].empty()) rules_[walk.num_points] = GaussLegendre(walk.num_points);
  walks_.push_back(std::move(walk));
}

// Explains `kRows` rows at once. Every array's last axis is the rows, so each loop vectorises.
template <int kRows>
class Explainer::Block {
 public:
  explicit Block(const Explainer& explainer) : explainer_(explainer) {
    const int64_t levels = explainer.max_depth_ + 1;
    inputs_.Reserve(Size(explainer.features_) * kRows);
    totals_.Reserve(explainer.num_players_ * explainer.num_outputs_ * kRows);
    goes_left_.Reserve(levels * kRows);
    passes_.Reserve(levels * kRows);
    products_.Reserve(levels * kPointsPerPass * kRows);
    sums_.Reserve(levels * explainer.max_width_ * kPointsPerPass * kRows);
    std::fill_n(passes_.data(), kRows, 1.0);
    std::fill_n(products_.data(), kPointsPerPass * kRows, 1.0);
    path_.resize(levels);
  }

  void Explain(const Batch& batch, int64_t first, int64_t count, double* values) {
    const int64_t row_size = explainer_.num_players_ * explainer_.num_outputs_;
    Load(batch, first, count);
    std::fill_n(totals_.data(), row_size * kRows, 0.0);
    Vectorised([this] {
      for (const Walk& walk : explainer_.walks_) {
        const Span<Point> rule = explainer_.rules_[walk.num_points];
        for (int64_t i = 0; i < rule.size(); i += kPointsPerPass) {
          Pass(walk, rule.Slice(i, std::min(i + kPointsPerPass, rule.size())));
        }
      }
    });
    for (int64_t row = 0; row < count; ++row) {
      double* out = values + (first + row) * row_size;
      for (int64_t i = 0; i < row_size; ++i) out[i] = totals_[i * kRows + row];
    }
  }

 private:
  void Load(const Batch& batch, int64_t first, int64_t count) {
    for (int64_t slot = 0; slot < Size(explainer_.features_); ++slot) {
      double* column = &inputs_[slot * kRows];
      std::fill_n(column, kRows, explainer_.absent_[slot]);
      const int feature = explainer_.features_[slot];
      if (feature >= batch.num_dense) continue;
      batch.VisitDense([&](const auto* dense) {
        for (int64_t row = 0; row < count; ++row) {
          column[row] = dense[(first + row) * batch.num_dense + feature];
        }
      });
    }
    for (int64_t row = 0; row < count; ++row) {
      const int64_t end = batch.SparseBegin(first + row + 1);
      for (int64_t i = batch.SparseBegin(first + row); i < end; ++i) {
        const int64_t slot = explainer_.slots_[batch.sparse_features[i]];
        if (slot >= 0) inputs_[slot * kRows + row] = batch.sparse_values[i];
      }
    }
  }

  void Pass(const Walk& walk, Span<Point> points) {
    int depth = 0;
    for (const Edge& edge : walk.edges) {
      for (; depth >= edge.depth; --depth) Ascend(walk, *path_[depth], points);
      path_[depth = edge.depth] = &edge;
      if (edge.is_left) Route(walk.tests[edge.test], &goes_left_[int64_t{depth} * kRows]);
      Descend(edge, points);
    }
    for (; depth > 0; --depth) Ascend(walk, *path_[depth], points);
  }

  void Route(const Test& test, double* __restrict left) const {
    const double* __restrict values = &inputs_[int64_t{test.slot} * kRows];
    const double missing = test.missing_left, threshold = test.threshold;
    if (!test.by_category) {
      for (int r = 0; r < kRows; ++r) {
        left[r] = std::isnan(values[r]) ? missing : values[r] <= threshold ? 1.0 : 0.0;
      }
      return;
    }
    const double last = 8.0 * (test.is_left.size() - 1);
    for (int r = 0; r < kRows; ++r) {
      const int id = static_cast<int>(values[r] >= 0 ? std::min(values[r], last) : last);
      const double listed = test.is_left[id >> 3] >> (id & 7) & 1;
      left[r] = values[r] >= 0 ? listed : missing;
    }
  }

  // Replaces the player's factor in the product by the one that includes this edge. The old factor
  // is at least t where s was 1; where s was 0 the ratio is the edge's share. So none divides by 0.
  void Descend(const Edge& edge, Span<Point> points) {
    const double* __restrict before = Passes(edge.earlier);
    const double* __restrict left = &goes_left_[int64_t{edge.depth} * kRows];
    double* __restrict after = Passes(edge.depth);
    const double side = edge.is_left, share = edge.share, z = edge.z_above * share;
    for (int r = 0; r < kRows; ++r) after[r] = left[r] == side ? before[r] : 0.0;
    for (int q = 0; q < points.size(); ++q) {
      const double t = points[q].t, inverse = 1 / (t + edge.z_above * (1 - t));
      const double if_failed = z * (1 - t) * inverse;
      Combine(Product(edge.depth, q), Product(edge.depth - 1, q), before, after, share,
              if_failed - share, t * inverse);
    }
  }

  static void Combine(double* __restrict out, const double* __restrict in,
                      const double* __restrict before, const double* __restrict after, double base,
                      double if_before, double if_after) {
    for (int r = 0; r < kRows; ++r) {
      out[r] = in[r] * (base + before[r] * if_before + after[r] * if_after);
    }
  }

  // Credits the player with the leaves below, times the change that this edge makes to
  // (s - z) / factor. Along a path those changes add up to the term of the leaf's own s and z.
  void Ascend(const Walk& walk, const Edge& edge, Span<Point> points) {
    const double z = edge.z_above * edge.share;
    const bool is_leaf = edge.leaf >= 0;
    const int64_t first = walk.tests[edge.test].player * explainer_.num_outputs_ + walk.output;
    for (int q = 0; q < points.size(); ++q) {
      const auto [t, weight] = points[q];
      const double old = (1 - edge.z_above) / (t + edge.z_above * (1 - t));
      const double if_passed = weight * ((1 - z) / (t + z * (1 - t)) - old);
      const double if_failed = weight * (-1 / (1 - t) - old);
      double change[kRows];
      Change(change, Passes(edge.earlier), Passes(edge.depth), if_passed, if_failed);
      for (int k = 0; k < walk.width; ++k) {
        Credit(&totals_[(first + k) * kRows], Sum(edge.depth - 1, q, k),
               is_leaf ? Product(edge.depth, q) : Sum(edge.depth, q, k), change,
               is_leaf ? walk.values[edge.leaf + k] : 1.0, edge.is_left);
      }
    }
  }

  static void Change(double* __restrict out, const double* __restrict before,
                     const double* __restrict after, double if_passed, double if_failed) {
    for (int r = 0; r < kRows; ++r) {
      out[r] = after[r] * if_passed + (before[r] - after[r]) * if_failed;
    }
  }

  static void Credit(double* __restrict total, double* __restrict parent,
                     const double* __restrict child, const double* __restrict change, double scale,
                     bool is_first) {
    for (int r = 0; r < kRows; ++r) total[r] += scale * child[r] * change[r];
    if (is_first) {
      for (int r = 0; r < kRows; ++r) parent[r] = scale * child[r];
    } else {
      for (int r = 0; r < kRows; ++r) parent[r] += scale * child[r];
    }
  }

  double* Passes(int64_t depth) const { return &passes_[depth * kRows]; }
  double* Product(int64_t depth, int q) const {
    return &products_[(depth * kPointsPerPass + q) * kRows];
  }
  double* Sum(int64_t depth, int q, int k) const {
    return &sums_[((depth * kPointsPerPass + q) * explainer_.max_width_ + k) * kRows];
  }

  const Explainer& explainer_;
  Buffer<double> inputs_;  // [slots]
  Buffer<double> totals_;  // [players, outputs]
  // By depth along the present path: the last test's outcome, its player's s, the product of all
  // factors at each point, and that times the value, summed over the leaves seen below.
  Buffer<double> goes_left_, passes_, products_, sums_;
  std::vector<const Edge*> path_;
};

void Explainer::Explain(const Batch& batch, double* values) const {
  constexpr int kMany = 64, kFew = 8;
  ParallelBlocks(batch.num_rows, kMany, [&](int64_t first, int64_t count) {
    if (count > 2 * kFew) return Block<kMany>(*this).Explain(batch, first, count, values);
    Block<kFew> block(*this);
    for (int64_t done = 0; done < count; done += kFew) {
      block.Explain(batch, first + done, std::min<int64_t>(kFew, count - done), values);
    }
  });
}

}  // namespace tfbt
