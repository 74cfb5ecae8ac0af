// Decides which rows a round learns from. A row's draw is a hash of its key and a seed.
#pragma once

#include "core/base/buffer.h"
#include "core/boost/options.h"
#include "core/boost/reducer.h"
#include "core/data/binned_dataset.h"

namespace tfbt {

class RowSampler {
 public:
  explicit RowSampler(const SamplingOptions& options) : options_(options) {}

  bool is_active() const { return options_.share < 1; }

  // A pass draws every row once, in blocks that start at multiples of `block_rows`, on any threads.
  void StartPass(int64_t num_rows, int64_t block_rows, uint64_t seed);
  // Returns the block's weights for this round, in storage of the calling thread if they change.
  const float* Draw(const RowBlock& rows, const float* gradients, int64_t outputs);
  // Chances depend on the mean gradient, which a pass takes to be what it last was, to within a
  // fifth. Returns false if it was not, and the pass must be made again.
  bool Settle(double total_rows, Reducer& reducer);

  // 1 for each row that was drawn; null if all are used.
  const uint8_t* drawn() const { return is_active() ? drawn_.data() : nullptr; }

 private:
  const SamplingOptions options_;
  uint32_t seed_ = 0;
  int64_t block_rows_ = 1;
  double mean_ = 0;
  std::vector<double> block_sums_;
  Buffer<uint8_t> drawn_;
};

}  // namespace tfbt
