// Trains and predicts from several threads at once, for the sanitizers to watch. Exits with 0 if
// every result equals that of one thread. The digest of the models is for comparing compilers.
#include "core/base/threads.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <thread>

#include "core/base/random.h"
#include "core/boost/booster.h"
#include "core/cpu/cpu_backend.h"
#include "core/data/cuts.h"
#include "core/predict/forest.h"
#include "core/tree/ensemble_arrays.h"

namespace tfbt {
namespace {

const std::vector<Kind> kKinds{Kind::kNumber, Kind::kNumber, Kind::kCategory, Kind::kSparseZero,
                               Kind::kSparseMissing};
constexpr int kDense = 3, kCategories = 40;

struct Chunk {
  Chunk(int64_t first, int64_t count, int classes) {
    for (int64_t row = first; row < first + count; ++row) {
      const float a = Hash(row, 0) % 1000, b = Hash(row, 1) % 50, id = Hash(row, 2) % kCategories;
      dense.insert(dense.end(), {a, row % 7 ? b : NAN, id});
      for (int feature = kDense; feature < Size(kKinds); ++feature) {
        if (Hash(row, feature) % 4) continue;
        features.push_back(feature);
        stored.push_back(a - 10 * b);
      }
      splits.push_back(Size(stored));
      labels.push_back((int{a > 500} + int{b > 20} + static_cast<int>(id) % 2) % classes);
    }
  }
  Batch batch() const {
    return {Size(labels), kDense, false, dense.data(), splits, features, stored};
  }

  std::vector<float> dense;
  std::vector<int64_t> splits{0};
  std::vector<int32_t> features;
  std::vector<double> stored, labels;
};

struct Job {
  int64_t rows;
  int outputs;
  int num_quantiles;
  bool streaming;
  void (*set)(BoosterOptions&);
};

const Job kJobs[] = {
    {36000, 1, 255, false, [](BoosterOptions& options) { options.allow_narrow = true; }},
    {17000, 1, 600, false,
     [](BoosterOptions& options) {
       options.sampling.share = 0.7;
       options.dropout = 0.5;
       options.growth.categories.sets = true;
       options.growth.post_prune = true;
     }},
    {5000, 3, 32, false, [](BoosterOptions& options) { options.full_hessian = true; }},
    {5000, 3, 32, false,
     [](BoosterOptions& options) {
       options.tree_per_output = true;
       options.growth.oblivious = true;
       options.features.fraction_per_level = 0.6;
     }},
    {17000, 1, 64, false,
     [](BoosterOptions& options) {
       options.growth.max_depth = 12;
       options.growth.max_leaves = 20;
       options.growth.split_noise = 1;
     }},
    {5000, 3, 32, true,
     [](BoosterOptions& options) { options.counted = options.growth.layer_by_layer = true; }},
};

std::vector<Tree> Train(const Job& job) {
  const int classes = std::max(job.outputs, 2);
  const std::vector<Sketch> sketches =
      AddToSketches(std::vector<Span<SketchEntry>>(kKinds.size()), kKinds,
                    Chunk(0, 3000, classes).batch(), {}, 1e-4);
  Binning binning;
  binning.kinds = kKinds;
  binning.cuts = ChooseCuts({sketches.begin(), sketches.end()}, job.num_quantiles, 3000);
  binning.num_categories = {0, 0, kCategories, 0, 0};
  BoosterStart start;
  start.maps = std::make_shared<BinMaps>(CoveringMaps(binning, {}, std::nullopt));
  start.bias.assign(job.outputs, 0);
  BoosterOptions options;
  options.loss.emplace(job.outputs > 1 ? "softmax" : "logistic", job.outputs, Span<double>());
  options.regularisation.l2 = 1;
  options.growth.max_depth = 4;
  options.features.columns = {0, 1, 2, 3, 4};
  job.set(options);
  Reducer alone;
  Booster booster(start, options, MakeCpuBackend, alone);
  BinnedDataset::Builder builder(start.maps, job.rows, /*trainable=*/true);
  const Chunk rows(0, job.rows, classes);
  builder.Add(rows.batch(), {rows.labels, 1, {}, {}, 0});
  const BinnedDataset& data = *builder.dataset();
  const auto step = [&] {
    if (!job.streaming) return booster.Boost(data, 0.3f);
    std::vector<double> sums(booster.NumLeaves() * booster.bins().total_bins() *
                             booster.layout().lanes());
    booster.Accumulate(data, sums.data());
    return booster.Grow(sums.data(), 0.3f);
  };
  std::vector<Tree> trees;
  for (int rounds = 0; rounds < 2;) {
    const RoundUpdate update = step();
    if (update.finished) trees.insert(trees.end(), update.trees.begin(), update.trees.end());
    rounds += update.finished;
  }
  const auto arrays = WriteTrees(trees, booster.layout().outputs, 0);
  return ReadTrees({arrays.trees, arrays.weights, arrays.nodes, arrays.thresholds,
                    arrays.node_stats, arrays.values, arrays.categories, arrays.width},
                   kKinds, job.outputs);
}

std::vector<double> Predict(const Forest& forest, const Chunk& chunk) {
  std::vector<double> logits(chunk.labels.size() * forest.num_outputs());
  forest.Predict(chunk.batch(), std::vector<double>(forest.num_outputs()),
                 std::vector<float>(forest.num_trees(), 1), logits.data());
  return logits;
}

uint64_t Digest(const Job& job, uint64_t digest) {
  const auto arrays = WriteTrees(Train(job), job.outputs, 0);
  const auto add = [&digest](const auto& values) {
    for (const auto value : values) {
      uint64_t bits = 0;
      std::memcpy(&bits, &value, sizeof value);
      digest = Hash(digest, bits);
    }
  };
  add(arrays.trees), add(arrays.weights), add(arrays.nodes), add(arrays.thresholds);
  add(arrays.node_stats), add(arrays.values), add(arrays.categories);
  return digest;
}

// Two threads train while four predict from one forest, and all of them compete for the pool.
bool AgreesWithOneThread(const Job& job) {
  const Chunk probe(0, 5001, 2);
  SetNumThreads(1);
  const Forest shared(Train(job), kKinds, job.outputs);
  const std::vector<double> expected = Predict(shared, probe);
  std::vector<std::vector<double>> results(6);
  std::vector<std::thread> threads;
  for (int i = 0; i < Size(results); ++i) {
    threads.emplace_back([&, i] {
      SetNumThreads(3 + i % 2);
      results[i] =
          i < 2 ? Predict(Forest(Train(job), kKinds, job.outputs), probe) : Predict(shared, probe);
    });
  }
  for (std::thread& thread : threads) thread.join();
  const bool learned = std::count(expected.begin(), expected.end(), 0.0) < Size(expected);
  return learned && std::count(results.begin(), results.end(), expected) == Size(results);
}

}  // namespace
}  // namespace tfbt

int main() {
  using namespace tfbt;
  uint64_t digest = 0;
  for (const Job& job : kJobs) {
    digest = Digest(job, digest);
    if (AgreesWithOneThread(job)) continue;
    std::printf("job %d learned nothing, or depends on the threads\n", int(&job - kJobs));
    return 1;
  }
  std::printf("the same results as one thread, no fault; digest %016llx\n",
              static_cast<unsigned long long>(digest));
}
