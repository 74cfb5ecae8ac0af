// Each row's weighted derivatives, rounded to a grid on which every sum of them is exact.
//
// Exact sums do not depend on their order. So the model is the same for any number of threads or
// workers, and a node's histogram is exactly its parent's less its sibling's.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/base/buffer.h"
#include "core/boost/reducer.h"
#include "core/objective/loss.h"
#include "core/tree/histogram.h"

namespace tfbt {

// So many narrow values fit a 32-bit sum.
constexpr int64_t kMaxNarrowRows = 1 << 16;

class RoundedDerivatives {
 public:
  // `layout` describes one tree's outputs; there are `num_trees` such trees in a round.
  RoundedDerivatives(HistogramLayout layout, int num_trees, bool allow_narrow = false)
      : summed_(layout),
        stored_(layout),
        counted_(layout.counted),
        num_trees_(num_trees),
        allow_narrow_(allow_narrow) {
    stored_.counted &= layout.outputs > 1;
  }

  // A pass writes every row once, from any threads. `weights` may be null.
  void StartPass(int64_t num_rows);
  void Write(int64_t first, int64_t count, const Derivatives& derivatives, const float* weights);

  // Selects a tree and rounds its values: to 16 bits if that is allowed and little would be lost,
  // and otherwise as finely as a float64 sum of `total_rows` allows.
  //
  // The grid seldom changes, so with 16 bits a pass rounds to the last one and stores nothing else.
  // If that proves to be the wrong grid, `repeat_pass` is called.
  void Round(int tree, double total_rows, Reducer& reducer,
             const std::function<void()>& repeat_pass);

  // Of the histograms that they add up to. Where there is room, it has a tag in place of a count.
  const HistogramLayout& layout() const { return summed_; }
  // A row's lanes are the same, except that one output's count is not stored.
  int stored_lanes() const { return stored_.lanes(); }
  bool is_narrow() const { return is_narrow_; }
  // [rows, lanes], in units of each lane's quantum.
  const int16_t* narrow() const { return narrow_.data(); }
  const std::vector<double>& quanta() const { return quanta_; }
  // [rows, lanes], in real units.
  const float* wide() const { return Values(tree_); }

 private:
  float* Values(int64_t tree) const { return values_.data() + tree * num_rows_ * stored_lanes(); }
  bool MayBeNarrow(double num_rows) const;
  void NoteMaxima(int tree, const float* values, int64_t count);
  // Returns whether they have changed.
  bool SetQuanta(const std::vector<double>& maxima, int bits, int hessian_bits);
  void RoundNarrow(const float* values, int64_t first, int64_t count);
  void RoundWide();

  HistogramLayout summed_, stored_;
  const bool counted_;
  const int num_trees_;
  const bool allow_narrow_;
  int64_t num_rows_ = 0;
  int tree_ = 0;
  bool is_narrow_ = false;
  bool rounds_at_once_ = false;  // Whether a pass writes `narrow_` and not `values_`.
  Buffer<float> values_;         // [trees, rows, lanes]
  Buffer<int16_t> narrow_;
  std::vector<double> quanta_;          // By stored lane.
  std::vector<float> scales_, floors_;  // A tile of each.
  std::mutex mutex_;
  std::vector<int32_t> maxima_;  // [trees, lanes], as the bits of floats.
  std::atomic<int64_t> blur_{0};
};

}  // namespace tfbt
