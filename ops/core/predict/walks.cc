#include "core/predict/walks.h"

#include "core/base/errors.h"

namespace tfbt {
namespace {

// Each child's share. The split's own cover is no use: a stream measures each layer on other rows.
double Share(const Node& child, const Node& sibling) {
  const auto sound = [](double cover) { return cover > 0 ? std::min(cover, 1e300) : 0.0; };
  const double own = sound(child.cover), total = own + sound(sibling.cover);
  return total > 0 ? own / total : 0.5;
}

}  // namespace

Walks::Walks(const std::vector<Tree>& trees, Span<float> weights, const std::vector<Kind>& kinds,
             Span<int32_t> players, int64_t num_outputs)
    : expected_(num_outputs), slots_(kinds.size(), -1) {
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

Walks::Test Walks::MakeTest(const Node& node, Kind kind, int player) {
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
void Walks::Add(const Tree& tree, double weight, const std::vector<Kind>& kinds,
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
      walk.most_players = std::max(walk.most_players, visit.num_players);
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
  walks_.push_back(std::move(walk));
}

void Walks::Load(const Batch& batch, int64_t first, int64_t count, int64_t stride,
                 double* inputs) const {
  for (int64_t slot = 0; slot < num_slots(); ++slot) {
    double* column = inputs + slot * stride;
    std::fill_n(column, stride, absent_[slot]);
    const int feature = features_[slot];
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
      const int64_t slot = slots_[batch.sparse_features[i]];
      if (slot >= 0) inputs[slot * stride + row] = batch.sparse_values[i];
    }
  }
}

}  // namespace tfbt
