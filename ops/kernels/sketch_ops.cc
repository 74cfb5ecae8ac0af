// Stateless ops on quantile sketches. A list of sketches is `entries`, float64 [entries, 4], with
// `splits` saying where each feature's begin.
#include <cmath>
#include <cstring>

#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/data/cuts.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

Specs SketchSpec(const std::string& prefix) {
  return {prefix + "entries: double", prefix + "splits: int64"};
}

std::vector<Span<SketchEntry>> ReadSketches(Call& call, const std::string& prefix) {
  const Span<double> numbers = call.Input<double>(prefix + "entries", {Call::kAny, 4});
  const Span<SketchEntry> entries(reinterpret_cast<const SketchEntry*>(numbers.data()),
                                  numbers.size() / 4);
  const Span<int64_t> splits = call.Vector<int64_t>(prefix + "splits");
  CheckSplits(splits, splits.size() - 1, entries.size(), "splits");
  std::vector<Span<SketchEntry>> sketches;
  for (int64_t f = 0; f + 1 < splits.size(); ++f) {
    CheckSketch(sketches.emplace_back(entries.Slice(splits[f], splits[f + 1])));
  }
  return sketches;
}

// Writes where each list begins, and returns their total length.
template <class Lists>
int64_t WriteSplits(Call& call, const std::string& name, const Lists& lists) {
  int64_t* splits = call.Output<int64_t>(name, {Size(lists) + 1});
  splits[0] = 0;
  for (int64_t i = 0; i < Size(lists); ++i) splits[i + 1] = splits[i] + Size(lists[i]);
  return splits[lists.size()];
}

void WriteSketches(Call& call, const std::vector<Sketch>& sketches) {
  const int64_t size = WriteSplits(call, "new_splits", sketches);
  auto* out = reinterpret_cast<SketchEntry*>(call.Output<double>("new_entries", {size, 4}));
  for (const Sketch& sketch : sketches) out = std::copy(sketch.begin(), sketch.end(), out);
}

double ReadEpsilon(Call& call) {
  const double epsilon = call.Scalar<double>("epsilon");
  Require(epsilon >= 0 && epsilon < 1, "epsilon must be in [0, 1); received ", epsilon, ".");
  return epsilon;
}

std::vector<Span<SketchEntry>> ReadSketchesOf(Call& call, const std::vector<Kind>& kinds) {
  auto sketches = ReadSketches(call, "");
  Require(sketches.size() == kinds.size(), "There are ", sketches.size(), " sketches for ",
          kinds.size(), " features.");
  return sketches;
}

void SketchAdd(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const auto sketches = ReadSketchesOf(call, kinds);
  const Batch batch = ReadBatch(call);
  batch.Check(kinds);
  WriteSketches(call, AddToSketches(sketches, kinds, batch, ReadWeights(call, batch.num_rows),
                                    ReadEpsilon(call)));
}
const Op<SketchAdd> sketch_add(
    {"TfbtSketchAdd",
     SketchSpec("") + BatchSpec() +
         Specs{"kinds: int32", "example_weights: float", "epsilon: double"} + ThreadsSpec(),
     SketchSpec("new_")});

void SketchMissed(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const auto sketches = ReadSketchesOf(call, kinds);
  const Batch batch = ReadBatch(call);
  batch.Check(kinds);
  WriteSketches(call, MissedValues(sketches, kinds, batch, call.Scalar<int64_t>("most_values"),
                                   call.Output<bool>("has_missing", {Size(kinds)})));
}
const Op<SketchMissed> sketch_missed(
    {"TfbtSketchMissed",
     SketchSpec("") + BatchSpec() + Specs{"kinds: int32", "most_values: int64"} + ThreadsSpec(),
     SketchSpec("new_") + Specs{"has_missing: bool"}});

void SketchMerge(Call& call) {
  const auto ours = ReadSketches(call, ""), theirs = ReadSketches(call, "other_");
  Require(ours.size() == theirs.size(), "Cannot merge sketches of ", ours.size(), " and ",
          theirs.size(), " features.");
  const double epsilon = ReadEpsilon(call);
  std::vector<Sketch> merged;
  for (size_t f = 0; f < ours.size(); ++f) merged.push_back(Merge(ours[f], theirs[f], epsilon));
  WriteSketches(call, merged);
}
const Op<SketchMerge> sketch_merge({"TfbtSketchMerge",
                                    SketchSpec("") + SketchSpec("other_") +
                                        Specs{"epsilon: double"},
                                    SketchSpec("new_")});

void SketchCuts(Call& call) {
  const int num_quantiles = call.Scalar<int32_t>("num_quantiles");
  Require(num_quantiles >= 2 && num_quantiles < kMaxBins, "num_quantiles must be from 2 to ",
          kMaxBins - 1, "; received ", num_quantiles, ".");
  const double total_weight = call.Scalar<double>("total_weight");
  Require(total_weight >= 0 && std::isfinite(total_weight),
          "total_weight must be finite and not negative; received ", total_weight, ".");
  const auto cuts = ChooseCuts(ReadSketches(call, ""), num_quantiles, total_weight);
  double* out = call.Output<double>("cuts", {WriteSplits(call, "cut_splits", cuts)});
  for (const auto& some : cuts) out = std::copy(some.begin(), some.end(), out);
}
const Op<SketchCuts> sketch_cuts(
    {"TfbtSketchCuts",
     SketchSpec("") + Specs{"num_quantiles: int32", "total_weight: double"} + ThreadsSpec(),
     {"cuts: double", "cut_splits: int64"}});

}  // namespace
}  // namespace tfbt
