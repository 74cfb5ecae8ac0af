// Supplies leaves' histograms from a back end, scanning as few rows as it can.
#pragma once

#include <functional>
#include <map>

#include "core/base/buffer.h"
#include "core/boost/backend.h"

namespace tfbt {

class HistogramCache {
 public:
  // `size` is the number of values in one histogram.
  HistogramCache(Backend& backend, Reducer& reducer, int64_t size)
      : backend_(backend), reducer_(reducer), size_(size) {}

  // Calls `visit(leaves, histograms)` until it has seen all of `leaves`: in one call if
  // `together`, and otherwise in as many as bound the memory. Where a parent's histogram was kept,
  // only its smaller child is scanned. `keep(leaf)`, asked after the visit, says which to keep.
  using Visit = std::function<void(const std::vector<int>&, const std::vector<double*>&)>;
  void ForLeaves(const Tree& tree, const std::vector<int>& leaves, bool together,
                 const Visit& visit, const std::function<bool(int)>& keep);

  // For when the derivatives have changed.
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

  Backend& backend_;
  Reducer& reducer_;
  const int64_t size_;
  bool shared_ = false;
  std::map<int, Buffer<double>> held_;
  std::vector<Buffer<double>> spare_;
};

}  // namespace tfbt
