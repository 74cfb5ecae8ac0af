// The one learner: derivatives, histograms, a reduction, splits, and a tree that grows by them.
#pragma once

#include "core/base/span.h"
#include "core/boost/backend.h"
#include "core/boost/histogram_cache.h"

namespace tfbt {

// The model that a booster goes on from.
struct BoosterStart {
  std::shared_ptr<const BinMaps> maps;  // They must cover the trees and the pattern.
  std::vector<double> bias;
  std::vector<Tree> trees;      // They may end with an unfinished round.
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
//
// Each call that needs rows is handed a data set, made with the booster's own maps. It need only
// live until the call returns; while it does live, the work done on it is not repeated.
class Booster {
 public:
  // `reducer` must outlive the booster.
  Booster(BoosterStart start, const BoosterOptions& options, const BackendFactory& make_backend,
          Reducer& reducer);
  Booster(const Booster&) = delete;

  const BoosterOptions& options() const { return options_; }
  const BinMap& bins() const { return maps_->current; }
  const HistogramLayout& layout() const { return layout_; }
  int64_t num_outputs() const { return Size(bias_); }

  // `weights` is empty, or reweights the finished trees. With `for_training`, these are the logits
  // at which the next derivatives are due: dropped trees are left out.
  void Logits(const BinnedDataset& data, Span<float> weights, bool for_training, double* logits);
  // The weighted sum of the native loss.
  double TotalLoss(const BinnedDataset& data, Span<float> weights);
  // Without a native loss, before each Boost or Accumulate. They are not yet weighted, and `cross`
  // may be empty.
  void SetDerivatives(const BinnedDataset& data, Span<float> gradients, Span<float> hessians,
                      Span<float> cross);

  // Where all rows are at hand: grows for as long as the present derivatives hold, a whole round or
  // one layer.
  RoundUpdate Boost(const BinnedDataset& data, float learning_rate);

  // Where they come in batches: Accumulate gives a batch's histograms for each of the round's
  // leaves, and its native loss. The caller adds those up, and then grows a layer from the sums.
  int64_t NumLeaves();
  double Accumulate(const BinnedDataset& data, double* histograms);
  RoundUpdate Grow(double* histograms, float learning_rate);

  // Ends the round as it stands.
  RoundUpdate Finish(float learning_rate);

 private:
  enum Purpose { kRowDraw, kFeatureDraw, kSkipDraw, kDropDraw, kNoiseDraw };
  uint64_t Key(Purpose purpose, int output = 0) const;

  void Resume(std::vector<Tree> trees);
  void AddFinished(const Tree& tree, bool on_earlier_bins);
  void AddGrower(Tree tree);
  void StartRound();
  RoundUpdate EndLayer(bool grew, float learning_rate);
  void DrawDropout();
  float RescaleDropped();

  void CheckMatch(const BinnedDataset& data) const;
  bool TrainsOn(const BinnedDataset& data) const { return training_.lock().get() == &data; }
  void TrainOn(const BinnedDataset& data);
  WeightedTrees Weighted(Span<float> weights, bool for_training);
  void Derive();
  HistogramLayout StartTree(const BinnedDataset& data, int index);

  void GrowTree(int index);
  bool KeepsRoots() const { return options_.loss && options_.loss->moves_without_splits(); }
  // Whether the leaves have yet to get their values, as a template's have, and a kept root.
  bool FitsLeaves(const Tree& tree) const;

  const std::shared_ptr<const BinMaps> maps_;
  const BoosterOptions options_;
  const std::vector<double> bias_;
  const std::optional<Tree> pattern_;
  const HistogramLayout layout_;
  SplitScorer scorer_;  // For the histograms at hand, whose layout may have a tag or be pooled.
  Reducer& reducer_;
  FeatureSampler sampler_;
  const std::unique_ptr<Backend> backend_;
  HistogramCache histograms_;

  // The finished trees.
  std::vector<float> weights_;
  std::vector<int> rounds_;
  int64_t num_nodes_ = 0;

  // The round that is growing.
  int64_t attempt_;
  std::vector<Grower> round_;
  std::vector<float> dropped_;  // Minus the weight of each dropped tree; empty if none is.

  // The rows that were last trained on.
  std::weak_ptr<const BinnedDataset> training_;
  bool derived_ = false;  // Whether the back end's derivatives and `training_loss_` are current.
  double training_loss_ = 0;
  double total_rows_ = -1;  // Over all who hold some; negative until they are counted.
};

}  // namespace tfbt
