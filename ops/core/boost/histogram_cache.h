// Supplies leaves' histograms from rows in memory, scanning as few rows as it can.
#pragma once

#include <functional>
#include <map>

#include "core/base/buffer.h"
#include "core/cpu/histogram_builder.h"

namespace tfbt {

class HistogramCache {
 public:
  HistogramCache(const BinnedTable& table, const RoundedDerivatives& statistics,
                 const RowPartition& partition, Reducer& reducer);

  // Calls `visit(leaves, histograms)` until it has seen all of `leaves`: in one call if
  // `together`, and otherwise in as many as bound the memory. Where a parent's histogram was kept,
  // only its smaller child is scanned. `keep(leaf)`, asked after the visit, says which to keep.
  using Visit = std::function<void(const std::vector<int>&, const std::vector<double*>&)>;
  void ForLeaves(const Tree& tree, const std::vector<int>& leaves, bool together,
                 const Visit& visit, const std::function<bool(int)>& keep);

  // For when the statistics have changed.
  void Clear();
  // Whether others hold rows too, so that each reduction is slow and there should be few.
  void set_shared(bool shared) { shared_ = shared; }

 private:
  // A leaf to scan, and maybe its sibling, to be had by subtraction from their parent.
  struct Job {
    int scanned, derived = -1, parent = -1;
  };
  std::vector<Job> Plan(const Tree& tree, const std::vector<int>& leaves) const;
  double* Acquire(int node);
  void Release(int node);

  const BinnedTable& table_;
  const RoundedDerivatives& statistics_;
  const RowPartition& partition_;
  Reducer& reducer_;
  const int64_t size_;
  bool shared_ = false;
  std::map<int, Buffer<double>> held_;
  std::vector<Buffer<double>> spare_;
};

}  // namespace tfbt
