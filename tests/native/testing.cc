#include "testing.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "core/base/random.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

std::vector<std::pair<const char*, void (*)()>>& Tests() {
  static std::vector<std::pair<const char*, void (*)()>> tests;
  return tests;
}

const char* running = "";

}  // namespace

bool AddTest(const char* name, void (*test)()) {
  Tests().emplace_back(name, test);
  return true;
}

void Abort(const char* file, int line, const char* claim) {
  std::fprintf(stderr, "%s:%d: in %s, this does not hold: %s\n", file, line, running, claim);
  std::_Exit(1);
}

bool Refuses(const std::function<void()>& action, const std::string& words) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    return std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

Examples MakeExamples(int64_t first, int64_t count) {
  Examples examples;
  for (int64_t row = first; row < first + count; ++row) {
    const auto draw = [row](int key, int size) {
      return static_cast<int>(Hash(Hash(0, row), key) % size);
    };
    std::vector<double> x(kNumFeatures);
    x[kNumber] = draw(0, 100);
    x[kGappy] = draw(1, 5) == 0 ? NAN : draw(2, 20);
    x[kCategory] = draw(3, 9) == 0 ? NAN : draw(4, kNumCategories);
    x[kFine] = draw(5, 600);
    x[kSparseZero] = draw(6, 4) == 0 ? draw(7, 21) - 10 : 0;
    x[kSparseMissing] = draw(8, 3) == 0 ? draw(9, 10) : NAN;
    const double score = x[kNumber] + 40 * !(x[kGappy] < 8) + 50 * (x[kCategory] == 2) +
                         x[kFine] / 10 + 6 * x[kSparseZero] + 45 * (x[kSparseMissing] > 4);
    examples.push_back({x, 1.0 * (score > 60 + draw(10, 120)), 1.f + draw(11, 3)});
  }
  return examples;
}

Binning MakeBinning(double shift) {
  const auto steps = [shift](double first, double step, int count) {
    std::vector<double> cuts;
    for (int i = 0; i < count; ++i) cuts.push_back(first + shift + i * step);
    return cuts;
  };
  Binning binning;
  binning.kinds = {Kind::kNumber, Kind::kNumber,     Kind::kCategory,
                   Kind::kNumber, Kind::kSparseZero, Kind::kSparseMissing};
  binning.cuts = {steps(5, 5, 18),  steps(0.5, 2, 9), {},
                  steps(1, 2, 290), steps(-8, 2, 9),  steps(1, 2, 4)};
  binning.num_categories = {0, 0, kNumCategories, 0, 0, 0};
  return binning;
}

template <class T>
PackedRows<T>::PackedRows(const std::vector<Kind>& kinds, Span<Example> examples) {
  for (Kind kind : kinds) num_dense_ += !IsSparse(kind);
  for (const Example& example : examples) {
    for (int f = 0; f < Size(kinds); ++f) {
      const double value = example.values[f];
      if (!IsSparse(kinds[f])) {
        dense_.push_back(static_cast<T>(value));
      } else if (kinds[f] == Kind::kSparseZero ? value != 0 : !std::isnan(value)) {
        features_.push_back(f);
        stored_.push_back(value);
      }
    }
    splits_.push_back(Size(stored_));
    labels_.push_back(example.label);
    weights_.push_back(example.weight);
  }
}

template <class T>
Batch PackedRows<T>::batch() const {
  return {Size(labels_), num_dense_, sizeof(T) == 8, dense_.data(), splits_, features_, stored_};
}

template <class T>
Targets PackedRows<T>::targets() const {
  Targets targets;
  targets.labels = labels_;
  targets.label_width = 1;
  targets.weights = weights_;
  return targets;
}

template class PackedRows<float>;
template class PackedRows<double>;

std::shared_ptr<const BinMaps> MakeMaps(Binning binning, const std::vector<Tree>& trees) {
  return std::make_shared<BinMaps>(CoveringMaps(std::move(binning), trees, std::nullopt));
}

std::shared_ptr<const BinnedDataset> MakeDataset(std::shared_ptr<const BinMaps> maps,
                                                 Span<Example> examples, bool trainable,
                                                 const std::optional<FileOptions>& file) {
  BinnedDataset::Builder builder(maps, examples.size(), trainable, file);
  for (int64_t first = 0; builder.dataset() == nullptr; first += kChunkRows) {
    const PackedRows<float> part(
        maps->current.kinds(),
        examples.Slice(first, std::min(first + kChunkRows, examples.size())));
    builder.Add(part.batch(), part.targets());
  }
  return builder.dataset();
}

Tree RandomTree(const Binning& binning, int num_splits, int width, uint64_t key) {
  const auto draw = [&key](int64_t size) { return static_cast<int>((key = Hash(key, 0)) % size); };
  Tree tree;
  tree.nodes.resize(2 * num_splits + 1);
  std::vector<int> leaves{0};
  for (int left = 1; left < Size(tree.nodes); left += 2) {
    Node& node = tree.nodes[std::exchange(leaves[draw(Size(leaves))], left)];
    leaves.push_back(left + 1);
    node.left = left;
    node.feature = draw(Size(binning.kinds));
    node.missing_left = draw(2);
    const std::vector<double>& cuts = binning.cuts[node.feature];
    if (!cuts.empty()) node.threshold = cuts[draw(Size(cuts))];
    for (int id = 0; id < binning.num_categories[node.feature]; ++id) {
      if (id == 1 || draw(2)) node.categories.push_back(id);
    }
  }
  for (int64_t i = 0; i < Size(tree.nodes) * width; ++i) tree.values.push_back(draw(999) / 7.f);
  tree.width = width;
  tree.weight = 0.3f;
  tree.finalized = true;
  return tree;
}

int SlowBin(const Binning& binning, int feature, double value) {
  if (std::isnan(value)) return 0;
  if (binning.kinds[feature] == Kind::kCategory) {
    return value < 0 ? 0 : 1 + std::min<double>(value, binning.num_categories[feature] - 1);
  }
  int bin = 1;
  for (double cut : binning.cuts[feature]) {
    if (value <= cut) break;
    ++bin;
  }
  return bin;
}

bool GoesLeft(const Node& split, const Example& example) {
  const double value = example.values[split.feature];
  if (std::isnan(value)) return split.missing_left;
  if (split.feature != kCategory) return value <= split.threshold;
  return std::count(split.categories.begin(), split.categories.end(), value) > 0;
}

int SlowLeaf(const Tree& tree, const Example& example) {
  int at = 0;
  while (!tree.nodes[at].is_leaf()) at = tree.nodes[at].left + !GoesLeft(tree.nodes[at], example);
  return at;
}

std::vector<double> SlowLogits(const std::vector<Tree>& trees, Span<double> bias,
                               const Examples& examples) {
  std::vector<double> logits;
  for (const Example& example : examples) {
    const auto own = logits.insert(logits.end(), bias.begin(), bias.end());
    for (const Tree& tree : trees) {
      const float* leaf = &tree.values[SlowLeaf(tree, example) * tree.width];
      for (int k = 0; k < tree.width; ++k) own[tree.output + k] += double{tree.weight} * leaf[k];
    }
  }
  return logits;
}

std::vector<double> SlowHistogram(const Binning& binning, const Examples& examples,
                                  const std::vector<int>& rows, int num_lanes,
                                  const std::function<std::vector<double>(int)>& lanes) {
  const BinMap map(binning);
  std::vector<double> histogram(map.total_bins() * num_lanes);
  for (int row : rows) {
    const std::vector<double> added = lanes(row);
    const auto add = [&](int64_t cell) {
      for (int64_t i = 0; i < Size(added); ++i) histogram[cell * num_lanes + i] += added[i];
    };
    add(0);
    for (int f = 0; f < map.num_features(); ++f) {
      const int bin = SlowBin(binning, f, examples[row].values[f]);
      const int absent = binning.kinds[f] == Kind::kSparseZero ? SlowBin(binning, f, 0) : 0;
      if (!IsSparse(binning.kinds[f]) || bin != absent) add(map.offset(f) + bin);
    }
  }
  return histogram;
}

}  // namespace tfbt

int main() {
  using namespace tfbt;
  SetNumThreads(2);
  for (const auto& [name, test] : Tests()) {
    running = name;
    test();
  }
  std::printf("%zu tests passed\n", Tests().size());
  return Tests().empty();
}
