#include "core/boost/booster.h"

#include <cmath>

#include "core/base/errors.h"
#include "core/base/random.h"

namespace tfbt {
namespace {

void CheckRate(float rate) {
  Require(rate >= 0 && std::isfinite(rate),
          "learning_rate must be finite and not negative; received ", rate, ".");
}

// Takes the next `count` histograms from an array of them.
std::vector<double*> Take(double*& next, int64_t count, int64_t size) {
  std::vector<double*> taken;
  for (; Size(taken) < count; next += size) taken.push_back(next);
  return taken;
}

}  // namespace

Booster::Booster(BoosterStart start, const BoosterOptions& options,
                 const BackendFactory& make_backend, Reducer& reducer)
    : maps_(std::move(start.maps)),
      options_(options),
      bias_(std::move(start.bias)),
      pattern_(std::move(start.pattern)),
      layout_(options.Layout(num_outputs())),
      scorer_(layout_, options.regularisation),
      reducer_(reducer),
      sampler_(bins(), options_.features),
      backend_(make_backend(*maps_, options_, bias_)),
      histograms_(*backend_, reducer, bins()),
      attempt_(start.attempt) {
  const GrowthOptions& growth = options_.growth;
  options_.Check(bins(), num_outputs(), pattern_);
  CheckHistogramMemory(growth.oblivious ? std::ldexp(1, growth.max_depth - 1) : 2, bins(),
                       layout());
  Require(!pattern_ || CanTest(*pattern_, bins()), "The bin maps were not made for this template.");
  Resume(std::move(start.trees));
}

uint64_t Booster::Key(Purpose purpose, int output) const {
  return Hash(Hash(Hash(Hash(0, options_.seed), attempt_), purpose), output);
}

void Booster::Resume(std::vector<Tree> trees) {
  for (Tree& tree : trees) {
    Require(tree.width == layout().outputs, "The model's leaves hold ", tree.width,
            " values, but this multi_class_strategy needs ", layout().outputs, ".");
    const bool on_earlier_bins = tree.finalized && maps_->earlier && CanTest(tree, *maps_->earlier);
    Require(on_earlier_bins || CanTest(tree, bins()),
            "The bin maps were not made for these trees.");
    if (tree.finalized) {
      AddFinished(tree, on_earlier_bins);
    } else {
      Require(tree.output == Size(round_) * tree.width, "The unfinished trees are out of order.");
      sampler_.MarkUsed(tree);
      AddGrower(std::move(tree));
    }
  }
  if (round_.empty()) return;
  Require(Size(round_) * layout().outputs == num_outputs(), "The unfinished round lacks trees.");
  DrawDropout();
}

void Booster::AddFinished(const Tree& tree, bool on_earlier_bins) {
  sampler_.MarkUsed(tree);
  backend_->AddTree(tree, on_earlier_bins);
  weights_.push_back(tree.weight);
  rounds_.push_back(tree.round);
  num_nodes_ += Size(tree.nodes);
}

void Booster::AddGrower(Tree tree) {
  const uint64_t key = Key(kNoiseDraw, tree.output);
  round_.emplace_back(std::move(tree), bins(), options_.features.columns, scorer_, options_.growth,
                      key);
}

void Booster::StartRound() {
  if (!round_.empty()) return;
  const int width = layout().outputs;
  for (int output = 0; output < num_outputs(); output += width) {
    Tree tree;
    tree.nodes = pattern_ ? pattern_->nodes : std::vector<Node>(1);
    tree.layers = pattern_ ? pattern_->layers : 0;
    tree.values.resize(tree.nodes.size() * width);
    tree.width = width;
    tree.output = output;
    tree.round = rounds_.empty() ? 0 : rounds_.back() + 1;
    AddGrower(std::move(tree));
  }
  backend_->StartRound();
  DrawDropout();
}

RoundUpdate Booster::EndLayer(bool grew, float learning_rate) {
  const bool full = std::all_of(round_.begin(), round_.end(), std::mem_fn(&Grower::IsFull));
  if (!grew || full || round_[0].tree().layers >= options_.growth.max_depth) {
    return Finish(learning_rate);
  }
  derived_ = false;
  RoundUpdate update{{}, num_nodes_, false, {}};
  for (Grower& grower : round_) {
    // A whole tree counts for nothing until it is finished, so all its layers see one gradient.
    grower.tree().weight = options_.growth.layer_by_layer ? learning_rate : 0;
    update.trees.push_back(grower.tree());
  }
  return update;
}

RoundUpdate Booster::Finish(float learning_rate) {
  CheckRate(learning_rate);
  RoundUpdate update{{}, num_nodes_, true, {}};
  for (Grower& grower : round_) {
    if (options_.growth.post_prune) grower.Prune();
    if (pattern_) grower.FillCovers();
    if (grower.tree().nodes.size() > 1 || KeepsRoots())
      update.trees.push_back(std::move(grower.tree()));
  }
  sampler_.EndRound();
  float weight = learning_rate;
  if (!update.trees.empty() && !dropped_.empty()) {
    weight = RescaleDropped();
    update.earlier_weights = weights_;
  }
  for (Tree& tree : update.trees) {
    tree.weight = weight;
    tree.finalized = true;
    AddFinished(tree, /*on_earlier_bins=*/false);
  }
  round_.clear();
  dropped_.clear();
  derived_ = false;
  ++attempt_;
  return update;
}

void Booster::DrawDropout() {
  if (!(options_.dropout > 0) || Chance(Key(kSkipDraw), options_.skip_dropout)) return;
  for (size_t t = 0; t < rounds_.size(); ++t) {
    if (!Chance(Hash(Key(kDropDraw), rounds_[t]), options_.dropout)) continue;
    dropped_.resize(rounds_.size());
    dropped_[t] = -weights_[t];
    derived_ = false;
  }
}

// With k rounds of total weight W dropped, they shrink by k / (k + 1). Returns W / (k + 1).
float Booster::RescaleDropped() {
  double count = 0, total = 0;
  for (size_t t = 0; t < dropped_.size(); ++t) {
    if (dropped_[t] != 0 && (t == 0 || rounds_[t] != rounds_[t - 1])) ++count, total -= dropped_[t];
  }
  for (size_t t = 0; t < dropped_.size(); ++t) {
    if (dropped_[t] != 0) weights_[t] *= count / (count + 1);
  }
  backend_->ForgetLogits();
  return static_cast<float>(total / (count + 1));
}

void Booster::CheckMatch(const BinnedDataset& data) const {
  Require(&data.maps() == maps_.get(), "The data set was binned by other maps than the booster's.");
  Require(data.offset_width() == 0 || data.offset_width() == num_outputs(),
          "logit_offsets must have ", num_outputs(), " columns; received ", data.offset_width(),
          ".");
  if (!options_.loss) return;
  Require(data.label_width() == options_.loss->label_width(), "labels must have ",
          options_.loss->label_width(), " columns; received ", data.label_width(), ".");
  options_.loss->CheckLabels(data.label_range());
}

void Booster::TrainOn(const BinnedDataset& data) {
  if (TrainsOn(data)) return;
  CheckMatch(data);
  Require(data.is_trainable(), "This data set was made only for evaluation.");
  backend_->TrainOn(data);
  training_ = data.weak_from_this();
  derived_ = false;
  total_rows_ = -1;
}

WeightedTrees Booster::Weighted(Span<float> weights, bool for_training) {
  Require(weights.empty() || weights.size() == Size(weights_), "tree_weights has ", weights.size(),
          " entries, but there are ", Size(weights_), " finished trees.");
  WeightedTrees trees;
  trees.lasting = weights.empty();
  trees.weights = trees.lasting ? Span<float>(weights_) : weights;
  if (for_training) {
    StartRound();
    trees.dropped = dropped_;
  }
  for (const Grower& grower : round_) {
    if (grower.tree().weight != 0) trees.unfinished.push_back(&grower.tree());
  }
  return trees;
}

void Booster::Logits(const BinnedDataset& data, Span<float> weights, bool for_training,
                     double* logits) {
  CheckMatch(data);
  backend_->Logits(data, Weighted(weights, for_training), logits);
}

double Booster::TotalLoss(const BinnedDataset& data, Span<float> weights) {
  Require(options_.loss.has_value(), "This booster has no native loss.");
  CheckMatch(data);
  // The same pass then gives the next round its derivatives.
  if (TrainsOn(data) && weights.empty() && !(options_.dropout > 0)) {
    Derive();
    return training_loss_;
  }
  return backend_->TotalLoss(data, Weighted(weights, /*for_training=*/false));
}

void Booster::Derive() {
  StartRound();
  if (derived_) return;
  Require(options_.loss.has_value(), "Without a native loss, each step needs derivatives.");
  training_loss_ = backend_->Derive(Weighted({}, /*for_training=*/true), Key(kRowDraw));
  derived_ = true;
}

void Booster::SetDerivatives(const BinnedDataset& data, Span<float> gradients, Span<float> hessians,
                             Span<float> cross) {
  Require(!options_.loss, "A booster with a native loss takes no derivatives.");
  const int64_t num_rows = data.num_rows(), outputs = num_outputs(),
                num_cross = layout().num_cross();
  Require(gradients.size() == num_rows * outputs && hessians.size() == num_rows * outputs &&
              (cross.empty() || cross.size() == num_rows * num_cross),
          "Derivatives must have ", outputs, " outputs and ", num_cross,
          " cross terms for each of ", num_rows, " rows.");
  TrainOn(data);
  StartRound();
  backend_->SetDerivatives(
      {gradients.data(), hessians.data(), cross.empty() ? nullptr : cross.data()}, Key(kRowDraw));
  derived_ = true;
}

HistogramLayout Booster::StartTree(const BinnedDataset& data, int index) {
  if (total_rows_ < 0) {
    double totals[] = {static_cast<double>(data.num_rows()), 1};
    reducer_.Sum({totals}, 2);
    total_rows_ = totals[0];
    histograms_.set_shared(totals[1] > 1);
  }
  return backend_->StartTree(index, total_rows_, reducer_);
}

RoundUpdate Booster::Boost(const BinnedDataset& data, float learning_rate) {
  CheckRate(learning_rate);
  TrainOn(data);
  Derive();
  bool grew = false;
  for (int index = 0; index < Size(round_); ++index) {
    const size_t before = round_[index].tree().nodes.size();
    scorer_ = SplitScorer(StartTree(data, index), options_.regularisation);
    GrowTree(index);
    grew |= round_[index].tree().nodes.size() > before;
  }
  return options_.growth.layer_by_layer ? EndLayer(grew, learning_rate) : Finish(learning_rate);
}

void Booster::GrowTree(int index) {
  Grower& grower = round_[index];
  const Tree& tree = grower.tree();
  const GrowthOptions& growth = options_.growth;
  histograms_.Start(scorer_.layout(),
                    growth.oblivious ? 0 : 2 * options_.regularisation.min_examples);
  grower.ForgetNoiseLevel();
  const bool best_first = growth.max_leaves > 0 && !growth.layer_by_layer;
  for (int first_new = 0;;) {
    // On the same derivatives and features, a leaf that could not be split still cannot.
    const bool retries = sampler_.varies_by_level() && !best_first;
    std::vector<int> leaves = grower.Leaves();
    const auto is_settled = [&](int leaf) {
      return (!retries && leaf < first_new) || grower.depth(leaf) >= growth.max_depth;
    };
    leaves.erase(std::remove_if(leaves.begin(), leaves.end(), is_settled), leaves.end());
    first_new = static_cast<int>(tree.nodes.size());
    const bool last = !best_first && (growth.layer_by_layer || tree.layers + 1 >= growth.max_depth);
    const std::vector<int> features = sampler_.Allowed(Key(kFeatureDraw, index), tree.layers);
    histograms_.ForLeaves(
        tree, leaves, growth.oblivious,
        [&](const std::vector<int>& some, const std::vector<double*>& histograms) {
          grower.Consider(some, histograms, features, FitsLeaves(tree));
        },
        [&](int leaf) {
          return !last && grower.MaySplit(leaf) && grower.depth(leaf) + 1 < growth.max_depth;
        });
    const bool grew = best_first ? grower.ApplyBestFirst() : grower.ApplyLayer();
    sampler_.MarkUsed(tree);
    if (!grew || last) break;
  }
}

bool Booster::FitsLeaves(const Tree& tree) const {
  return pattern_ ? tree.layers == pattern_->layers : KeepsRoots() && tree.nodes.size() == 1;
}

int64_t Booster::NumLeaves() {
  StartRound();
  int64_t count = 0;
  for (const Grower& grower : round_) count += Size(grower.Leaves());
  CheckHistogramMemory(static_cast<double>(count), bins(), layout());
  return count;
}

double Booster::Accumulate(const BinnedDataset& data, double* histograms) {
  Require(!(options_.allow_narrow && options_.counted),
          "Counts are added over batches only without allow_narrow.");
  TrainOn(data);
  Derive();
  for (int index = 0; index < Size(round_); ++index) {
    StartTree(data, index);
    backend_->Partition(round_[index].tree());
    const std::vector<int> leaves = round_[index].Leaves();
    backend_->BuildHistograms(leaves,
                              Take(histograms, Size(leaves), HistogramSize(bins(), layout())));
  }
  return training_loss_;
}

RoundUpdate Booster::Grow(double* histograms, float learning_rate) {
  CheckRate(learning_rate);
  StartRound();
  HistogramLayout pooled = layout_;
  pooled.pooled = true;
  scorer_ = SplitScorer(pooled, options_.regularisation);
  bool grew = false;
  for (int index = 0; index < Size(round_); ++index) {
    Grower& grower = round_[index];
    const std::vector<int> leaves = grower.Leaves();
    grower.ForgetNoiseLevel();
    grower.Consider(leaves, Take(histograms, Size(leaves), HistogramSize(bins(), layout())),
                    sampler_.Allowed(Key(kFeatureDraw, index), grower.tree().layers),
                    FitsLeaves(grower.tree()));
    grew |= grower.ApplyLayer();
    sampler_.MarkUsed(grower.tree());
  }
  return EndLayer(grew, learning_rate);
}

}  // namespace tfbt
