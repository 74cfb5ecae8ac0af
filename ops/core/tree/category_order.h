// Orders a node's categories by the step that each wants. The best set is a run from either end.
#pragma once

#include <array>

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/tree/histogram.h"

namespace tfbt {

// One object serves feature after feature, so that its memory is used again.
class CategoryOrder {
 public:
  // Turns to the feature whose bins start at `offset`, in nodes that share a test. `smoothing`
  // pulls light categories towards their node's mean.
  void Start(Span<double*> histograms, int64_t offset, const HistogramLayout& layout,
             double smoothing);

  double Weight(int bin) const {
    const int64_t cell = (offset_ + bin) * lanes_;
    if (is_single_) return histograms_[0][cell + 1];
    double weight = 0;
    for (const double* histogram : histograms_) weight += layout_.Trace(histogram + cell);
    return weight;
  }

  // Takes the categories to be ordered, which must stay alive: all that hold rows, or some.
  void Rate(Span<int> bins, bool is_all);
  Span<int> bins() const { return bins_; }
  // Their weights as a share of the smoothing, up to 1 each, and averaged by what each would gain.
  double heaviness() const { return heaviness_; }
  // What a node would gain, with no regularisation, if each of them had a leaf of its own.
  double scatter() const { return scatter_; }

  // The first `most` bins, and the last `most` from the last.
  std::array<Span<int>, 2> Ends(int64_t most);

 private:
  void RateOutput(int output, bool is_all, double& widest);
  void ListLowest(int64_t count, int* bins);

  Span<double*> histograms_;
  HistogramLayout layout_;
  int64_t offset_ = 0, lanes_ = 0;
  bool is_single_ = false;  // One node, and one output.
  double smoothing_ = 0, heaviness_ = 0, scatter_ = 0;
  Span<int> bins_;
  Buffer<double> terms_;
  Buffer<float> keys_, chosen_keys_;
  Buffer<int> ends_, chosen_, order_;
};

}  // namespace tfbt
