#include "core/predict/shap.h"

#include "core/base/buffer.h"
#include "core/base/simd.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

using Edge = Walks::Edge;
using Walk = Walks::Walk;

// A tree that needs more points is walked again, so that a deep one's stack stays small.
constexpr int kPointsPerPass = 8;

struct Point {
  double t, weight;
};
using Rules = std::vector<std::vector<Point>>;  // By their number of points.

int NumPoints(const Walk& walk) { return (walk.most_players + 1) / 2; }

// The rule on [0, 1], by Newton's method on the roots of the Legendre polynomial.
std::vector<Point> GaussLegendre(int count) {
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

// Explains `kRows` rows at once. Every array's last axis is the rows, so each loop vectorises.
template <int kRows>
class Block {
 public:
  Block(const Walks& walks, const Rules& rules, Credits out)
      : walks_(walks), rules_(rules), out_(out) {
    const int64_t levels = walks.max_depth() + 1;
    inputs_.Reserve(walks.num_slots() * kRows);
    totals_.Reserve(walks.num_players() * walks.num_outputs() * kRows);
    goes_left_.Reserve(levels * kRows);
    passes_.Reserve(levels * kRows);
    products_.Reserve(levels * kPointsPerPass * kRows);
    sums_.Reserve(levels * walks.max_width() * kPointsPerPass * kRows);
    std::fill_n(passes_.data(), kRows, 1.0);
    std::fill_n(products_.data(), kPointsPerPass * kRows, 1.0);
    path_.resize(levels);
    if (out.interactions == nullptr) return;
    pairs_.Reserve(PairAt(walks.num_players(), 0));
    terms_.Reserve(levels * kPointsPerPass * kRows);
    amounts_.Reserve(walks.max_width() * kPointsPerPass * kRows);
    is_replaced_.resize(levels);
  }

  void Explain(const Batch& batch, int64_t first, int64_t count) {
    const int64_t row_size = walks_.num_players() * walks_.num_outputs();
    walks_.Load(batch, first, count, kRows, inputs_.data());
    std::fill_n(totals_.data(), row_size * kRows, 0.0);
    if (out_.interactions) std::fill_n(pairs_.data(), PairAt(walks_.num_players(), 0), 0.0);
    Vectorised([this] {
      for (const Walk& walk : walks_.all()) {
        const Span<Point> rule = rules_[NumPoints(walk)];
        for (int64_t i = 0; i < rule.size(); i += kPointsPerPass) {
          Pass(walk, rule.Slice(i, std::min(i + kPointsPerPass, rule.size())));
        }
      }
    });
    for (int64_t row = 0; row < count; ++row) {
      double* values = out_.values + (first + row) * row_size;
      for (int64_t i = 0; i < row_size; ++i) values[i] = totals_[i * kRows + row];
      if (out_.interactions) {
        WritePairs(row, out_.interactions + (first + row) * walks_.num_players() * row_size);
      }
    }
  }

 private:
  void WritePairs(int64_t row, double* out) const {
    for (int64_t i = 0; i < walks_.num_players(); ++i) {
      for (int64_t j = 0; j < walks_.num_players(); ++j) {
        for (int64_t k = 0; k < walks_.num_outputs(); ++k) {
          *out++ = i == j ? 0 : pairs_[PairAt(i, j) + k * kRows + row] / 2;
        }
      }
    }
  }

  void Pass(const Walk& walk, Span<Point> points) {
    int depth = 0;
    for (const Edge& edge : walk.edges) {
      for (; depth >= edge.depth; --depth) Ascend(walk, *path_[depth], points);
      path_[depth = edge.depth] = &edge;
      if (edge.is_left) {
        walk.tests[edge.test].Route(inputs_.data(), kRows, &goes_left_[int64_t{depth} * kRows]);
      }
      Descend(edge, points);
      if (out_.interactions) NoteTerms(edge, points);
    }
    for (; depth > 0; --depth) Ascend(walk, *path_[depth], points);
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

  // The player's (s - z) / factor from this edge on, in place of that of its earlier edge.
  void NoteTerms(const Edge& edge, Span<Point> points) {
    const double z = edge.z_above * edge.share;
    const double* __restrict passes = Passes(edge.depth);
    is_replaced_[edge.earlier] = true;
    for (int q = 0; edge.leaf < 0 && q < points.size(); ++q) {
      const double t = points[q].t, if_passed = (1 - z) / (t + z * (1 - t));
      const double if_failed = -1 / (1 - t);
      double* __restrict terms = Term(edge.depth, q);
      for (int r = 0; r < kRows; ++r) terms[r] = passes[r] != 0 ? if_passed : if_failed;
    }
  }

  // Credits the player with the leaves below, times the change that this edge makes to
  // (s - z) / factor. Along a path those changes add up to the term of the leaf's own s and z.
  void Ascend(const Walk& walk, const Edge& edge, Span<Point> points) {
    const double z = edge.z_above * edge.share;
    const bool is_leaf = edge.leaf >= 0;
    const int64_t first = walk.tests[edge.test].player * walks_.num_outputs() + walk.output;
    for (int q = 0; q < points.size(); ++q) {
      const auto [t, weight] = points[q];
      const double old = (1 - edge.z_above) / (t + edge.z_above * (1 - t));
      const double if_passed = weight * ((1 - z) / (t + z * (1 - t)) - old);
      const double if_failed = weight * (-1 / (1 - t) - old);
      double change[kRows];
      Change(change, Passes(edge.earlier), Passes(edge.depth), if_passed, if_failed);
      for (int k = 0; k < walk.width; ++k) {
        const double* child = is_leaf ? Product(edge.depth, q) : Sum(edge.depth, q, k);
        const double scale = is_leaf ? walk.values[edge.leaf + k] : 1.0;
        Credit(&totals_[(first + k) * kRows], Sum(edge.depth - 1, q, k), child, change, scale,
               edge.is_left);
        if (out_.interactions) Multiply(Amount(k, q), child, change, scale);
      }
    }
    if (out_.interactions) CreditPairs(walk, edge, points.size());
  }

  // The same change, times the present term of each other player above, is that of their product.
  void CreditPairs(const Walk& walk, const Edge& edge, int num_points) {
    for (int above = 1; above < edge.depth; ++above) {
      if (is_replaced_[above]) continue;
      const int64_t pair =
          PairAt(walk.tests[edge.test].player, walk.tests[path_[above]->test].player);
      for (int k = 0; k < walk.width; ++k) {
        for (int q = 0; q < num_points; ++q) {
          AddProduct(&pairs_[pair + (walk.output + k) * kRows], Amount(k, q), Term(above, q));
        }
      }
    }
    is_replaced_[edge.earlier] = false;
  }

  static void Multiply(double* __restrict out, const double* __restrict one,
                       const double* __restrict other, double scale) {
    for (int r = 0; r < kRows; ++r) out[r] = scale * one[r] * other[r];
  }

  static void AddProduct(double* __restrict out, const double* __restrict one,
                         const double* __restrict other) {
    for (int r = 0; r < kRows; ++r) out[r] += one[r] * other[r];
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
    return &sums_[((depth * kPointsPerPass + q) * walks_.max_width() + k) * kRows];
  }
  double* Term(int64_t depth, int q) const { return &terms_[(depth * kPointsPerPass + q) * kRows]; }
  double* Amount(int64_t k, int q) const { return &amounts_[(k * kPointsPerPass + q) * kRows]; }
  int64_t PairAt(int64_t one, int64_t other) const {
    const auto [low, high] = std::minmax(one, other);
    return (high * (high - 1) / 2 + low) * walks_.num_outputs() * kRows;
  }

  const Walks& walks_;
  const Rules& rules_;
  const Credits out_;
  Buffer<double> inputs_;  // [slots]
  Buffer<double> totals_;  // [players, outputs]
  // By depth along the present path: the last test's outcome, its player's s, the product of all
  // factors at each point, and that times the value, summed over the leaves seen below.
  Buffer<double> goes_left_, passes_, products_, sums_;
  std::vector<const Edge*> path_;
  // Only for interactions: [pairs of players, outputs], the terms by depth, and one edge's credit.
  Buffer<double> pairs_, terms_, amounts_;
  std::vector<char> is_replaced_;  // By depth: whether a deeper edge has the same player.
};

}  // namespace

void ExplainByCovers(const Walks& walks, const Batch& batch, Credits out) {
  Rules rules;
  for (const Walk& walk : walks.all()) {
    const int count = NumPoints(walk);
    if (Size(rules) <= count) rules.resize(count + 1);
    if (rules[count].empty()) rules[count] = GaussLegendre(count);
  }
  constexpr int kMany = 64, kFew = 8, kMostCachedPairs = 1 << 14;
  const double pairs = 0.5 * walks.num_players() * walks.num_players() * walks.num_outputs();
  const bool is_large = out.interactions && pairs > kMostCachedPairs;
  ParallelBlocks(batch.num_rows, is_large ? kFew : kMany, [&](int64_t first, int64_t count) {
    if (count > 2 * kFew) return Block<kMany>(walks, rules, out).Explain(batch, first, count);
    Block<kFew> block(walks, rules, out);
    for (int64_t done = 0; done < count; done += kFew) {
      block.Explain(batch, first + done, std::min<int64_t>(kFew, count - done));
    }
  });
}

}  // namespace tfbt
