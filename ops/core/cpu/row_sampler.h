// Decides which rows a round learns from. A row's draw is a hash of its key and a seed.
#pragma once

#include <atomic>
#include <functional>

#include "core/base/buffer.h"
#include "core/boost/options.h"
#include "core/boost/reducer.h"
#include "core/data/binned_dataset.h"

namespace tfbt {

class RowSampler {
 public:
  explicit RowSampler(const SamplingOptions& options) : options_(options) {}

  bool is_active() const { return options_.share < 1; }

  // A pass draws every row once, in blocks of at most 16,384, on any threads.
  void StartPass(int64_t num_rows, uint64_t seed);
  // Returns the block's weights for this round, in storage of the calling thread if they change.
  const float* Draw(const RowBlock& rows, const float* gradients, int64_t outputs);
  // By gradient, chances rise at the slope that makes them add up to the share. A pass takes that
  // to be what it last was, to within an eighth. If it was not, `repeat_pass` is called until it
  // is.
  void Settle(double total_rows, Reducer& reducer, const std::function<void()>& repeat_pass);

  // 1 for each row that was drawn; null if all are used.
  const uint8_t* drawn() const { return is_active() ? drawn_.data() : nullptr; }

 private:
  const SamplingOptions options_;
  uint32_t seed_ = 0;
  int level_ = 0;  // Of the slope.
  // What the chances would add up to halfway to the level below, and to the one above.
  std::atomic<int64_t> lower_total_{0}, upper_total_{0};
  Buffer<uint8_t> drawn_;
};

}  // namespace tfbt
