// Whole boosters on the CPU back end: alone, sharing a data set, and joined by a reducer.
#include "core/boost/booster.h"

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <thread>

#include "core/base/threads.h"
#include "core/cpu/cpu_backend.h"
#include "core/tree/ensemble_arrays.h"
#include "testing.h"

namespace tfbt {
namespace {

constexpr float kRate = 0.5f;
const std::vector<double> kBias{0.25};
Reducer alone;

BoosterOptions Options(const char* loss = "logistic") {
  BoosterOptions options;
  options.loss.emplace(loss, 1, Span<double>());
  options.regularisation.l2 = 1;
  options.growth.max_depth = 3;
  options.features.columns = {0, 1, 2, 3, 4, 5};
  return options;
}

Booster MakeBooster(std::shared_ptr<const BinMaps> maps, const BoosterOptions& options,
                    std::vector<Tree> trees = {}, Reducer& reducer = alone) {
  BoosterStart start;
  start.maps = std::move(maps);
  start.bias = kBias;
  start.attempt = Size(trees);
  start.trees = std::move(trees);
  return Booster(std::move(start), options, MakeCpuBackend, reducer);
}

void Take(const RoundUpdate& update, std::vector<Tree>& trees) {
  for (int t = 0; t < Size(update.earlier_weights); ++t)
    trees[t].weight = update.earlier_weights[t];
  if (update.finished) trees.insert(trees.end(), update.trees.begin(), update.trees.end());
}

std::vector<Tree> Train(Booster&& booster, const BinnedDataset& data, int num_rounds) {
  std::vector<Tree> trees;
  for (int round = 0; round < num_rounds; ++round) Take(booster.Boost(data, kRate), trees);
  CHECK(Size(trees) == num_rounds);
  return trees;
}

bool AreSame(const std::vector<Tree>& some, const std::vector<Tree>& others) {
  const auto a = WriteTrees(some, 1, 0), b = WriteTrees(others, 1, 0);
  return a.trees == b.trees && a.weights == b.weights && a.nodes == b.nodes &&
         a.thresholds == b.thresholds && a.node_stats == b.node_stats && a.values == b.values &&
         a.categories == b.categories;
}

std::vector<double> LogitsOf(Booster& booster, const BinnedDataset& data,
                             Span<float> weights = {}) {
  std::vector<double> logits(data.num_rows());
  booster.Logits(data, weights, /*for_training=*/false, logits.data());
  return logits;
}

void OnThreads(int count, const std::function<void(int)>& job) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&job, i] {
      SetNumThreads(1 + i % 2);
      job(i);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(EachRoundFitsTheResidualsOfTheLast) {
  const Examples examples = MakeExamples(0, 1500);
  const auto maps = MakeMaps(MakeBinning());
  const auto data = MakeDataset(maps, examples);
  Booster booster = MakeBooster(maps, Options("squared"));
  std::vector<Tree> trees;
  for (int round = 0; round < 3; ++round) {
    const std::vector<double> logits = SlowLogits(trees, kBias, examples);
    const double loss = booster.TotalLoss(*data, {});
    Take(booster.Boost(*data, kRate), trees);
    const Tree& tree = trees.at(round);
    std::vector<double> g(tree.nodes.size()), h(tree.nodes.size());
    double squares = 0;
    for (int row = 0; row < Size(examples); ++row) {
      const Example& example = examples[row];
      const double residual = logits[row] - example.label;
      g[SlowLeaf(tree, example)] += 2 * example.weight * residual;
      h[SlowLeaf(tree, example)] += 2 * example.weight;
      squares += example.weight * residual * residual;
    }
    CHECK(Near(loss, squares, 1e-12) && Size(tree.nodes) == 15);
    for (int id = 7; id < 15; ++id) {
      // Derivatives and values are float32.
      CHECK(Near(tree.values[id], -g[id] / (h[id] + 1), 1e-6) && tree.nodes[id].cover == h[id]);
    }
  }
}

TEST(BinsInAFileGrowTheTreesOfBinsInMemory) {
  Examples examples = MakeExamples(0, kChunkRows + 70);
  const std::vector<Tree> earlier{RandomTree(MakeBinning(0.25), 4, 1, 3)};
  const auto maps = MakeMaps(MakeBinning(), earlier);
  CHECK(maps->earlier.has_value());
  const auto trees_on = [&](const std::optional<FileOptions>& file) {
    return Train(MakeBooster(maps, Options(), earlier), *MakeDataset(maps, examples, true, file),
                 1);
  };
  std::FILE* file = std::tmpfile();
  std::fputs(kBlankBinFile, file);
  std::fflush(file);
  const FileOptions options{fileno(file), /*window_bytes=*/1};
  const std::vector<Tree> expected = trees_on({});
  CHECK(AreSame(trees_on(options), expected));  // It is written,
  CHECK(AreSame(trees_on(options), expected));  // and then only read.
  examples.back().values[kFine] += 1;
  try {
    trees_on(options);
    CHECK(false);
  } catch (const StaleFile&) {
  }
  std::fclose(file);
}

TEST(KeptLogitsFollowDropoutOnAnyNumberOfDatasets) {
  const auto maps = MakeMaps(MakeBinning());
  std::vector<Examples> examples;
  std::vector<std::shared_ptr<const BinnedDataset>> sets;
  for (int i = 0; i < 5; ++i) {
    sets.push_back(MakeDataset(maps, examples.emplace_back(MakeExamples(999 * i, 300)), i == 0));
  }
  BoosterOptions options = Options();
  options.dropout = 0.4;
  Booster booster = MakeBooster(maps, options);
  std::vector<Tree> trees;
  for (int round = 0; round < 6; ++round) {
    Take(booster.Boost(*sets[0], kRate), trees);
    // A new data set may get the address of the one that it replaces, but not its logits.
    sets[4].reset();
    sets[4] = MakeDataset(maps, examples[4] = MakeExamples(50 * round, 100 + 99 * round), false);
    for (int i = 0; i < 5; ++i) {
      CHECK(LogitsOf(booster, *sets[i]) == SlowLogits(trees, kBias, examples[i]));
    }
  }
  CHECK(std::any_of(trees.begin(), trees.end(), [](const Tree& t) { return t.weight < kRate; }));
  for (Tree& tree : trees) tree.weight = 2;
  CHECK(LogitsOf(booster, *sets[1], std::vector<float>(6, 2)) ==
        SlowLogits(trees, kBias, examples[1]));
}

TEST(ABoosterGoesOnFromTreesOfTheSameOrOtherCuts) {
  const Examples examples = MakeExamples(0, 800);
  const auto maps = MakeMaps(MakeBinning());
  const auto data = MakeDataset(maps, examples);
  const std::vector<Tree> all = Train(MakeBooster(maps, Options()), *data, 4);
  std::vector<Tree> trees(all.begin(), all.begin() + 2);
  CHECK(AreSame(Train(MakeBooster(maps, Options(), trees), *data, 2), {all[2], all[3]}));

  CHECK(
      Refuses([&] { MakeBooster(MakeMaps(MakeBinning(0.75)), Options(), trees); }, "not made for"));
  const auto moved = MakeMaps(MakeBinning(0.75), trees);
  CHECK(moved->earlier.has_value());
  const auto rebinned = MakeDataset(moved, examples);
  Booster booster = MakeBooster(moved, Options(), trees);
  Take(booster.Boost(*rebinned, kRate), trees);
  CHECK(Size(trees) == 3 && LogitsOf(booster, *rebinned) == SlowLogits(trees, kBias, examples));
}

TEST(BatchesThatAreGoneAfterEachCallGrowTheTreesOfAllRows) {
  const Examples examples = MakeExamples(0, 900);
  const auto maps = MakeMaps(MakeBinning());
  BoosterOptions options = Options();
  options.counted = true;
  Booster booster = MakeBooster(maps, options);
  std::vector<Tree> trees;
  while (Size(trees) < 2) {
    std::vector<double> sums(booster.NumLeaves() * HistogramSize(booster.bins(), booster.layout()));
    for (int first = 0; first < 900; first += 300) {
      std::vector<double> own(sums.size());
      const Span<Example> batch = Span<Example>(examples).Slice(first, first + 300);
      booster.Accumulate(*MakeDataset(maps, batch), own.data());
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += own[i];
    }
    Take(booster.Grow(sums.data(), kRate), trees);
  }
  CHECK(AreSame(trees, Train(MakeBooster(maps, options), *MakeDataset(maps, examples), 2)));
}

TEST(BoostersThatShareADatasetGrowWhatEachWouldAlone) {
  const Examples examples = MakeExamples(0, 3000);
  std::vector<BoosterOptions> options{Options(), Options("squared"), Options()};
  options[1].sampling.share = 0.5;
  options[2].dropout = 0.5;
  options[2].growth.oblivious = true;
  const auto maps = MakeMaps(MakeBinning());
  const auto shared = MakeDataset(maps, examples);
  std::vector<std::vector<Tree>> found(3);
  OnThreads(3, [&](int i) { found[i] = Train(MakeBooster(maps, options[i]), *shared, 4); });
  for (int i = 0; i < 3; ++i) {
    const auto own = MakeMaps(MakeBinning());
    CHECK(AreSame(found[i], Train(MakeBooster(own, options[i]), *MakeDataset(own, examples), 4)));
    CHECK(!AreSame(found[i], found[(i + 1) % 3]));
  }
}

TEST(ADatasetThatDoesNotMatchIsRefused) {
  Examples examples = MakeExamples(0, 50);
  const auto maps = MakeMaps(MakeBinning());
  const auto refuses = [&](std::shared_ptr<const BinnedDataset> data, const char* words) {
    return Refuses([&] { MakeBooster(maps, Options()).Boost(*data, kRate); }, words);
  };
  CHECK(refuses(MakeDataset(MakeMaps(MakeBinning(1)), examples), "other maps"));
  CHECK(refuses(MakeDataset(maps, examples, /*trainable=*/false), "only for evaluation"));
  for (double label : {double{NAN}, kInfinity, -kInfinity}) {
    examples[20].label = label;
    CHECK(refuses(MakeDataset(maps, examples), "labels must be finite"));
  }
}

// Combines the values of several threads, once all have brought theirs.
class ThreadReducer : public Reducer {
 public:
  explicit ThreadReducer(int num_threads) : num_threads_(num_threads) {}

  void Sum(const std::vector<double*>& arrays, int64_t size) override {
    for (double* array : arrays) Meet(array, size, [](double a, double b) { return a + b; });
  }
  void Combine(std::vector<double>& values, int64_t num_maxima) override {
    Meet(values.data(), num_maxima, [](double a, double b) { return std::max(a, b); });
    Sum({values.data() + num_maxima}, Size(values) - num_maxima);
  }

 private:
  void Meet(double* values, int64_t size, double (*combine)(double, double)) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (!waiting_.empty()) {
      CHECK(size == size_);
      std::transform(values, values + size, waiting_.back(), values, combine);
    }
    size_ = size;
    if (Size(waiting_) + 1 < num_threads_) {
      waiting_.push_back(values);
      const auto is_done = [this, turn = turn_] { return turn_ != turn; };
      CHECK(done_.wait_until(lock, std::chrono::system_clock::now() + std::chrono::minutes(1),
                             is_done));
      return;
    }
    for (double* theirs : waiting_) std::copy_n(values, size, theirs);
    waiting_.clear();
    ++turn_;
    done_.notify_all();
  }

  const int num_threads_;
  std::mutex mutex_;
  std::condition_variable done_;
  std::vector<double*> waiting_;
  int64_t size_ = 0, turn_ = 0;
};

TEST(ShardsJoinedByAReducerGrowTheBytesOfOneHolder) {
  // The whole has enough rows for 16-bit derivatives, and no shard has. One shard is empty.
  const std::vector<int64_t> edges{0, 5001, 5001, 17000};
  Examples examples = MakeExamples(0, edges.back());
  examples[0].weight = 12;  // Alone, its shard would round to a coarser grid than the others.
  const auto maps = MakeMaps(MakeBinning());
  const auto shard = [&](int64_t begin, int64_t end) {
    std::vector<int64_t> keys(end - begin);
    std::iota(keys.begin(), keys.end(), begin);
    return MakeDataset(maps, Span<Example>(examples).Slice(begin, end))->WithKeys(keys);
  };
  const auto whole = shard(0, edges.back());
  std::vector<std::shared_ptr<const BinnedDataset>> shards;
  for (int i = 0; i < 3; ++i) shards.push_back(shard(edges[i], edges[i + 1]));

  std::vector<BoosterOptions> cases(4, Options());
  cases[1].allow_narrow = true;
  cases[1].growth.max_depth = 8;
  cases[1].growth.max_leaves = 10;
  cases[2].sampling.share = 0.7;
  cases[2].growth.oblivious = true;
  cases[3].allow_narrow = cases[3].sampling.by_gradient = true;
  cases[3].sampling.share = 0.5;
  for (const BoosterOptions& options : cases) {
    const std::vector<Tree> expected = Train(MakeBooster(maps, options), *whole, 3);
    ThreadReducer reducer(3);
    OnThreads(3, [&](int i) {
      CHECK(AreSame(Train(MakeBooster(maps, options, {}, reducer), *shards[i], 3), expected));
    });
  }
}

}  // namespace
}  // namespace tfbt
