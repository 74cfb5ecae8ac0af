// Each row's weighted derivatives, rounded to a grid on which every sum of them is exact.
//
// Exact sums do not depend on their order. So the model is the same for any number of threads or
// workers, and a node's histogram is exactly its parent's less its sibling's.
#pragma once

#include "core/layout.h"
#include "core/loss.h"
#include "core/reducer.h"

namespace tfbt {

// So many narrow values fit a 32-bit sum.
constexpr int64_t kMaxNarrowRows = 1 << 16;

class Statistics {
 public:
  // `layout` describes one tree's outputs; there are `num_trees` such trees in a round.
  Statistics(Layout layout, int num_trees) : layout_(layout), num_trees_(num_trees) {}

  void Resize(int64_t num_rows);
  // `weights` may be null. Different rows may be written from different threads.
  void Write(int64_t first, int64_t count, const Derivatives& derivatives, const float* weights);

  // Selects a tree and rounds its values: to 16 bits if `allow_narrow` and few rows would lose by
  // it, and otherwise as finely as a float64 sum of all rows allows.
  void Round(int tree, bool allow_narrow, Reducer& reducer);

  const Layout& layout() const { return layout_; }
  bool is_narrow() const { return is_narrow_; }
  // [rows, lanes], in units of each lane's quantum.
  const int16_t* narrow() const { return narrow_.data(); }
  const std::vector<double>& quanta() const { return quanta_; }
  // [rows, lanes], in real units.
  const float* wide() const { return Values(tree_); }

 private:
  float* Values(int64_t tree) const { return values_.data() + tree * num_rows_ * layout_.lanes(); }
  std::vector<double> Maxima() const;
  void SetQuanta(const std::vector<double>& maxima, int bits);
  int64_t RoundNarrow();
  void RoundWide();

  const Layout layout_;
  const int num_trees_;
  int64_t num_rows_ = 0;
  int tree_ = 0;
  bool is_narrow_ = false;
  Buffer<float> values_;  // [trees, rows, lanes]
  Buffer<int16_t> narrow_;
  std::vector<double> quanta_;
};

}  // namespace tfbt
