#include "core/boost/booster.h"

#include <cfloat>
#include <cmath>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

constexpr int kMaxDepth = 64;
enum Purpose { kRowDraw, kFeatureDraw, kSkipDraw, kDropDraw, kNoiseDraw };

HistogramLayout LayoutOf(const LearnerOptions& options, int64_t num_outputs) {
  CheckOutputs(num_outputs);
  Require(!(options.tree_per_output && options.full_hessian),
          "A tree per output cannot use a full Hessian.");
  return {options.tree_per_output ? 1 : static_cast<int>(num_outputs), options.full_hessian,
          options.counted};
}

// The training bins cover the tests of the trees that are yet to be partitioned on them.
RunningEnsemble EnsembleOf(const LearnerStart& start) {
  Require(
      start.cuts.size() == start.kinds.size() && start.num_categories.size() == start.kinds.size(),
      "cuts and num_categories must have an entry for each feature.");
  std::vector<Tree> finished;
  std::vector<float> weights;
  std::vector<const Tree*> unfinished;
  if (start.pattern) unfinished.push_back(&*start.pattern);
  for (const Tree& tree : start.trees) {
    if (tree.finalized) {
      finished.push_back(tree);
      weights.push_back(tree.weight);
    } else {
      unfinished.push_back(&tree);
    }
  }
  const int64_t outputs = Size(start.bias);
  Forest grown(CoveringBins(start.kinds, start.cuts, start.num_categories, unfinished), outputs);
  // Trees that can run on the training bins spare the rows a second binning.
  const auto runs = [&](const Tree& tree) { return CanTest(tree, grown.bins()); };
  if (std::all_of(finished.begin(), finished.end(), runs)) {
    for (const Tree& tree : finished) grown.Append(tree);
    finished.clear();
  }
  return {Forest(finished, start.kinds, outputs), std::move(grown), start.bias, weights};
}

std::vector<Rows> SetsOf(const RunningEnsemble& ensemble, bool sampled) {
  std::vector<Rows> sets;
  sets.reserve(Learner::kNumSets);
  for (int set = 0; set < Learner::kNumSets; ++set) {
    sets.emplace_back(ensemble, set == 0, set == 0 && sampled);
  }
  return sets;
}

void CheckOptions(const LearnerOptions& options, const std::optional<Tree>& pattern,
                  const BinMap& bins, int64_t num_outputs) {
  const GrowthOptions& growth = options.growth;
  Require(growth.scales.empty() || Size(growth.scales) == num_outputs,
          "output_scales must be empty, or have a row for each output.");
  for (const OutputScale& scale : growth.scales) {
    Require(std::min(scale.gradient, scale.hessian) >= FLT_MIN &&
                scale.gradient + scale.hessian <= FLT_MAX && scale.max_step > 0,
            "output_scales must be positive, and within float32's range.");
  }
  Require(growth.max_depth >= 1 && growth.max_depth <= kMaxDepth,
          "max_tree_depth must be from 1 to ", kMaxDepth, "; received ", growth.max_depth, ".");
  Require(!growth.oblivious || (!growth.post_prune && growth.max_depth <= 16),
          "Oblivious trees cannot be post-pruned, and have at most 16 layers.");
  Require(!pattern || pattern->layers < growth.max_depth,
          "each_tree_start must be shallower than max_tree_depth.");
  Require(growth.max_leaves == 0 || (growth.max_leaves >= 2 && !growth.oblivious),
          "max_leaves must be at least 2, and is not for oblivious trees.");
  Require(growth.split_noise >= 0 && growth.split_noise <= 100,
          "split_noise must be in [0, 100]; received ", growth.split_noise, ".");
  const std::vector<int32_t>& directions = growth.constraints.directions;
  Require(directions.empty() || (Size(directions) == bins.num_features() &&
                                 std::all_of(directions.begin(), directions.end(),
                                             [](int32_t d) { return d >= -1 && d <= 1; })),
          "directions must be empty, or hold -1, 0 or 1 for each feature.");
  Require(growth.weight_unit > 0 && std::isfinite(growth.weight_unit),
          "weight_unit must be positive and finite; received ", growth.weight_unit, ".");
  for (double chance : {options.dropout, options.skip_dropout}) {
    Require(chance >= 0 && chance <= 1, "A dropout chance must be in [0, 1]; received ", chance,
            ".");
  }
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    Require(bins.kinds()[feature] != Kind::kCategory || bins.num_bins(feature) < kMaxBins,
            "Training takes at most ", kMaxBins - 2, " categories in a feature.");
  }
  if (!pattern) return;
  Require(!growth.oblivious, "Oblivious trees cannot start from a template.");
  for (const Node& node : pattern->nodes) {
    Require(node.is_leaf() || directions.empty() || directions[node.feature] == 0,
            "A template cannot test a monotone feature.");
  }
}

// The result is in storage of the calling thread.
Derivatives Scaled(const Derivatives& given, int64_t count, const std::vector<OutputScale>& scales,
                   int64_t num_cross) {
  if (scales.empty()) return given;
  const int64_t outputs = Size(scales);
  thread_local Buffer<float> storage;
  float* gradients = storage.Reserve(count * (2 * outputs + num_cross));
  float *hessians = gradients + count * outputs, *cross = hessians + count * outputs;
  const auto scale = [count](const float* from, float* to, int64_t width, int64_t k, float factor) {
    for (int64_t i = 0; i < count; ++i) to[i * width + k] = from[i * width + k] * factor;
  };
  for (int64_t k = 0, pair = 0; k < outputs; ++k) {
    scale(given.gradients, gradients, outputs, k, scales[k].gradient);
    scale(given.hessians, hessians, outputs, k, scales[k].hessian);
    for (int64_t j = k + 1; given.cross && num_cross > 0 && j < outputs; ++j) {
      scale(given.cross, cross, num_cross, pair++,
            std::sqrt(scales[k].hessian * scales[j].hessian));
    }
  }
  return {gradients, hessians, given.cross ? cross : nullptr};
}

void CheckRate(float rate) {
  Require(rate >= 0 && std::isfinite(rate),
          "learning_rate must be finite and not negative; received ", rate, ".");
}

}  // namespace

Learner::Learner(LearnerStart start, const LearnerOptions& options,
                 std::shared_ptr<Reducer> reducer)
    : options_(options),
      reducer_(std::move(reducer)),
      scorer_(LayoutOf(options, Size(start.bias)), options.regularisation),
      pattern_(start.pattern),
      ensemble_(EnsembleOf(start)),
      sampler_(bins(), start.columns, options.features),
      row_sampler_(options.sampling),
      sets_(SetsOf(ensemble_, row_sampler_.is_active())),
      statistics_(layout(), static_cast<int>(num_outputs() / layout().outputs),
                  options.allow_narrow),
      partition_(sets_[0].table()),
      histograms_(sets_[0].table(), statistics_, partition_, *reducer_),
      attempt_(start.attempt) {
  const GrowthOptions& growth = options_.growth;
  CheckOptions(options_, pattern_, bins(), num_outputs());
  CheckHistogramMemory(growth.oblivious ? std::ldexp(1, growth.max_depth - 1) : 2, bins(),
                       layout());
  for (Tree& tree : start.trees) {
    Require(tree.width == layout().outputs, "The model's leaves hold ", tree.width,
            " values, but this multi_class_strategy needs ", layout().outputs, ".");
    sampler_.MarkUsed(tree);
    if (tree.finalized) {
      rounds_.push_back(tree.round);
      num_nodes_ += Size(tree.nodes);
    } else {
      Require(tree.output == Size(round_) * tree.width, "The unfinished trees are out of order.");
      AddGrower(std::move(tree));
    }
  }
  if (round_.empty()) return;
  Require(Size(round_) * layout().outputs == num_outputs(), "The unfinished round lacks trees.");
  DrawDropout();
}

Rows& Learner::Set(int set) {
  Require(set >= 0 && set < kNumSets, "set must be from 0 to ", kNumSets - 1, "; received ", set,
          ".");
  return sets_[set];
}

void Learner::Load(int set, int64_t num_rows, int64_t first_row, const Batch& batch,
                   const Targets& targets) {
  Rows& rows = Set(set);
  if (options_.loss) {
    Require(targets.label_width == options_.loss->label_width(), "labels must have ",
            options_.loss->label_width(), " columns; received ", targets.label_width, ".");
    options_.loss->CheckLabels(targets.labels);
  }
  if (set == 0) derived_ = false, partitioned_ = -1, total_rows_ = -1;
  rows.Load(num_rows, first_row, batch, targets);
}

int64_t Learner::NumRows(int set) {
  Set(set).CheckLoaded();
  return Set(set).size();
}

void Learner::SetRowKeys(Span<int64_t> keys) {
  sets_[0].SetKeys(keys);
  derived_ = false;
}

uint64_t Learner::Key(int purpose, int output) const {
  return Hash(Hash(Hash(Hash(0, options_.seed), attempt_), purpose), output);
}

void Learner::StartRound() {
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
  DrawDropout();
}

void Learner::DrawDropout() {
  if (!(options_.dropout > 0) || Chance(Key(kSkipDraw), options_.skip_dropout)) return;
  for (size_t t = 0; t < rounds_.size(); ++t) {
    if (!Chance(Hash(Key(kDropDraw), rounds_[t]), options_.dropout)) continue;
    dropped_.resize(rounds_.size());
    dropped_[t] = -ensemble_.weights[t];
    derived_ = false;
  }
}

// With k rounds of total weight W dropped, they shrink by k / (k + 1). Returns W / (k + 1).
float Learner::RescaleDropped() {
  double count = 0, total = 0;
  for (size_t t = 0; t < dropped_.size(); ++t) {
    if (dropped_[t] != 0 && (t == 0 || rounds_[t] != rounds_[t - 1])) ++count, total -= dropped_[t];
  }
  for (size_t t = 0; t < dropped_.size(); ++t) {
    if (dropped_[t] != 0) ensemble_.weights[t] *= count / (count + 1);
  }
  for (Rows& rows : sets_) rows.DropLogits();
  return static_cast<float>(total / (count + 1));
}

LogitsView Learner::View(Span<float> weights, bool for_training) {
  if (for_training) StartRound();
  LogitsView view{weights, for_training ? Span<float>(dropped_) : Span<float>(), {}};
  for (const Grower& grower : round_) {
    const Tree& tree = grower.tree();
    if (tree.weight != 0) view.unfinished.emplace_back(TreeRouter(tree, bins()), tree.weight);
  }
  return view;
}

void Learner::Logits(int set, Span<float> weights, bool for_training, double* logits) {
  Set(set).SumOverBlocks(
      View(weights, for_training), [&](int64_t first, int64_t count, auto block) {
        std::copy_n(block, count * num_outputs(), logits + first * num_outputs());
        return 0.0;
      });
}

double Learner::TotalLoss(int set, Span<float> weights) {
  Require(options_.loss.has_value(), "This learner has no native loss.");
  Rows& rows = Set(set);
  // The same pass then gives the next round its derivatives.
  if (set == 0 && weights.empty() && !(options_.dropout > 0)) {
    Derive();
    return training_loss_;
  }
  return rows.SumOverBlocks(View(weights, false), [&](int64_t first, int64_t count, auto logits) {
    Derivatives unused;
    return options_.loss->Evaluate(logits, rows.labels(first), rows.weights(first), count, false,
                                   &unused);
  });
}

void Learner::Derive() {
  StartRound();
  if (derived_) return;
  Require(options_.loss.has_value(), "Without a native loss, each step needs derivatives.");
  WriteStatistics();
}

void Learner::WriteStatistics() {
  Rows& rows = sets_[0];
  const int64_t outputs = num_outputs();
  statistics_.StartPass(NumRows(0));
  row_sampler_.StartPass(rows.size(), kRouteRows, Key(kRowDraw));
  if (options_.sampling.share < 1) partitioned_ = -1;
  const auto write = [&](int64_t first, int64_t count, const Derivatives& unscaled) {
    const Derivatives derivatives =
        Scaled(unscaled, count, options_.growth.scales, layout().num_cross());
    const uint32_t* keys = row_sampler_.is_active() ? &rows.keys()[first] : nullptr;
    statistics_.Write(
        first, count, derivatives,
        row_sampler_.Draw(first, count, keys, derivatives.gradients, outputs, rows.weights(first)));
  };
  if (supplied_) {
    ParallelBlocks(rows.size(), kRouteRows, [&](int64_t first, int64_t count) {
      const auto& [gradients, hessians, cross] = *supplied_;
      write(first, count,
            {&gradients[first * outputs], &hessians[first * outputs],
             cross.empty() ? nullptr : &cross[first * layout().num_cross()]});
    });
  } else {
    training_loss_ =
        rows.SumOverBlocks(View({}, true), [&](int64_t first, int64_t count, auto logits) {
          Derivatives derivatives;
          const double loss = options_.loss->Evaluate(
              logits, rows.labels(first), rows.weights(first), count, layout().full, &derivatives);
          write(first, count, derivatives);
          return loss;
        });
  }
  derived_ = true;
}

void Learner::SetDerivatives(Span<float> gradients, Span<float> hessians, Span<float> cross) {
  Require(!options_.loss, "A learner with a native loss takes no derivatives.");
  const int64_t num_rows = NumRows(0), outputs = num_outputs(), num_cross = layout().num_cross();
  Require(gradients.size() == num_rows * outputs && hessians.size() == num_rows * outputs &&
              (cross.empty() || cross.size() == num_rows * num_cross),
          "Derivatives must have ", outputs, " outputs and ", num_cross,
          " cross terms for each of ", num_rows, " rows.");
  StartRound();
  if (!supplied_) supplied_.emplace();
  const Span<float> given[] = {gradients, hessians, cross};
  ParallelFor(3, [&](int64_t i) { (*supplied_)[i].assign(given[i].begin(), given[i].end()); });
  WriteStatistics();
}

void Learner::PrepareTree(int index) {
  if (total_rows_ < 0) {
    double totals[] = {static_cast<double>(NumRows(0)), 1};
    reducer_->Sum({totals}, 2);
    total_rows_ = totals[0];
    histograms_.set_shared(totals[1] > 1);
  }
  if (index == 0 && !row_sampler_.Settle(total_rows_, *reducer_)) WriteStatistics();
  statistics_.Round(index, total_rows_, *reducer_, [this] { WriteStatistics(); });
  if (partitioned_ != index) partition_.Reset(row_sampler_.drawn());
  partitioned_ = index;
}

bool Learner::FitsPattern(const Tree& tree) const {
  return pattern_ && tree.layers == pattern_->layers;
}

void Learner::AddGrower(Tree tree) {
  const uint64_t key = Key(kNoiseDraw, tree.output);
  round_.emplace_back(std::move(tree), bins(), sampler_.columns(), scorer_, options_.growth, key);
}

void Learner::GrowInMemory(int index) {
  Grower& grower = round_[index];
  const Tree& tree = grower.tree();
  const GrowthOptions& growth = options_.growth;
  PrepareTree(index);
  histograms_.Clear();
  grower.ForgetNoiseLevel();
  const bool best_first = growth.max_leaves > 0 && !growth.layer_by_layer;
  for (int first_new = 0;;) {
    // On the same derivatives and features, a leaf that could not be split still cannot.
    const bool retries = sampler_.varies_by_level() && !best_first;
    std::vector<int> leaves;
    for (int leaf : grower.Leaves()) {
      if ((retries || leaf >= first_new) && grower.depth(leaf) < growth.max_depth) {
        leaves.push_back(leaf);
      }
    }
    if (!leaves.empty()) partition_.Follow(tree);
    first_new = static_cast<int>(tree.nodes.size());
    const bool last = !best_first && (growth.layer_by_layer || tree.layers + 1 >= growth.max_depth);
    const std::vector<int> features = sampler_.Allowed(Key(kFeatureDraw, index), tree.layers);
    histograms_.ForLeaves(
        tree, leaves, growth.oblivious,
        [&](const std::vector<int>& some, const std::vector<double*>& histograms) {
          grower.Consider(some, histograms, features, FitsPattern(tree));
        },
        [&](int leaf) {
          return !last && grower.MaySplit(leaf) && grower.depth(leaf) + 1 < growth.max_depth;
        });
    const bool grew = best_first ? grower.ApplyBestFirst() : grower.ApplyLayer();
    sampler_.MarkUsed(tree);
    if (!grew || last) break;
  }
}

RoundUpdate Learner::Boost(float learning_rate) {
  CheckRate(learning_rate);
  Derive();
  bool grew = false;
  for (int index = 0; index < Size(round_); ++index) {
    const size_t before = round_[index].tree().nodes.size();
    GrowInMemory(index);
    grew |= round_[index].tree().nodes.size() > before;
  }
  return options_.growth.layer_by_layer ? EndStep(grew, learning_rate) : Finish(learning_rate);
}

int64_t Learner::NumLeaves() {
  StartRound();
  int64_t count = 0;
  for (const Grower& grower : round_) count += Size(grower.Leaves());
  CheckHistogramMemory(static_cast<double>(count), bins(), layout());
  return count;
}

namespace {

// Takes the next `count` histograms from an array of them.
std::vector<double*> Take(double*& next, int64_t count, int64_t size) {
  std::vector<double*> taken;
  for (; Size(taken) < count; next += size) taken.push_back(next);
  return taken;
}

}  // namespace

double Learner::Accumulate(double* histograms) {
  Derive();
  for (int index = 0; index < Size(round_); ++index) {
    PrepareTree(index);
    partition_.Follow(round_[index].tree());
    const std::vector<int> leaves = round_[index].Leaves();
    BuildHistograms(sets_[0].table(), statistics_, partition_, leaves,
                    Take(histograms, Size(leaves), HistogramSize(bins(), layout())));
  }
  return training_loss_;
}

RoundUpdate Learner::Grow(double* histograms, float learning_rate) {
  CheckRate(learning_rate);
  StartRound();
  bool grew = false;
  for (int index = 0; index < Size(round_); ++index) {
    Grower& grower = round_[index];
    const std::vector<int> leaves = grower.Leaves();
    grower.ForgetNoiseLevel();
    grower.Consider(leaves, Take(histograms, Size(leaves), HistogramSize(bins(), layout())),
                    sampler_.Allowed(Key(kFeatureDraw, index), grower.tree().layers),
                    FitsPattern(grower.tree()));
    grew |= grower.ApplyLayer();
    sampler_.MarkUsed(grower.tree());
  }
  return EndStep(grew, learning_rate);
}

RoundUpdate Learner::EndStep(bool grew, float learning_rate) {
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

RoundUpdate Learner::Finish(float learning_rate) {
  CheckRate(learning_rate);
  RoundUpdate update{{}, num_nodes_, true, {}};
  for (Grower& grower : round_) {
    if (options_.growth.post_prune) grower.Prune();
    if (pattern_) grower.FillCovers();
    if (grower.tree().nodes.size() > 1) update.trees.push_back(std::move(grower.tree()));
  }
  sampler_.EndRound();
  float weight = learning_rate;
  if (!update.trees.empty() && !dropped_.empty()) {
    weight = RescaleDropped();
    update.earlier_weights = ensemble_.weights;
  }
  for (Tree& tree : update.trees) {
    tree.weight = weight;
    tree.finalized = true;
    sampler_.MarkUsed(tree);
    ensemble_.grown.Append(tree);
    ensemble_.weights.push_back(weight);
    rounds_.push_back(tree.round);
    num_nodes_ += Size(tree.nodes);
  }
  round_.clear();
  dropped_.clear();
  derived_ = false;
  partitioned_ = -1;
  ++attempt_;
  return update;
}

}  // namespace tfbt
