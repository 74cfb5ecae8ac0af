// Prediction, against walking each row down each tree.
#include <cmath>
#include <numeric>

#include "core/predict/background_shap.h"
#include "core/predict/forest.h"
#include "core/predict/shap.h"
#include "testing.h"

namespace tfbt {
namespace {

// Full, numbered layer by layer, and with one test a layer.
Tree ObliviousTree(int depth, int width) {
  Tree tree = RandomTree(MakeBinning(), (1 << depth) - 1, width, 0);
  for (int layer = 0, id = 0; layer <= depth; ++layer) {
    Node test = layer < depth ? RandomTree(MakeBinning(), 1, 1, layer).nodes[0] : Node();
    for (; id < (2 << layer) - 1; ++id) test.left = 2 * id + 1, tree.nodes[id] = test;
  }
  return tree;
}

template <class T>
void CheckForest(int num_rows, int num_outputs) {
  // The sizes lie on both sides of the limits of the vector paths: 64 and 256 leaves.
  std::vector<Tree> trees{ObliviousTree(7, num_outputs)};
  for (int num_splits : {0, 1, 63, 64, 255, 256}) {
    trees.push_back(RandomTree(MakeBinning(), num_splits, num_outputs, num_splits));
  }
  trees.push_back(RandomTree(MakeBinning(0.25), 20, 1, 1));
  trees.back().output = num_outputs - 1;
  Examples examples = MakeExamples(0, num_rows);
  examples[0].values[kCategory] = 77;  // No test names it.
  const std::vector<Kind> kinds = MakeBinning().kinds;
  const PackedRows<T> rows(kinds, examples);
  const Forest forest(trees, kinds, num_outputs);

  const std::vector<double> bias(num_outputs, 1e6);
  std::vector<double> logits(num_rows * num_outputs);
  forest.Predict(rows.batch(), bias, std::vector<float>(trees.size(), trees[0].weight),
                 logits.data());
  CHECK(logits == SlowLogits(trees, bias, examples));
  std::vector<int32_t> leaves(num_rows * trees.size()), expected;
  forest.FindLeaves(rows.batch(), Size(trees), leaves.data());
  for (const Example& example : examples) {
    for (const Tree& tree : trees) expected.push_back(SlowLeaf(tree, example));
  }
  CHECK(leaves == expected);
}

TEST(AForestGivesTheLeavesAndLogitsOfAPlainWalk) {
  for (int num_rows : {1, 17, 1024 + 77}) {
    CheckForest<float>(num_rows, 1);
    CheckForest<double>(num_rows, 3);
  }
}

TEST(ShapleyValuesAddUpAndInteractionsAreSymmetric) {
  constexpr int kRows = 90, kOutputs = 2;
  std::vector<Tree> trees;
  for (int size : {0, 1, 40}) trees.push_back(RandomTree(MakeBinning(), size, kOutputs, size));
  const Examples examples = MakeExamples(0, kRows);
  const std::vector<Kind> kinds = MakeBinning().kinds;
  const PackedRows<double> rows(kinds, examples);
  std::vector<int32_t> players(kinds.size());
  std::iota(players.begin(), players.end(), 0);
  const Walks walks(trees, std::vector<float>(3, trees[0].weight), kinds, players, kOutputs);
  const std::vector<double> logits = SlowLogits(trees, std::vector<double>(kOutputs), examples);
  const int count = Size(players);
  for (int first : {0, 20}) {
    std::vector<double> values((kRows - first) * count * kOutputs), pairs(values.size() * count);
    first ? ExplainAgainst(walks, rows.batch(), first, {values.data(), pairs.data()})
          : ExplainByCovers(walks, rows.batch(), {values.data(), pairs.data()});
    for (int k = 0; k < kOutputs; ++k) {
      double base = first ? 0 : walks.expected()[k];
      for (int row = 0; row < first; ++row) base += logits[row * kOutputs + k] / first;
      for (int row = 0; row < kRows - first; ++row) {
        const auto pair = [&](int a, int b) {
          return pairs[((row * count + a) * count + b) * kOutputs + k];
        };
        double total = base;
        for (int a = 0; a < count; ++a) {
          total += values[(row * count + a) * kOutputs + k];
          for (int b = 0; b < a; ++b) CHECK(pair(a, b) == pair(b, a));
        }
        CHECK(std::abs(total - logits[(first + row) * kOutputs + k]) < 1e-9);
      }
    }
  }
}

}  // namespace
}  // namespace tfbt
