// Fuzzes the model validator. Whatever it accepts must predict as a plain walk of its trees does.
#include <algorithm>
#include <cfloat>

#include "core/base/random.h"
#include "core/predict/forest.h"
#include "core/tree/ensemble_arrays.h"
#include "fuzzer.h"

namespace tfbt {
namespace {

// The records of an input, and their fields.
enum Part {
  kHeader,      // outputs, leaf width, rows to predict, an array to cut short
  kKinds,       // kind
  kTrees,       // root, output, round, layers, finalized, weight
  kNodes,       // feature, left, missing_left, threshold, gain and cover, value
  kCategories,  // node, id
};

float ToFloat(double value) {
  return static_cast<float>(std::abs(value) > FLT_MAX ? value * kInfinity : value);
}

std::vector<Tree> Read(const Input& input, const std::vector<Kind>& kinds, int64_t outputs) {
  EnsembleArrays<std::vector> arrays;
  const int64_t width = std::clamp(ToInteger<int32_t>(input[kHeader][0][1]), 0, 20);
  for (int64_t t = 0; t < input[kTrees].size(); ++t) {
    for (int i = 0; i < 5; ++i) arrays.trees.push_back(ToInteger<int32_t>(input[kTrees][t][i]));
    arrays.weights.push_back(ToFloat(input[kTrees][t][5]));
  }
  for (int64_t n = 0; n < input[kNodes].size(); ++n) {
    const double* node = input[kNodes][n];
    for (int i = 0; i < 3; ++i) arrays.nodes.push_back(ToInteger<int32_t>(node[i]));
    arrays.thresholds.push_back(node[3]);
    arrays.node_stats.insert(arrays.node_stats.end(), 2, node[4]);
    for (int k = 0; k < width; ++k) arrays.values.push_back(ToFloat(node[5] + k));
  }
  for (int64_t i = 0; i < input[kCategories].size(); ++i) {
    const double* key = input[kCategories][i];
    arrays.categories.push_back(ToInteger<int64_t>(key[0] * 0x1p32 + key[1]));
  }
  int index = 0;
  const auto cut = [&](auto values) {
    if (input[kHeader][0][3] == ++index && !values.empty()) values.pop_back();
    return Tight(values);
  };
  const EnsembleArrays<std::vector> given{
      cut(arrays.trees),      cut(arrays.weights), cut(arrays.nodes),     cut(arrays.thresholds),
      cut(arrays.node_stats), cut(arrays.values),  cut(arrays.categories)};
  return ReadTrees({given.trees, given.weights, given.nodes, given.thresholds, given.node_stats,
                    given.values, given.categories, width},
                   kinds, outputs);
}

int Walk(const Tree& tree, const std::vector<Kind>& kinds, const double* row) {
  int at = 0;
  while (!tree.nodes[at].is_leaf()) {
    const Node& node = tree.nodes[at];
    const double value = row[node.feature];
    bool left = std::isnan(value) ? node.missing_left : value <= node.threshold;
    if (kinds[node.feature] == Kind::kCategory && !std::isnan(value)) {
      left = std::count(node.categories.begin(), node.categories.end(), value) > 0;
    }
    at = node.left + !left;
  }
  return at;
}

// Values on, beside and far from what the trees test: [rows, features].
std::vector<double> Probes(const Input& input, const std::vector<Kind>& kinds, int64_t rows) {
  std::vector<double> numbers{NAN, 0, kInfinity, -kInfinity}, ids{NAN, 0, 1, 70000};
  for (int64_t n = 0; n < input[kNodes].size(); ++n) {
    const double threshold = input[kNodes][n][3];
    numbers.insert(numbers.end(), {threshold, std::nextafter(threshold, kInfinity)});
  }
  for (int64_t i = 0; i < input[kCategories].size(); ++i) {
    ids.push_back(std::floor(std::abs(input[kCategories][i][1])));
  }
  std::vector<double> values;
  for (int64_t i = 0; i < rows * Size(kinds); ++i) {
    const auto& pool = kinds[i % Size(kinds)] == Kind::kCategory ? ids : numbers;
    values.push_back(pool[Hash(i, rows) % pool.size()]);
  }
  return values;
}

template <class T>
void Compare(const Forest& forest, const std::vector<Tree>& trees, const std::vector<Kind>& kinds,
             std::vector<double> values, int64_t rows) {
  const int64_t width = Size(kinds), outputs = forest.num_outputs();
  std::vector<T> dense;
  std::vector<int64_t> splits{0};
  std::vector<int32_t> features;
  std::vector<double> stored;
  for (int64_t row = 0; row < rows; ++row) {
    for (int f = 0; f < width; ++f) {
      double& value = values[row * width + f];
      // Kernels flush float32 denormals to zero.
      if (sizeof(T) == 4) value = std::abs(value) < FLT_MIN ? 0 : ToFloat(value);
      if (!IsSparse(kinds[f])) {
        dense.push_back(static_cast<T>(value));
      } else if (kinds[f] == Kind::kSparseZero ? value != 0 : !std::isnan(value)) {
        features.push_back(f);
        stored.push_back(value);
      }
    }
    splits.push_back(Size(stored));
  }
  dense = Tight(dense);
  const Batch batch{rows,   Size(dense) / rows, sizeof(T) == 8, dense.data(),
                    splits, features,           stored};
  batch.Check(kinds);
  std::vector<float> weights;
  for (const Tree& tree : trees) weights.push_back(tree.weight);
  std::vector<double> logits(rows * outputs), expected(rows * outputs);
  forest.Predict(batch, std::vector<double>(outputs), weights, logits.data());
  std::vector<int32_t> leaves(rows * Size(trees));
  forest.FindLeaves(batch, Size(trees), leaves.data());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t t = 0; t < Size(trees); ++t) {
      const Tree& tree = trees[t];
      const int leaf = Walk(tree, kinds, values.data() + row * width);
      Expect(leaves[row * Size(trees) + t] == leaf, "a row reaches the leaf that a walk does");
      for (int k = 0; k < tree.width; ++k) {
        expected[row * outputs + tree.output + k] +=
            double{tree.weight} * tree.values[leaf * tree.width + k];
      }
    }
  }
  Expect(logits == expected, "the logits are the sums of the leaves");
}

bool Try(const Input& input) {
  if (input[kHeader].size() == 0) return false;
  const int64_t outputs = ToInteger<int64_t>(input[kHeader][0][0]);
  std::vector<int32_t> codes;
  for (double code : input[kKinds].numbers) codes.push_back(ToInteger<int32_t>(code));
  std::vector<Kind> kinds;
  std::vector<Tree> trees;
  try {
    kinds = ParseKinds(codes);
    trees = Read(input, kinds, outputs);
  } catch (const std::invalid_argument&) {
    return false;
  }
  const Forest forest(trees, kinds, outputs);
  const int rows = std::clamp(ToInteger<int32_t>(input[kHeader][0][2]), 1, outputs > 99 ? 1 : 70);
  const std::vector<double> values = Probes(input, kinds, rows);
  (rows % 2 ? Compare<float> : Compare<double>)(forest, trees, kinds, values, rows);
  return true;
}

// Two trees with tests of every kind, either bushy or one long branch. Or, with `one_feature`, so
// many thresholds on one feature that its bins need two bytes.
Input Seed(int splits, bool bushy, int width, bool one_feature = false) {
  Input input{
      {4, {3, 1.0 * width, 4.0 + splits % 7, 0}}, {1, {0, 1, 0, 2, 3}}, {6, {}}, {6, {}}, {2, {}}};
  const auto add = [&](Part part, std::initializer_list<double> row) {
    input[part].numbers.insert(input[part].numbers.end(), row);
  };
  for (double round : {0, 1}) {
    const double root = input[kNodes].size();
    add(kTrees, {root, 0, round, 1, 1, 0.5});
    for (int n = 0, made = 0; n < 2 * splits + 1; ++n) {
      const bool leaf = made == splits || (!bushy && n % 2);
      const double feature = leaf ? -1 : one_feature ? 0 : made % 5;
      add(kNodes, {feature, leaf ? 0 : root + 1 + 2 * made++, 1.0 * (n % 2), (root + n) / 4 - 1, 1,
                   n / 8.0});
      if (feature == 1) add(kCategories, {root + n, 1, root + n, 2.0 + 9 * n});
    }
  }
  return input;
}

}  // namespace
}  // namespace tfbt

int main(int argc, char** argv) {
  using namespace tfbt;
  return Fuzz(argc, argv,
              {Seed(0, true, 1), Seed(1, true, 1), Seed(2, false, 3), Seed(3, true, 2),
               Seed(5, true, 1), Seed(7, true, 3), Seed(20, false, 1), Seed(140, true, 1, true)},
              Try);
}
