// Sketches, cuts, bins and data sets.
#include <algorithm>

#include "core/data/copies.h"
#include "core/data/cuts.h"
#include "testing.h"

namespace tfbt {
namespace {

const std::vector<Kind> kKinds = MakeBinning().kinds;

std::vector<Sketch> SketchesOf(Span<Example> examples, double epsilon) {
  const PackedRows<float> rows(kKinds, examples);
  return AddToSketches(std::vector<Span<SketchEntry>>(kNumFeatures), kKinds, rows.batch(),
                       rows.targets().weights, epsilon);
}

template <class Holds>
double WeightWhere(const Examples& examples, int feature, const Holds& holds) {
  double weight = 0;
  for (const Example& example : examples) weight += holds(example.values[feature]) * example.weight;
  return weight;
}

TEST(MergedSketchesBoundTheTrueRanks) {
  const Examples examples = MakeExamples(0, 2000);
  const Span<Example> all(examples);
  constexpr double kEpsilon = 0.05;
  const auto some = SketchesOf(all.Slice(0, 700), kEpsilon);
  const auto others = SketchesOf(all.Slice(700, 2000), kEpsilon);
  for (int f : {kNumber, kGappy, kFine, kSparseZero, kSparseMissing}) {
    const Sketch sketch = Merge(some[f], others[f], kEpsilon);
    const double total = WeightWhere(examples, f, [](double x) { return !std::isnan(x); });
    CHECK(TotalWeight(sketch) == total && Size(sketch) < 200);
    double last = -kInfinity;
    for (const SketchEntry& entry : sketch) {
      const double value = entry.value;
      CHECK(entry.weight <= WeightWhere(examples, f, [=](double x) { return x == value; }));
      CHECK(entry.min_rank <= WeightWhere(examples, f, [=](double x) { return x < value; }));
      CHECK(entry.max_rank >= WeightWhere(examples, f, [=](double x) { return x <= value; }));
      const double gap = WeightWhere(examples, f, [=](double x) { return last < x && x < value; });
      CHECK(gap <= (last == -kInfinity ? 0 : kEpsilon * total));
      last = value;
    }
    CHECK(WeightWhere(examples, f, [=](double x) { return x > last; }) == 0);
  }
}

TEST(CutsShareTheWeightEvenlyOrPartEveryValue) {
  const Examples examples = MakeExamples(0, 4000);
  const std::vector<Sketch> sketches = SketchesOf(examples, 0.001);
  const double total = TotalWeight(sketches[kFine]);
  const auto cuts = ChooseCuts({sketches.begin(), sketches.end()}, 20, total);
  CHECK(Size(cuts[kFine]) == 19);
  for (int i = 0; i < 19; ++i) {
    const double below =
        WeightWhere(examples, kFine, [&](double x) { return x <= cuts[kFine][i]; });
    // One value, which no cut can divide, has about 1 / 600 of the weight.
    CHECK(std::abs(below / total - (i + 1) / 20.0) < 0.005);
  }
  CHECK(Size(cuts[kSparseMissing]) == 9 && cuts[kCategory].empty());
  for (int i = 0; i < 9; ++i) CHECK(Near(cuts[kSparseMissing][i], i + 0.5, 1e-6));
}

template <class T>
void CheckBinsOfNumbers(int num_cuts) {
  Binning binning{{Kind::kNumber}, {{}}, {0}};
  // Tenths lie between float32 values, and halves on them.
  for (int i = 0; i < num_cuts; ++i) binning.cuts[0].push_back((i - 3) / 10.0);
  std::vector<T> values{NAN, INFINITY, -INFINITY, 0};
  for (double cut : binning.cuts[0]) {
    const T near = static_cast<T>(cut);
    if (cut == 0) continue;  // Its neighbours are denormal, which kernels flush to zero.
    values.insert(values.end(), {near, std::nextafter(near, T{99}), std::nextafter(near, T{-99})});
  }
  const FeatureBins bins(Kind::kNumber, binning.cuts[0], 0);
  std::vector<uint16_t> found(values.size());
  uint8_t* bytes = reinterpret_cast<uint8_t*>(found.data());
  bins.Bin(values.data(), 1, Size(values), bytes);
  VisitBins(bytes, bins.bin_bytes(), [&](auto* column) {
    for (int64_t i = 0; i < Size(values); ++i) CHECK(column[i] == SlowBin(binning, 0, values[i]));
  });
}

TEST(ValuesOnAndBesideACutGetTheirBins) {
  for (int num_cuts : {1, 15, 16, 100, 254, 255, 700}) {
    CheckBinsOfNumbers<float>(num_cuts);
    CheckBinsOfNumbers<double>(num_cuts);
  }
}

TEST(ADatasetHoldsEachRowUnderBothMaps) {
  Examples examples = MakeExamples(0, kChunkRows + 300);
  examples[7].values[kCategory] = 99;
  const Binning current = MakeBinning(), earlier = MakeBinning(0.75);
  const auto data =
      MakeDataset(std::make_shared<BinMaps>(BinMaps{BinMap(current), BinMap(earlier)}), examples);
  CHECK(data->num_rows() == Size(examples) && data->table().num_chunks() == 2);
  for (int64_t first : {int64_t{0}, kChunkRows - 200, kChunkRows, kChunkRows + 100}) {
    const RowBlock rows = data->Block(first, 200);
    CHECK(rows.keys == nullptr && rows.offsets == nullptr);
    for (int i = 0; i < 200; ++i) {
      CHECK(rows.labels[i] == examples[first + i].label);
      CHECK(rows.weights[i] == examples[first + i].weight);
    }
    const auto check = [&](const BinnedChunk& chunk, const Binning& binning, int f) {
      alignas(2) uint8_t scratch[400];
      VisitBins(chunk.Column(f, rows.first_in_chunk(), 200, scratch), chunk.bin_bytes(f),
                [&](auto* bins) {
                  for (int i = 0; i < 200; ++i) {
                    CHECK(bins[i] == SlowBin(binning, f, examples[first + i].values[f]));
                  }
                });
    };
    for (int f = 0; f < kNumFeatures; ++f) {
      check(*rows.bins, current, f);
      check(*rows.earlier_bins, earlier, f);
    }
  }
}

TEST(RowsHashAlikeUnlessABinLabelOrWeightDiffers) {
  Examples examples(6, {{7, 3, 1, 4, 0, NAN}, 0, 1});
  examples[1].values[kNumber] = 8;  // In the same bin.
  examples[2].values[kNumber] = 11;
  examples[3].values[kSparseZero] = 5;
  examples[4].label = 1;
  examples[5].weight = 2;
  std::vector<uint64_t> hashes(6);
  MakeDataset(MakeMaps(MakeBinning()), examples)->HashRows(hashes.data());
  CHECK(hashes[0] == hashes[1]);
  std::sort(hashes.begin(), hashes.end());
  CHECK(std::unique(hashes.begin(), hashes.end()) - hashes.begin() == 5);
}

TEST(CopiesAreNumberedInOrder) {
  for (int64_t size : {0, 1, 7, 3000}) {
    std::vector<int64_t> hashes;
    for (int64_t i = 0; i < size; ++i) hashes.push_back(Hash(1, i) % (2 * size) - size);
    std::vector<int32_t> numbers(size, -1);
    NumberCopies(hashes, numbers.data());
    for (int64_t i = 0; i < size; ++i) {
      CHECK(numbers[i] == std::count(hashes.begin(), hashes.begin() + i, hashes[i]));
    }
  }
}

TEST(KeysMakeANewDatasetThatOutlivesTheOldOne) {
  const Examples examples = MakeExamples(0, 3);
  auto plain = MakeDataset(MakeMaps(MakeBinning()), examples);
  const auto keyed = plain->WithKeys(std::vector<int64_t>{9, 8, 7});
  CHECK(&keyed->table() == &plain->table() && plain->Block(0, 3).keys == nullptr);
  CHECK(Refuses([&] { plain->WithKeys(std::vector<int64_t>{1}); }, "1 keys for 3 rows"));
  plain.reset();
  CHECK(keyed->Block(1, 2).keys[1] == RowKey(7));
  CHECK(keyed->Block(1, 2).weights[1] == examples[2].weight);
}

TEST(ABuilderTakesWholeChunksAndThenNoMore) {
  const PackedRows<float> rows(kKinds, MakeExamples(0, 5));
  const auto add = [&](BinnedDataset::Builder builder, int times) {
    return [=, &rows]() mutable {
      for (int i = 0; i < times; ++i) builder.Add(rows.batch(), rows.targets());
    };
  };
  const auto maps = MakeMaps(MakeBinning());
  CHECK(Refuses(add({maps, 10, true}, 1), "multiples of 16384"));
  CHECK(Refuses(add({maps, 4, true}, 1), "the 4 that remain"));
  CHECK(Refuses(add({maps, 5, true}, 2), "has all of its rows"));
}

}  // namespace
}  // namespace tfbt
