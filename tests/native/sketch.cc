// Fuzzes the sketch reader. Whatever it accepts must merge, and give cuts that can serve as bins.
#include <algorithm>

#include "core/data/bin_map.h"
#include "core/data/cuts.h"
#include "fuzzer.h"

namespace tfbt {
namespace {

// The header holds epsilon, the number of quantiles and the total weight.
enum Part { kHeader, kFirst, kSecond };

Sketch SketchOf(const Records& records) {
  Sketch sketch(records.size());
  for (int64_t i = 0; i < records.size(); ++i) {
    sketch[i] = {records[i][0], records[i][1], records[i][2], records[i][3]};
  }
  return sketch;
}

void CheckCuts(const Sketch& sketch, int num_quantiles, double total_weight) {
  const std::vector<double> cuts = ChooseCuts({sketch}, num_quantiles, total_weight)[0];
  Expect(Size(cuts) < num_quantiles, "there are at most num_quantiles bins");
  for (int64_t i = 0; i < Size(cuts); ++i) {
    Expect(i == 0 ? cuts[i] >= sketch[0].value : cuts[i] > cuts[i - 1], "the cuts ascend");
  }
  const FeatureBins bins(Kind::kNumber, cuts, 0);
  Expect(cuts.empty() || bins.BinOf(sketch[0].value) == 1, "the least value is in the first bin");
}

bool Try(const Input& input) {
  if (input[kHeader].size() == 0) return false;
  const double epsilon = input[kHeader][0][0], total_weight = input[kHeader][0][2];
  const int num_quantiles = std::clamp(ToInteger<int32_t>(input[kHeader][0][1]), 2, kMaxBins - 1);
  if (!(epsilon >= 0 && epsilon < 1 && total_weight >= 0 && total_weight < kInfinity)) return false;
  const Sketch first = SketchOf(input[kFirst]), second = SketchOf(input[kSecond]);
  try {
    CheckSketch(first);
    CheckSketch(second);
  } catch (const std::invalid_argument&) {
    return false;
  }
  const Sketch merged = Merge(first, second, epsilon);
  for (const Sketch* part : {&first, &second}) {
    Expect(part->empty() || (merged.front().value <= part->front().value &&
                             merged.back().value >= part->back().value),
           "a merge keeps the extremes");
  }
  const double values[] = {total_weight, -epsilon, NAN, 0};
  const Batch batch{4, 1, true, values, {}, {}, {}};
  const Sketch added = AddToSketches({first}, {Kind::kNumber}, batch, {}, epsilon)[0];
  for (const Sketch* sketch : {&first, &merged, &added}) {
    CheckCuts(*sketch, num_quantiles, total_weight);
  }
  return true;
}

// Every `heavy`th value is frequent.
Records Exact(int size, double step, int heavy) {
  Records records{4, {}};
  double total = 0;
  for (int i = 0; i < size; ++i) {
    const double weight = i % heavy == 1 ? 30 : 1;
    records.numbers.insert(records.numbers.end(), {(i - 2) * step, weight, total, total + weight});
    total += weight;
  }
  return records;
}

}  // namespace
}  // namespace tfbt

int main(int argc, char** argv) {
  using namespace tfbt;
  return Fuzz(argc, argv,
              {{{3, {0, 2, 5}}, Exact(1, 1, 1), Exact(0, 1, 1)},
               {{3, {0.5, 3, 5}}, Exact(3, 1e38, 1), Exact(2, 1e-40, 2)},
               {{3, {0.2, 4, 40}}, Exact(8, 1, 5), Exact(6, 0.5, 1)},
               {{3, {0.05, 16, 200}}, Exact(40, 0.1, 9), Exact(30, 0.3, 1)}},
              Try);
}
