// Decides which rows a round learns from. A row's draw is a hash of its key and a seed.
#pragma once

#include "core/base/buffer.h"
#include "core/boost/reducer.h"
#include "core/objective/loss.h"

namespace tfbt {

struct SamplingOptions {
  double share = 1;
  // Otherwise every row has the same chance. By gradient, a row's chance grows with its gradient,
  // and it counts for the inverse of that chance, so that sums stay unbiased.
  bool by_gradient = false;
};

class RowSampler {
 public:
  explicit RowSampler(const SamplingOptions& options);

  bool is_active() const { return options_.share < 1; }

  // A pass draws every row once, in blocks that start at multiples of `block_rows`, on any threads.
  void StartPass(int64_t num_rows, int64_t block_rows, uint64_t seed);
  // Returns the block's weights for this round, in storage of the calling thread if they change.
  const float* Draw(int64_t first, int64_t count, const uint32_t* keys, const float* gradients,
                    int64_t outputs, const float* weights);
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
