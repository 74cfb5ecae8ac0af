#include "core/tree/split_finder.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/base/arithmetic.h"
#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/simd.h"
#include "core/base/threads.h"
#include "core/tree/split_bound_avx2.h"
#include "core/tree/split_noise.h"

namespace tfbt {
namespace {

// Up to so many categories in a node cannot be sorted into a set that fits by chance.
constexpr int kFewCategories = 8;
// In a column of more, light categories are trusted less in proportion.
constexpr double kMostTrustedBins = 16;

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
        leaves_(leaves) {
    best_.gain = -kInfinity;
#ifdef TFBT_X86
    const Regularisation& r = scorer.regularisation();
    if (UseAvx2() && lanes_ == 2 && !shared && r.l1 == 0 && rules.directions.empty()) {
      bound_.emplace(histograms[0], scorer.Ridge(histograms[0][1]), r.min_node_weight,
                     rules.noise > 0 ? r.tree_complexity : 0, rules.noise);
    }
#endif
  }

  const Node& best() const { return best_; }
  double best_score() const { return best_score_; }

  void Run(Span<int> features) {
    std::vector<std::pair<double, int>> offers;  // A bound on the score, and a feature.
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
      if (!(bound < best_score_)) Try(feature);
    }
  }

 private:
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

  // No split of the feature scores higher.
  double Bound([[maybe_unused]] int feature) const {
#ifdef TFBT_X86
    if (bound_ && bins_.kinds()[feature] != Kind::kCategory) {
      return bound_->Bound(histograms_[0] + 2 * bins_.offset(feature), bins_.num_bins(feature),
                           rules_.noise > 0 ? NoiseKey(feature) : 0);
    }
#endif
    return kInfinity;
  }

  uint64_t NoiseKey(int feature) const { return Hash(leaves_->key, rules_.columns[feature]); }

  void Try(int feature) {
    feature_ = feature;
    const FeatureBins& bins = bins_[feature];
    const bool has_missing = ListOccupiedBins();
    if (Size(sequence_) + has_missing < 2) return;
    if (bins.kind() != Kind::kCategory) return TryNumbers(has_missing);
    if (options_.sets) return TrySets(has_missing);
    if (const int64_t at = Scan(/*cumulative=*/false, /*with_missing=*/false); at >= 0) {
      best_.categories = {sequence_[at] - 1};
    }
  }

  double* Cell(double* histogram, int bin) const {
    return histogram + (bins_.offset(feature_) + bin) * lanes_;
  }

  // Lists the bins of values that hold rows, and returns whether the missing bin does.
  bool ListOccupiedBins() {
    const int num_bins = bins_[feature_].num_bins();
    occupied_.assign(num_bins, 0);
    uint8_t* occupied = occupied_.data();
    for (double* histogram : histograms_) {
      const double* occupancy = Cell(histogram, 0) + layout_.occupancy();
      for (int64_t bin = 0, lanes = lanes_; bin < num_bins; ++bin) {
        occupied[bin] |= occupancy[bin * lanes] > 0;
      }
    }
    sequence_.resize(num_bins);
    int64_t size = 0;
    for (int bin = 1, *out = sequence_.data(); bin < num_bins; ++bin) {
      out[size] = bin;
      size += occupied[bin];
    }
    sequence_.resize(size);
    return occupied[kMissingBin];
  }

  void TryNumbers(bool has_missing) {
    for (bool missing_left : {true, false}) {
      if (!missing_left && !has_missing) return;
      if (const int64_t at = Scan(/*cumulative=*/true, missing_left); at >= 0) {
        best_.threshold = bins_[feature_].UpperBound(sequence_[at]);
        best_.missing_left = missing_left;
      }
    }
  }

  struct Category {
    double key, weight;
    int bin;
  };

  // Among many categories, the light ones can be sorted into a set that fits by chance. So the
  // heavy ones are tried alone, and a set of any of them counts only as far as it can be trusted.
  void TrySets(bool has_missing) {
    if (has_missing) sequence_.push_back(kMissingBin);
    std::vector<Category> all, heavy;
    double total = 0;
    for (int bin : sequence_) {
      double weight = 0;
      for (double* histogram : histograms_) weight += layout_.Trace(Cell(histogram, bin));
      total += weight;
      all.push_back({0, weight, bin});
      if (weight >= options_.smoothing || Size(sequence_) <= kFewCategories) {
        heavy.push_back(all.back());
      }
    }
    const bool all_heavy = heavy.size() == all.size();
    Order(heavy);
    TryRuns(heavy, all_heavy ? total / 2 : kInfinity, 1);
    if (all_heavy) return;
    const double heaviness = Order(all);
    const double fewness = std::min(1.0, kMostTrustedBins / bins_.num_bins(feature_));
    TryRuns(all, total / 2, heaviness * heaviness * fewness);
  }

  // Sorts by the step that each category wants. Returns the categories' weight as a share of the
  // smoothing, up to 1 each, and averaged by what each would gain.
  double Order(std::vector<Category>& categories) const {
    // With several outputs, the order is that of the output that differs most among categories.
    std::vector<double> keys(categories.size());
    double widest = -1, heaviness = 0;
    for (int k = 0; k < layout_.outputs; ++k) {
      double spread = 0, heavy = 0;
      for (size_t i = 0; i < categories.size(); ++i) {
        double excess = 0, hessian = options_.smoothing / layout_.outputs + 1e-100;
        for (double* histogram : histograms_) {
          const double *cell = Cell(histogram, categories[i].bin),
                       whole = histogram[layout_.hessian() + k];
          if (whole > 0) excess += cell[k] - cell[layout_.hessian() + k] * histogram[k] / whole;
          hessian += cell[layout_.hessian() + k];
        }
        keys[i] = excess / hessian;
        spread += keys[i] * excess;
        heavy += keys[i] * excess * std::min(categories[i].weight / options_.smoothing, 1.0);
      }
      if (!(spread > widest)) continue;  // Also keeps NaN away from the sort.
      widest = spread;
      heaviness = heavy > 0 ? heavy / spread : 0;
      for (size_t i = 0; i < categories.size(); ++i) categories[i].key = keys[i];
    }
    std::sort(categories.begin(), categories.end(), [](const Category& a, const Category& b) {
      return a.key != b.key ? a.key < b.key : a.bin < b.bin;
    });
    return heaviness;
  }

  // The best set is a run from either end of the ordered categories. With half of the node as the
  // `most_weight`, the lighter side is the one listed.
  void TryRuns(std::vector<Category>& categories, double most_weight, double trust) {
    for (int end = 0; end < 2; ++end, std::reverse(categories.begin(), categories.end())) {
      sequence_.clear();
      double listed = 0;
      for (const Category& category : categories) {
        listed += category.weight;
        if (Size(sequence_) == options_.max_set_size) break;
        if (listed > most_weight * (1 + 2e-9)) break;
        sequence_.push_back(category.bin);
      }
      const int64_t at = Scan(/*cumulative=*/true, /*with_missing=*/false, trust);
      for (int64_t i = 0; i <= at; ++i) {
        if (sequence_[i] == kMissingBin) {
          best_.missing_left = true;
        } else {
          best_.categories.push_back(sequence_[i] - 1);
        }
      }
      std::sort(best_.categories.begin(), best_.categories.end());
    }
  }

  // If a position of the sequence beats the best split, starts a new best and returns it; else -1.
  // A gain competes as `trust` times itself.
  int64_t Scan(bool cumulative, bool with_missing, double trust = 1) {
    const int64_t size = Size(sequence_), stride = RoundUp(size, 8) | 8;
    thread_local Buffer<double> storage;
    const Candidates left{storage.Reserve((lanes_ + 3) * stride), stride, size};
    double *gains = left.lane(lanes_), *node_gains = left.lane(lanes_ + 1);
    double complexity = 0;
    if (shared_) std::fill_n(gains, size, -kInfinity);
    for (int64_t node = 0; node < histograms_.size(); ++node) {
      double* histogram = histograms_[node];
      if (!(histogram[layout_.occupancy()] > 0)) continue;
      complexity += scorer_.regularisation().tree_complexity;
      SumLeft(histogram, cumulative, with_missing, left);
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

  void SumLeft(double* histogram, bool cumulative, bool with_missing, const Candidates left) const {
    const double* cells = Cell(histogram, 0);
    const int* sequence = sequence_.data();
    const int64_t lanes = lanes_;
    const double carry = cumulative;
    // A few lanes at a time, whose running sums stay in registers.
    const auto run = [=](int first, auto width) {
      double sums[width];
      for (int j = 0; j < width; ++j) sums[j] = with_missing ? cells[first + j] : 0;
      for (int64_t i = 0; i < left.size; ++i) {
        const double* cell = cells + sequence[i] * lanes + first;
        for (int j = 0; j < width; ++j) {
          sums[j] = carry != 0 ? sums[j] + cell[j] : cell[j];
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
#ifdef TFBT_X86
  std::optional<SplitBoundAvx2> bound_;
#endif
  int feature_ = 0;
  std::vector<uint8_t> occupied_;
  std::vector<int> sequence_;
  double best_score_ = -kInfinity;  // What splits are compared by.
  Node best_;
};

// Runs of features with enough bins to be worth a task.
std::vector<int64_t> FeatureRuns(const std::vector<int>& features, const BinMap& bins,
                                 int64_t run_bins) {
  std::vector<int64_t> splits{0};
  int64_t held = 0;
  for (int64_t i = 0; i < Size(features); ++i) {
    held += bins.num_bins(features[i]);
    if (held < run_bins && i + 1 < Size(features)) continue;
    splits.push_back(i + 1);
    held = 0;
  }
  return splits;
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
  const std::vector<int64_t> runs = FeatureRuns(
      features, bins, std::max<int64_t>(256, bins.total_bins() * num_groups / (8 * NumThreads())));
  const int64_t num_runs = Size(runs) - 1;
  std::vector<Node> offers(num_groups * num_runs);
  std::vector<double> scores(offers.size());
  ParallelFor(Size(offers), [&](int64_t task) {
    const int64_t group = task / num_runs, run = task % num_runs;
    const Span<double*> all(histograms);
    Search search(shared ? all : all.Slice(group, group + 1), shared, bins, scorer, options, rules,
                  rules.leaves.empty() ? nullptr : &rules.leaves[group]);
    search.Run(Span<int>(features).Slice(runs[run], runs[run + 1]));
    offers[task] = search.best();
    scores[task] = search.best_score();
  });
  std::vector<Node> splits(num_groups);
  for (int64_t group = 0; group < num_groups && num_runs > 0; ++group) {
    const auto first = scores.begin() + group * num_runs;
    const auto best = std::max_element(first, first + num_runs);
    if (*best > -kInfinity) splits[group] = std::move(offers[best - scores.begin()]);
  }
  return splits;
}

std::array<std::vector<double>, 2> ChildSums(const Node& split, const double* histogram,
                                             const BinMap& bins, const HistogramLayout& layout) {
  const int lanes = layout.lanes();
  const BinTest test = TestOf(split, bins);
  const double* cell = histogram + bins.offset(split.feature) * lanes;
  std::array<std::vector<double>, 2> sums{std::vector<double>(lanes), std::vector<double>(lanes)};
  for (int bin = 0; bin < bins[split.feature].num_bins(); ++bin, cell += lanes) {
    double* side = sums[test.GoesRight(bin)].data();
    for (int lane = 0; lane < lanes; ++lane) side[lane] += cell[lane];
  }
  return sums;
}

}  // namespace tfbt
