// Supplies leaves' histograms from a back end, scanning as few rows as it can.
#pragma once

#include <functional>

#include "core/base/buffer.h"
#include "core/boost/backend.h"

namespace tfbt {

class HistogramCache {
 public:
  HistogramCache(Backend& backend, Reducer& reducer, const BinMap& bins)
      : backend_(backend), reducer_(reducer), bins_(bins) {}

  // For when the derivatives have changed. Leaves of under `fewest_rows` need not be visited.
  void Start(const HistogramLayout& layout, double fewest_rows);

  // Partitions the rows, and calls `visit(leaves, histograms)` until it has seen all of `leaves`:
  // in one call if `together`, and otherwise in as many as bound the memory. Where a parent's
  // histogram was kept, only its smaller child is scanned, and several such pairs may be visited at
  // the same time. `keep(leaf)`, asked after the visit, says which to keep.
  using Visit = std::function<void(const std::vector<int>&, const std::vector<double*>&)>;
  void ForLeaves(const Tree& tree, const std::vector<int>& leaves, bool together,
                 const Visit& visit, const std::function<bool(int)>& keep);

  // Whether others hold rows too, so that each reduction is slow and there should be few.
  void set_shared(bool shared) { shared_ = shared; }

 private:
  // A leaf to scan or, with a `parent`, the left one of two, of which one is had by subtraction.
  struct Job {
    int leaf, parent = -1;
    int64_t cost = 0;
  };
  void Plan(const Tree& tree, const std::vector<int>& leaves);
  int64_t NumShared() const;
  void Do(const Tree& tree, Span<Job> jobs, const Visit& visit);
  void Release(int node);

  Backend& backend_;
  Reducer& reducer_;
  const BinMap& bins_;
  int64_t size_ = 0;  // The number of values in one histogram.
  double fewest_rows_ = 0;
  bool shared_ = false;
  bool divides_late_ = false;  // Whether a job itself divides its parent's rows.
  std::vector<Job> jobs_;
  std::vector<int> parents_;
  std::vector<Buffer<double>> held_, spare_;  // The first is by node.
  int64_t num_held_ = 0;
};

}  // namespace tfbt
