#include "core/tree/split_finder.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/simd.h"
#include "core/base/threads.h"
#include "core/tree/category_order.h"
#include "core/tree/occupied_bins_avx2.h"
#include "core/tree/split_bound.h"
#include "core/tree/split_noise.h"

namespace tfbt {
namespace {

// Up to so many categories in a node cannot be sorted into a set that fits by chance.
constexpr int kFewCategories = 8;
// In a column of more, light categories are trusted less in proportion.
constexpr double kMostTrustedBins = 16;
constexpr int64_t kTaskBins = 2048;  // Fewer are not worth a thread's while.

// What a thread's searches use again and again.
struct Scratch {
  std::vector<std::pair<double, int>> offers;  // A bound on the score, and a feature.
  Buffer<int> occupied, heavy;
  Buffer<double> start, candidates;
  CategoryOrder order;
};

// Tries the divisions of one feature after another on a group of nodes that share a test.
// Every kind of split is a sequence of bins, each joining the left side in turn (or alone).
class Search {
 public:
  Search(Span<double*> histograms, bool shared, const BinMap& bins, const SplitScorer& scorer,
         const CategoryOptions& options, const SplitRules& rules, const LeafRules* leaves)
      : histograms_(histograms),
        shared_(shared),
        bins_(bins),
        scorer_(scorer),
        layout_(scorer.layout()),
        lanes_(layout_.lanes()),
        options_(options),
        rules_(rules),
        leaves_(leaves),
        scratch_(ScratchHere()),
        is_plain_(!shared && !layout_.full && scorer.regularisation().l1 == 0 &&
                  rules.directions.empty()) {
    best_.gain = -kInfinity;
#ifdef TFBT_X86
    if (UseAvx2() && is_plain_ && layout_.outputs == 1 && !layout_.pooled) {
      bound_.emplace(histograms[0], scorer, rules.noise);
    }
#endif
  }

  Node& best() { return best_; }
  double best_score() const { return best_score_; }

  void Run(Span<int> features) {
    if (!shared_ && layout_.Count(histograms_[0]) < 2 * scorer_.regularisation().min_examples)
      return;
    std::vector<std::pair<double, int>>& offers = scratch_.offers;
    offers.clear();
    double top = -kInfinity;
    for (int feature : features) {
      if (leaves_ != nullptr && !leaves_->columns.empty() &&
          !std::binary_search(leaves_->columns.begin(), leaves_->columns.end(),
                              rules_.columns[feature])) {
        continue;
      }
      if (IsSparse(bins_.kinds()[feature]) && !FillAbsentBins(feature)) continue;
      const double bound = Bound(feature);
      if (bound == -kInfinity) continue;
      offers.push_back({bound, feature});
      // The likeliest goes first, so that most others need no search.
      if (bound > top && bound < kInfinity) top = bound, std::swap(offers[0], offers.back());
    }
    for (const auto& [bound, feature] : offers) {
      if (bound < best_score_) continue;
      feature_ = feature;
      if (!TryContenders(bound)) Try(1, bins_.num_bins(feature));
    }
  }

 private:
  static Scratch& ScratchHere() {
    thread_local Scratch scratch;
    return scratch;
  }

  // Returns false, having done nothing, if no row here stores the feature.
  bool FillAbsentBins(int feature) const {
    const int absent = bins_.absent_bin(feature), num_bins = bins_.num_bins(feature);
    bool is_stored = false;
    for (const double* histogram : histograms_) {
      const double* occupancy = histogram + bins_.offset(feature) * lanes_ + layout_.occupancy();
      for (int64_t bin = 0; bin < num_bins; ++bin) {
        is_stored |= (occupancy[bin * lanes_] > 0) & (bin != absent);
      }
    }
    if (!is_stored) return false;
    for (double* histogram : histograms_) FillBin(bins_, lanes_, feature, absent, histogram);
    return true;
  }

  BoundedFeature Bounded(int feature) const {
    return {histograms_[0] + lanes_ * bins_.offset(feature), bins_.num_bins(feature),
            NoiseKey(feature)};
  }

  // No split of the feature scores higher.
  double Bound([[maybe_unused]] int feature) const {
#ifdef TFBT_X86
    if (bound_ && bins_.kinds()[feature] != Kind::kCategory && bins_.num_bins(feature) > 2) {
      return bound_->Bound(Bounded(feature));
    }
#endif
    return kInfinity;
  }

  // Tries only the thresholds that come near the bound. Returns false, having changed nothing, if
  // another might still beat them.
  bool TryContenders([[maybe_unused]] double bound) {
#ifdef TFBT_X86
    if (bound == kInfinity || bins_.num_bins(feature_) < 16) return false;
    const auto [range, most_of_others] = bound_->Contenders(Bounded(feature_), bound);
    const std::pair before(best_, best_score_);
    if (range.first < range.end) Try(range.first, range.end);
    if (best_score_ > most_of_others) return true;
    std::tie(best_, best_score_) = before;
#endif
    return false;
  }

  uint64_t NoiseKey(int feature) const {
    return rules_.noise > 0 ? Hash(leaves_->key, rules_.columns[feature]) : 0;
  }

  // Of a number, only the thresholds in a range of bins.
  void Try(int first, int end) {
    const bool has_missing = IsOccupied(kMissingBin);
    ListOccupiedBins(first, end);
    const bool is_whole = end - first + 1 == bins_.num_bins(feature_);
    if (sequence_.size() + has_missing < 1 + is_whole) return;
    if (bins_.kinds()[feature_] != Kind::kCategory) return TryNumbers(first, has_missing);
    if (options_.sets) return TrySets(has_missing);
    if (const int64_t at = Scan({/*cumulative=*/false}); at >= 0) {
      best_.categories = {sequence_[at] - 1};
    }
  }

  double* Cell(double* histogram, int bin) const {
    return histogram + (bins_.offset(feature_) + bin) * lanes_;
  }

  bool IsOccupied(int bin) const {
    const auto holds = [&](double* histogram) {
      return Cell(histogram, bin)[layout_.occupancy()] > 0;
    };
    return std::any_of(histograms_.begin(), histograms_.end(), holds);
  }

  void ListOccupiedBins(int first, int end) {
    int* out = scratch_.occupied.Reserve(end - first + 1);
    const double* occupancy = Cell(histograms_[0], 0) + layout_.occupancy();
    int64_t size = 0;
    if (histograms_.size() > 1) {
      for (int bin = first; bin < end; ++bin) out[size] = bin, size += IsOccupied(bin);
    } else {
#ifdef TFBT_X86
      if (UseAvx2() && lanes_ == 2) {
        const int from = std::exchange(first, first + (end - first) / 8 * 8);
        size = ListOccupiedAvx2(Cell(histograms_[0], 0), from, first, out);
      }
#endif
#pragma GCC unroll 4
      for (int64_t bin = first, lanes = lanes_; bin < end; ++bin) {
        out[size] = static_cast<int>(bin), size += occupancy[bin * lanes] > 0;
      }
    }
    sequence_ = {out, size};
  }

  // How a sequence of bins makes the left sides.
  struct Sides {
    bool cumulative = true;
    bool with_missing = false;
    int first_bin = 1;  // The values below it are on the left from the start.
  };

  void TryNumbers(int first_bin, bool has_missing) {
    for (bool missing_left : {true, false}) {
      if (!missing_left && !has_missing) return;
      if (const int64_t at = Scan({true, missing_left, first_bin}); at >= 0) {
        best_.threshold = bins_[feature_].UpperBound(sequence_[at]);
        best_.missing_left = missing_left;
      }
    }
  }

  // Among many categories, the light ones can be sorted into a set that fits by chance. So the
  // heavy ones are tried alone, and a set of any of them counts only as far as it can be trusted.
  void TrySets(bool has_missing) {
    scratch_.occupied[sequence_.size()] = kMissingBin;
    const Span<int> all(sequence_.data(), sequence_.size() + has_missing);
    CategoryOrder& order = scratch_.order;
    order.Start(histograms_, bins_.offset(feature_), layout_, options_.smoothing);
    int* heavy = scratch_.heavy.Reserve(all.size());
    int64_t num_heavy = 0;
    const double least = all.size() <= kFewCategories ? -kInfinity : options_.smoothing;
    for (int bin : all) heavy[num_heavy] = bin, num_heavy += order.Weight(bin) >= least;
    double half = 0;
    for (double* histogram : histograms_) half += layout_.Trace(histogram) / 2;
    const bool all_heavy = num_heavy == all.size();
    if (num_heavy > 0) {
      order.Rate({heavy, num_heavy}, all_heavy);
      TryRuns(all_heavy ? half : kInfinity, 1);
    }
    if (all_heavy) return;
    order.Rate(all, true);
    const double fewness = std::min(1.0, kMostTrustedBins / bins_.num_bins(feature_));
    TryRuns(half, order.heaviness() * order.heaviness() * fewness);
  }

  // Whether a set of the rated categories might beat the best split.
  bool MayWin(double trust) const {
    if (!is_plain_) return true;
    const double* total = histograms_[0];
    double gain = scratch_.order.scatter(), size = gain;
    for (int k = 0; k < layout_.outputs; ++k) {
      const double hessian = total[layout_.hessian() + k];
      const double score = total[k] * total[k] / (hessian + 1e-100);
      gain += score - total[k] * total[k] / (hessian + scorer_.Ridge(hessian));
      size += score;
    }
    double score = trust * (gain + 1e-9 * size);
    if (rules_.noise > 0) {
      score = MostWithNoise(score, scratch_.order.bins(), rules_.noise, NoiseKey(feature_));
    }
    return !(score < best_score_);
  }

  // The best set is a run from either end of the ordered categories. With half of the node as the
  // `most_weight`, the lighter side is the one listed.
  void TryRuns(double most_weight, double trust) {
    if (!MayWin(trust)) return;
    for (const Span<int> run : scratch_.order.Ends(options_.max_set_size)) {
      int64_t size = 0;
      for (double listed = 0; size < run.size(); ++size) {
        listed += scratch_.order.Weight(run[size]);
        if (listed > most_weight * (1 + 2e-9)) break;
      }
      sequence_ = run.Slice(0, size);
      const int64_t at = Scan({}, trust);
      if (at < 0) continue;
      best_.categories.reserve(at + 1);
      for (int bin : run.Slice(0, at + 1)) {
        if (bin == kMissingBin) {
          best_.missing_left = true;
        } else {
          best_.categories.push_back(bin - 1);
        }
      }
    }
  }

  // If a position of the sequence beats the best split, starts a new best and returns it; else -1.
  // A gain competes as `trust` times itself.
  int64_t Scan(const Sides& sides, double trust = 1) {
    const int64_t size = sequence_.size(), stride = RoundUp(size, 8) | 8;
    const Candidates left{scratch_.candidates.Reserve((lanes_ + 3) * stride), stride, size};
    double *gains = left.lane(lanes_), *node_gains = left.lane(lanes_ + 1);
    double complexity = 0;
    if (shared_) std::fill_n(gains, size, -kInfinity);
    for (int64_t node = 0; node < histograms_.size(); ++node) {
      double* histogram = histograms_[node];
      if (!(histogram[layout_.occupancy()] > 0)) continue;
      complexity += scorer_.regularisation().tree_complexity;
      SumLeft(histogram, sides, left);
      if (rules_.directions.empty()) {
        scorer_.Gains(left, histogram, shared_ ? node_gains : gains);
      } else {
        scorer_.MonotoneGains(left, histogram, leaves_[node].steps, rules_.directions[feature_],
                              shared_ ? node_gains : gains);
      }
      // A shared test need not suit every node; where it does not, it gains nothing.
      for (int64_t i = 0; shared_ && i < size; ++i) {
        if (node_gains[i] == -kInfinity) continue;
        gains[i] = gains[i] == -kInfinity ? node_gains[i] : gains[i] + node_gains[i];
      }
    }
    int64_t at = -1;
    double top = best_score_;
    double* trusted = trust < 1 ? left.lane(lanes_ + 2) : gains;
    for (int64_t i = 0; trust < 1 && i < size; ++i) {
      trusted[i] = gains[i] > 0 ? trust * gains[i] : gains[i];
    }
    double* scores = rules_.noise > 0 ? node_gains : trusted;
    if (rules_.noise > 0) {
      AddNoise(trusted, sequence_, complexity, rules_.noise, NoiseKey(feature_), scores);
    }
    for (int64_t i = 0; i < size; ++i) {
      if (__builtin_expect(scores[i] > top, false)) top = scores[at = i];
    }
    // An earlier feature wins a tie, in whatever order they are tried.
    if (at < 0 && feature_ < best_.feature) {
      const double* tied = std::find(scores, scores + size, top);
      if (tied != scores + size) at = tied - scores;
    }
    if (at < 0) return at;
    best_score_ = top;
    best_ = {};
    best_.feature = feature_;
    best_.gain = gains[at] - complexity;
    return at;
  }

  void SumLeft(double* histogram, const Sides& sides, const Candidates left) const {
    const double* cells = Cell(histogram, 0);
    const int* sequence = sequence_.data();
    const int64_t lanes = lanes_, from = !sides.with_missing;
    const bool cumulative = sides.cumulative;
    double* start = scratch_.start.Reserve(lanes);
    std::fill_n(start, lanes, 0);
    if (sides.first_bin > from)
      AddCells(cells + from * lanes, sides.first_bin - from, lanes, start);
    // A few lanes at a time, whose running sums stay in registers.
    const auto run = [=](int first, auto width) {
      double sums[width];
      for (int j = 0; j < width; ++j) sums[j] = start[first + j];
      for (int64_t i = 0; i < left.size; ++i) {
        const double* cell = cells + sequence[i] * lanes + first;
        for (int j = 0; j < width; ++j) {
          sums[j] = cumulative ? sums[j] + cell[j] : cell[j];
          left.lane(first + j)[i] = sums[j];
        }
      }
    };
    if (lanes == 2) return run(0, Constant<2>());
    for (int first = 0; first < layout_.used(); first += 4) run(first, Constant<4>());
  }

  const Span<double*> histograms_;
  const bool shared_;
  const BinMap& bins_;
  const SplitScorer& scorer_;
  const HistogramLayout layout_;
  const int lanes_;
  const CategoryOptions& options_;
  const SplitRules& rules_;
  const LeafRules* leaves_;  // By histogram; null without rules.
  Scratch& scratch_;
  const bool is_plain_;  // Whether a gain is a sum of squared gradients over Hessians.
#ifdef TFBT_X86
  std::optional<SplitBound> bound_;
#endif
  int feature_ = 0;
  Span<int> sequence_;
  double best_score_ = -kInfinity;  // What splits are compared by.
  Node best_;
};

// Runs of features with enough bins to be worth a task.
void FeatureRuns(const std::vector<int>& features, const BinMap& bins, int64_t run_bins,
                 std::vector<int64_t>& splits) {
  splits.assign(1, 0);
  if (run_bins >= bins.total_bins()) return splits.push_back(Size(features));
  int64_t held = 0;
  for (int64_t i = 0; i < Size(features); ++i) {
    held += bins.num_bins(features[i]);
    if (held < run_bins && i + 1 < Size(features)) continue;
    splits.push_back(i + 1);
    held = 0;
  }
}

}  // namespace

std::vector<Node> FindSplits(const std::vector<double*>& histograms, bool shared,
                             const std::vector<int>& features, const BinMap& bins,
                             const SplitScorer& scorer, const CategoryOptions& options,
                             const SplitRules& rules) {
  Require(
      options.smoothing >= 0 && options.max_set_size >= 1,
      "category_smoothing must not be negative, and max_categories_per_split must be positive.");
  const int64_t num_groups = shared ? 1 : Size(histograms);
  if (histograms.empty()) return std::vector<Node>(num_groups);
  // One run prunes best, so a node's features are divided only for the sake of idle threads.
  const int64_t work = bins.total_bins() * scorer.layout().outputs * Size(histograms);
  const int64_t num_tasks =
      NumThreads() == 1 ? 1 : std::min<int64_t>(4 * NumThreads(), work / kTaskBins);
  struct Lists {
    std::vector<int64_t> runs;
    std::vector<Node> offers;
    std::vector<double> scores;
  };
  thread_local Lists storage;
  Lists& lists = storage;
  std::vector<int64_t>& runs = lists.runs;
  std::vector<Node>& offers = lists.offers;
  std::vector<double>& scores = lists.scores;
  FeatureRuns(features, bins,
              bins.total_bins() / CeilDiv(std::max<int64_t>(num_tasks, 1), num_groups), runs);
  const int64_t num_runs = Size(runs) - 1;
  offers.resize(num_groups * num_runs), scores.resize(offers.size());
  ParallelFor(Size(offers), [&](int64_t task) {
    const int64_t group = task / num_runs, run = task % num_runs;
    const Span<double*> all(histograms);
    Search search(shared ? all : all.Slice(group, group + 1), shared, bins, scorer, options, rules,
                  rules.leaves.empty() ? nullptr : &rules.leaves[group]);
    search.Run(Span<int>(features).Slice(runs[run], runs[run + 1]));
    offers[task] = std::move(search.best());
    scores[task] = search.best_score();
  });
  std::vector<Node> splits(num_groups);
  for (int64_t group = 0; group < num_groups && num_runs > 0; ++group) {
    const auto first = scores.begin() + group * num_runs;
    const auto best = std::max_element(first, first + num_runs);
    if (*best > -kInfinity) splits[group] = std::move(offers[best - scores.begin()]);
    std::sort(splits[group].categories.begin(), splits[group].categories.end());
  }
  return splits;
}

void SumChildren(const Node& split, const double* histogram, const BinMap& bins,
                 const HistogramLayout& layout, BothSides& sums) {
  const int lanes = layout.lanes();
  const FeatureBins& feature = bins[split.feature];
  const double* cells = histogram + bins.offset(split.feature) * lanes;
  for (std::vector<double>& side : sums) side.assign(lanes, 0);
  const auto add = [&](int64_t first, int64_t end, bool right) {
    if (first < end) AddCells(cells + first * lanes, end - first, lanes, sums[right].data());
  };
  add(kMissingBin, 1, !split.missing_left);
  int next = 1;
  if (feature.kind() != Kind::kCategory) add(1, next = feature.BinOf(split.threshold) + 1, false);
  for (int id : split.categories) {
    add(next, id + 1, true);
    add(id + 1, next = id + 2, false);
  }
  add(next, bins.num_bins(split.feature), true);
}

}  // namespace tfbt
