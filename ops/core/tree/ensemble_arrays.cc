#include "core/tree/ensemble_arrays.h"

#include <cmath>

#include "core/base/errors.h"
#include "core/base/span.h"

namespace tfbt {
namespace {

using Arrays = EnsembleArrays<Span>;

void ReadNodes(const Arrays& arrays, const std::vector<Kind>& kinds, int64_t root, int64_t end,
               Tree& tree) {
  std::vector<bool> has_parent(end - root);
  for (int64_t i = root; i < end; ++i) {
    const int32_t* fields = &arrays.nodes[i * Arrays::kNodeFields];
    Node& node = tree.nodes.emplace_back();
    Require(i == root || has_parent[i - root], "Node ", i, " has no parent.");
    Require(fields[0] >= -1 && fields[0] < Size(kinds), "Node ", i, " tests feature ", fields[0],
            ", but there are ", Size(kinds), " features.");
    node.feature = fields[0];
    node.gain = arrays.node_stats[i * Arrays::kStatFields];
    node.cover = arrays.node_stats[i * Arrays::kStatFields + 1];
    if (node.is_leaf()) continue;
    const int64_t left = fields[1];
    Require(left > i && left + 1 < end, "Node ", i, " has left child ", left,
            ", but children must follow their parent within its tree.");
    Require(!has_parent[left - root] && !has_parent[left + 1 - root], "Node ", i,
            " shares a child with another node.");
    has_parent[left - root] = has_parent[left + 1 - root] = true;
    Require(fields[2] == 0 || fields[2] == 1, "Node ", i, " has missing_left = ", fields[2], ".");
    Require(!std::isnan(arrays.thresholds[i]), "Node ", i, " has a NaN threshold.");
    node.left = static_cast<int>(left - root);
    node.missing_left = fields[2];
    node.threshold = arrays.thresholds[i];
  }
}

}  // namespace

std::vector<Tree> ReadTrees(const Arrays& arrays, const std::vector<Kind>& kinds,
                            int64_t num_outputs) {
  const int64_t num_trees = arrays.weights.size(), num_nodes = arrays.thresholds.size();
  CheckOutputs(num_outputs);
  Require(num_nodes == 0 || (arrays.width >= 1 && arrays.width <= num_outputs), "Leaves have ",
          arrays.width, " values, but the model has ", num_outputs, " outputs.");
  Require(arrays.trees.size() == num_trees * Arrays::kTreeFields &&
              arrays.nodes.size() == num_nodes * Arrays::kNodeFields &&
              arrays.node_stats.size() == num_nodes * Arrays::kStatFields &&
              arrays.values.size() == num_nodes * arrays.width,
          "The ensemble's arrays disagree on the number of trees or nodes.");
  for (float value : arrays.values) Require(std::isfinite(value), "A leaf value is ", value, ".");

  std::vector<Tree> trees(num_trees);
  int64_t root = 0, next_key = 0;
  for (int64_t t = 0; t < num_trees; ++t) {
    const int32_t* fields = &arrays.trees[t * Arrays::kTreeFields];
    const int64_t end = t + 1 < num_trees ? fields[Arrays::kTreeFields] : num_nodes;
    Require(fields[0] == root && root < end && end <= num_nodes, "Tree ", t, " spans nodes ",
            fields[0], " to ", end, ", but trees must divide the ", num_nodes, " nodes in order.");
    Require(fields[1] >= 0 && fields[1] + arrays.width <= num_outputs, "Tree ", t,
            " adds to output ", fields[1], ", but the model has ", num_outputs, " outputs.");
    const int64_t step = int64_t{fields[2]} - (t > 0 ? trees[t - 1].round : -1);
    Require(step == 1 || (step == 0 && t > 0), "Tree ", t, " is in round ", fields[2],
            ", but rounds must count up from 0.");
    Require(fields[3] >= 0 && fields[3] < INT32_MAX && (fields[4] == 0 || fields[4] == 1), "Tree ",
            t, " has a bad layer count or finalized flag.");
    Require(t == 0 || (step == 0 ? fields[4] == trees[t - 1].finalized : trees[t - 1].finalized),
            "Only the whole of the last round may be unfinished; see tree ", t, ".");
    Require(std::isfinite(arrays.weights[t]), "Tree ", t, " has weight ", arrays.weights[t], ".");
    Tree& tree = trees[t];
    tree.width = static_cast<int>(arrays.width);
    tree.output = fields[1];
    tree.round = fields[2];
    tree.layers = fields[3];
    tree.finalized = fields[4];
    tree.weight = arrays.weights[t];
    tree.values.assign(arrays.values.data() + root * arrays.width,
                       arrays.values.data() + end * arrays.width);
    ReadNodes(arrays, kinds, root, end, tree);
    for (; next_key < arrays.categories.size(); ++next_key) {
      const int64_t key = arrays.categories[next_key], node = key >> 32, id = key & 0xFFFFFFFF;
      if (node >= end) break;
      Require(node >= root && (next_key == 0 || arrays.categories[next_key - 1] < key),
              "categories must ascend, but entry ", next_key, " does not.");
      Node& owner = tree.nodes[node - root];
      Require(!owner.is_leaf() && kinds[owner.feature] == Kind::kCategory && id < kMaxBins - 2,
              "Node ", node, " cannot test category ", id, ".");
      owner.categories.push_back(static_cast<int32_t>(id));
    }
    root = end;
  }
  Require(root == num_nodes && next_key == arrays.categories.size(),
          "The ensemble has nodes or categories that belong to no tree.");
  return trees;
}

EnsembleArrays<std::vector> WriteTrees(const std::vector<Tree>& trees, int width,
                                       int64_t first_node) {
  EnsembleArrays<std::vector> arrays;
  arrays.width = width;
  for (const Tree& tree : trees) {
    Require(first_node + Size(tree.nodes) <= INT32_MAX, "A model has at most 2^31 - 1 nodes.");
    const int root = static_cast<int>(first_node);
    arrays.trees.insert(arrays.trees.end(),
                        {root, tree.output, tree.round, tree.layers, tree.finalized});
    arrays.weights.push_back(tree.weight);
    arrays.values.insert(arrays.values.end(), tree.values.begin(), tree.values.end());
    for (const Node& node : tree.nodes) {
      arrays.nodes.insert(arrays.nodes.end(),
                          {node.feature, node.is_leaf() ? 0 : root + node.left, node.missing_left});
      arrays.thresholds.push_back(node.threshold);
      arrays.node_stats.insert(arrays.node_stats.end(), {node.gain, node.cover});
      for (int32_t id : node.categories) arrays.categories.push_back(first_node << 32 | id);
      ++first_node;
    }
  }
  return arrays;
}

}  // namespace tfbt
