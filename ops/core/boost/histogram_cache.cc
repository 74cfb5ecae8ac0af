#include "core/boost/histogram_cache.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/span.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

// Sums are exact, so these budgets change the time that a tree takes, never the tree.
constexpr int64_t kKeptBytes = int64_t{512} << 20;
constexpr int64_t kWaveBytes = int64_t{64} << 20;
// For each thread: a wave this small is searched while it is warm.
constexpr int64_t kCachedBytes = 1 << 20;
// Costs are in additions of a row to a bin.
constexpr int64_t kCostOfBin = 3, kShortWait = 4000, kLongWait = 40000;
// Up to so many bins in all rows, threads take longer to meet than to divide a few nodes.
constexpr int64_t kMostLateBins = 1 << 20;

}  // namespace

void HistogramCache::Release(int node) {
  spare_.push_back(std::exchange(held_[node], {}));
  --num_held_;
}

void HistogramCache::Start(const HistogramLayout& layout, double fewest_rows) {
  for (int node = 0; node < Size(held_); ++node) {
    if (held_[node].data() != nullptr) Release(node);
  }
  size_ = HistogramSize(bins_, layout);
  fewest_rows_ = fewest_rows;
}

// The leaves without a parent come first, and then the costliest.
void HistogramCache::Plan(const Tree& tree, const std::vector<int>& leaves) {
  held_.resize(tree.nodes.size());
  jobs_.clear(), parents_.clear();
  for (int id = 0; id < Size(held_); ++id) {
    // A leaf that is held still waits for its split.
    if (held_[id].data() != nullptr && !tree.nodes[id].is_leaf()) parents_.push_back(id);
  }
  const int64_t num_dense = Size(bins_.dense());
  divides_late_ = !shared_ && backend_.builds_concurrently() &&
                  backend_.CountRows(0) * num_dense <= kMostLateBins;
  backend_.Partition(tree, divides_late_ ? Span<int>(parents_) : Span<int>());
  for (int parent : parents_) {
    const int left = tree.nodes[parent].left;
    const double lighter = std::min(tree.nodes[left].cover, tree.nodes[left + 1].cover);
    // Until they are divided, the rows are taken to be shared out as their weight is.
    const double share = lighter > 0 ? std::min(0.5, lighter / tree.nodes[parent].cover) : 0;
    const int64_t additions =
        divides_late_
            ? static_cast<int64_t>(backend_.CountRows(parent) * (share * num_dense + 0.5))
            : std::min(backend_.CountRows(left), backend_.CountRows(left + 1)) * num_dense;
    jobs_.push_back({left, parent, shared_ ? 0 : additions + kCostOfBin * bins_.total_bins()});
  }
  if (Size(leaves) > 2 * Size(parents_)) {
    std::vector<bool> planned(tree.nodes.size());
    for (const Job& job : jobs_) planned[job.leaf] = planned[job.leaf + 1] = true;
    for (int leaf : leaves) {
      if (!planned[leaf]) jobs_.push_back({leaf, -1, INT64_MAX});
    }
  }
  std::sort(jobs_.begin(), jobs_.end(), [](const Job& a, const Job& b) {
    return a.cost != b.cost ? a.cost > b.cost : a.leaf < b.leaf;
  });
}

// How many of the first jobs the threads should share. Each of the others is left to one thread,
// whose cache then serves all of its stages.
int64_t HistogramCache::NumShared() const {
  if (shared_ || !backend_.builds_concurrently()) return Size(jobs_);
  int64_t count = Size(jobs_), total = 0;
  for (int64_t i = Size(jobs_) - 1; i >= 0 && jobs_[i].parent >= 0; --i) {
    total += jobs_[i].cost;
    // Alone, it must not keep the other threads waiting for long.
    const int64_t wait = jobs_[i].cost - total / NumThreads();
    if (wait <= std::min(total / 8, kLongWait) + kShortWait) count = i;
  }
  return count;
}

// A job's leaf holds a spare histogram, and the leaf's sibling holds their parent's.
void HistogramCache::Do(const Tree& tree, Span<Job> jobs, const Visit& visit) {
  struct Lists {
    std::vector<int> scanned, nodes;
    std::vector<double*> scans, parents, siblings, histograms;
  };
  thread_local Lists lists;
  auto& [scanned, nodes, scans, parents, siblings, histograms] = lists;
  scanned.clear(), nodes.clear(), scans.clear(), parents.clear(), siblings.clear(),
      histograms.clear();
  for (const Job& job : jobs) {
    if (divides_late_ && job.parent >= 0) nodes.push_back(job.parent);
  }
  if (!nodes.empty()) backend_.Divide(tree, nodes);
  nodes.clear();
  for (const Job& job : jobs) {
    int smaller = job.leaf, larger = job.leaf + 1;
    if (job.parent >= 0) {
      // Counting rows would take a reduction, whereas all know the children's weights.
      if (shared_ ? tree.nodes[smaller].cover > tree.nodes[larger].cover
                  : backend_.CountRows(smaller) > backend_.CountRows(larger)) {
        std::swap(held_[smaller], held_[larger]);
        std::swap(smaller, larger);
      }
      if (!shared_ && backend_.CountRows(larger) < fewest_rows_) continue;
      parents.push_back(held_[larger].data());
      siblings.push_back(held_[smaller].data());
      nodes.push_back(larger);
    }
    scanned.push_back(smaller);
    scans.push_back(held_[smaller].data());
    nodes.push_back(smaller);
  }
  if (nodes.empty()) return;
  backend_.BuildHistograms(scanned, scans);
  if (shared_) reducer_.Sum(scans, size_);
  SubtractHistograms(parents, siblings, size_);
  // An oblivious layer adds up its leaves' gains, and must do so in one order.
  std::sort(nodes.begin(), nodes.end());
  for (int node : nodes) histograms.push_back(held_[node].data());
  visit(nodes, histograms);
}

void HistogramCache::ForLeaves(const Tree& tree, const std::vector<int>& leaves, bool together,
                               const Visit& visit, const std::function<bool(int)>& keep) {
  if (leaves.empty()) return;
  Plan(tree, leaves);
  const int64_t bytes = size_ * sizeof(double), num_jobs = Size(jobs_);
  const int64_t num_shared = together ? num_jobs : NumShared();
  for (int64_t first = 0, end; first < num_jobs; first = end) {
    const bool apart = first >= num_shared;
    const int64_t room =
        shared_ || apart ? kWaveBytes : std::max(kCachedBytes, bytes) * NumThreads();
    const int64_t most =
        together ? num_jobs : std::max<int64_t>(1, std::min(room, kWaveBytes) / bytes);
    end = std::min(first + most, apart ? num_jobs : num_shared);
    const Span<Job> wave = Span<Job>(jobs_).Slice(first, end);
    for (const Job& job : wave) {
      if (!spare_.empty()) held_[job.leaf] = std::move(spare_.back()), spare_.pop_back();
      held_[job.leaf].Reserve(size_);
      ++num_held_;
      if (job.parent >= 0) held_[job.leaf + 1] = std::exchange(held_[job.parent], {});
    }
    if (apart) {
      ParallelFor(wave.size(), [&](int64_t i) { Do(tree, wave.Slice(i, i + 1), visit); });
    } else {
      Do(tree, wave, visit);
    }
    for (const Job& job : wave) {
      for (int node = job.leaf; node <= job.leaf + (job.parent >= 0); ++node) {
        if (!keep(node) || num_held_ * bytes > kKeptBytes) Release(node);
      }
    }
  }
}

}  // namespace tfbt
