// The work that a booster needs done on rows. The booster itself never touches one.
#pragma once

#include <functional>
#include <memory>

#include "core/base/span.h"
#include "core/boost/options.h"
#include "core/boost/reducer.h"
#include "core/data/binned_dataset.h"

namespace tfbt {

// The trees that make up a row's logits, on top of the bias and its offsets.
struct WeightedTrees {
  Span<float> weights;  // One for each finished tree.
  // Whether they are the trees' own, which change only with ForgetLogits, so the sums can be kept.
  bool lasting = true;
  Span<float> dropped;                  // If not empty, a further weight for each finished tree.
  std::vector<const Tree*> unfinished;  // Each counts by its own weight.
};

// Every back end must give the same bits. Derivatives are rounded so that all sums of them are
// exact, and logits are added up tree by tree in float64.
//
// The booster has checked all arguments. Data sets are only borrowed: what is kept for one, such as
// its logits, must not keep it alive.
class Backend {
 public:
  virtual ~Backend() = default;

  // The finished trees, in order. Each is tested on one of the data sets' two maps.
  virtual void AddTree(const Tree& tree, bool on_earlier_bins) = 0;
  // For when finished trees have changed weight.
  virtual void ForgetLogits() = 0;

  // logits: [rows, outputs]
  virtual void Logits(const BinnedDataset& data, const WeightedTrees& trees, double* logits) = 0;
  // The weighted sum of the native loss.
  virtual double TotalLoss(const BinnedDataset& data, const WeightedTrees& trees) = 0;

  // The rows that all of the following are about. They are alive during each of those calls.
  virtual void TrainOn(const BinnedDataset& data) = 0;
  // Takes the native loss's derivatives, and draws the sample of rows by `sample_key`. Returns the
  // total loss. What `trees` refers to stays as it is until StartTree has been called.
  virtual double Derive(WeightedTrees trees, uint64_t sample_key) = 0;
  // The same with the caller's derivatives, which are copied.
  virtual void SetDerivatives(const Derivatives& derivatives, uint64_t sample_key) = 0;

  // For when the round's trees are new ones, which no row has been sent down.
  virtual void StartRound() = 0;
  // Turns to one of the round's trees, and rounds its derivatives. All who hold some of the
  // `total_rows` must agree on the rounding, so this makes reductions. Returns the layout of the
  // tree's histograms: the options' own, unless `allow_narrow` has let a tag stand in for the
  // count.
  virtual HistogramLayout StartTree(int index, double total_rows, Reducer& reducer) = 0;
  // Sends the sampled rows down the splits that the tree has gained, except those of `later`.
  virtual void Partition(const Tree& tree, Span<int> later = {}) = 0;
  // Does so for some that were left for later.
  virtual void Divide(const Tree& tree, Span<int> nodes) = 0;
  virtual int64_t CountRows(int node) const = 0;
  // Overwrites `histograms[i]` with the sums over this holder's rows in `nodes[i]`.
  virtual void BuildHistograms(Span<int> nodes, Span<double*> histograms) = 0;
  // Whether several threads may each divide nodes and build histograms at once.
  virtual bool builds_concurrently() const = 0;
};

// Its arguments outlive the back end that it makes.
using BackendFactory = std::function<std::unique_ptr<Backend>(
    const BinMaps& maps, const BoosterOptions& options, Span<double> bias)>;

}  // namespace tfbt
