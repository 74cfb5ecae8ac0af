// The one learner: derivatives, histograms, a reduction, splits, and a tree that grows by them.
#pragma once

#include <optional>

#include "core/base/span.h"
#include "core/boost/feature_sampler.h"
#include "core/boost/histogram_cache.h"
#include "core/cpu/logit_cache.h"
#include "core/cpu/row_sampler.h"
#include "core/tree/grower.h"

namespace tfbt {

struct LearnerOptions {
  std::optional<Loss> loss;  // Without one, the caller supplies derivatives.
  bool tree_per_output = false;
  bool full_hessian = false;
  bool counted = false;       // Sum row counts too. Histograms that are added over batches need it.
  bool allow_narrow = false;  // False where weights are so uneven that 16 bits would lose rows.
  Regularisation regularisation;
  GrowthOptions growth;
  FeatureOptions features;
  SamplingOptions sampling;
  double dropout = 0;
  double skip_dropout = 0;
  uint64_t seed = 0;
};

// Where a learner starts. `trees` may end with an unfinished round.
struct LearnerStart {
  std::vector<Kind> kinds;
  std::vector<int32_t> columns;
  std::vector<std::vector<double>> cuts;
  std::vector<int32_t> num_categories;
  std::vector<double> bias;
  std::vector<Tree> trees;
  std::optional<Tree> pattern;  // Splits that every tree starts with.
  int64_t attempt = 0;          // Keys the random draws of the next, or unfinished, round.
};

// The state of the newest round after a step. These trees replace any unfinished ones.
struct RoundUpdate {
  std::vector<Tree> trees;
  int64_t first_node = 0;
  bool finished = false;
  std::vector<float> earlier_weights;  // Empty, unless dropout has changed them.
};

// A round grows one tree, or one for each output, from the same derivatives.
class Learner {
 public:
  static constexpr int kNumSets = 3;  // Set 0 is trained on; the others are only evaluated.

  Learner(LearnerStart start, const LearnerOptions& options, std::shared_ptr<Reducer> reducer);

  const BinMap& bins() const { return ensemble_.grown.bins(); }
  const HistogramLayout& layout() const { return scorer_.layout(); }
  int64_t num_outputs() const { return Size(ensemble_.bias); }

  void Load(int set, int64_t num_rows, int64_t first_row, const Batch& batch,
            const Targets& targets);
  int64_t NumRows(int set);
  // For the training rows; see Rows. Keys must be set before any derivatives are.
  void HashRows(uint64_t* hashes) const { sets_[0].HashContents(hashes); }
  void SetRowKeys(Span<int64_t> keys);
  // `weights` is empty, or reweights the finished trees. With `for_training`, these are the logits
  // at which the next derivatives are due: dropped trees are left out.
  void Logits(int set, Span<float> weights, bool for_training, double* logits);
  // The weighted sum of the native loss.
  double TotalLoss(int set, Span<float> weights);
  // For the training rows, before weighting. `cross` may be empty.
  void SetDerivatives(Span<float> gradients, Span<float> hessians, Span<float> cross);

  // In memory: grows for as long as the present derivatives hold, a whole round or one layer.
  RoundUpdate Boost(float learning_rate);

  // Streaming: the loaded rows' histograms for every leaf of the round, which the caller adds up
  // over batches or workers, and then grows a layer from. Accumulate returns the native loss.
  int64_t NumLeaves();
  double Accumulate(double* histograms);
  RoundUpdate Grow(double* histograms, float learning_rate);
  // Ends the round as it stands.
  RoundUpdate Finish(float learning_rate);

 private:
  Rows& Set(int set);
  void StartRound();
  void DrawDropout();
  uint64_t Key(int purpose, int output = 0) const;
  LogitsView View(Span<float> weights, bool for_training);
  void Derive();
  void WriteStatistics();
  void PrepareTree(int index);
  void GrowInMemory(int index);
  void AddGrower(Tree tree);
  bool FitsPattern(const Tree& tree) const;
  RoundUpdate EndStep(bool grew, float learning_rate);
  float RescaleDropped();

  const LearnerOptions options_;
  const std::shared_ptr<Reducer> reducer_;
  const SplitScorer scorer_;
  const std::optional<Tree> pattern_;
  RunningEnsemble ensemble_;
  FeatureSampler sampler_;
  RowSampler row_sampler_;
  std::vector<Rows> sets_;
  RoundedDerivatives statistics_;
  RowPartition partition_;
  HistogramCache histograms_;

  std::vector<int> rounds_;  // Of each finished tree.
  int64_t num_nodes_ = 0;    // In the finished trees.
  int64_t attempt_;
  std::vector<Grower> round_;
  std::vector<float> dropped_;  // Minus the weight of each dropped tree; empty if none is.
  bool derived_ = false;        // Whether `statistics_` and `training_loss_` are current.
  double training_loss_ = 0;
  double total_rows_ = -1;  // Over all who hold some; negative until the loaded ones are counted.
  // The caller's gradients, Hessians and cross terms, if it has supplied any.
  std::optional<std::array<std::vector<float>, 3>> supplied_;
  int partitioned_ = -1;  // The tree of the round that `partition_` follows.
};

}  // namespace tfbt
