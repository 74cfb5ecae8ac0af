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
std::vector<HistogramCache::Job> HistogramCache::Plan(const Tree& tree,
                                                      const std::vector<int>& leaves) {
  held_.resize(tree.nodes.size());
  std::vector<Job> jobs;
  jobs.reserve(leaves.size());
  std::vector<bool> planned(tree.nodes.size());
  for (int id = 0; id < Size(held_); ++id) {
    // A leaf that is held still waits for its split.
    if (held_[id].data() == nullptr || tree.nodes[id].is_leaf()) continue;
    const int left = tree.nodes[id].left;
    planned[left] = planned[left + 1] = true;
    // Counting rows would take a reduction, whereas all know the children's weights.
    const int64_t rows[] = {backend_.CountRows(left), backend_.CountRows(left + 1)};
    const bool left_is_larger =
        shared_ ? tree.nodes[left].cover > tree.nodes[left + 1].cover : rows[0] > rows[1];
    if (!shared_ && rows[!left_is_larger] < fewest_rows_) {
      Release(id);
      continue;
    }
    const int64_t cost =
        rows[left_is_larger] * Size(bins_.dense()) + kCostOfBin * bins_.total_bins();
    jobs.push_back({left + left_is_larger, left + !left_is_larger, id, shared_ ? 0 : cost});
  }
  for (int leaf : leaves) {
    if (!planned[leaf]) jobs.push_back({leaf, -1, -1, INT64_MAX});
  }
  std::sort(jobs.begin(), jobs.end(), [](const Job& a, const Job& b) {
    return a.cost != b.cost ? a.cost > b.cost : a.scanned < b.scanned;
  });
  return jobs;
}

// How many of the first jobs the threads should share. Each of the others is left to one thread,
// whose cache then serves all of its stages.
int64_t HistogramCache::NumShared(Span<Job> jobs) const {
  if (shared_ || !backend_.builds_concurrently()) return jobs.size();
  int64_t count = jobs.size(), total = 0;
  for (int64_t i = jobs.size() - 1; i >= 0 && jobs[i].derived >= 0; --i) {
    total += jobs[i].cost;
    // Alone, it must not keep the other threads waiting for long.
    const int64_t wait = jobs[i].cost - total / NumThreads();
    if (wait <= std::min(total / 8, kLongWait) + kShortWait) count = i;
  }
  return count;
}

void HistogramCache::Do(Span<Job> jobs, const Visit& visit) {
  struct Lists {
    std::vector<int> scanned, nodes;
    std::vector<double*> scans, parents, siblings, histograms;
  };
  thread_local Lists lists;
  auto& [scanned, nodes, scans, parents, siblings, histograms] = lists;
  scanned.clear(), nodes.clear(), scans.clear(), parents.clear(), siblings.clear(),
      histograms.clear();
  for (const Job& job : jobs) {
    scanned.push_back(job.scanned);
    scans.push_back(held_[job.scanned].data());
    nodes.push_back(job.scanned);
    if (job.derived < 0) continue;
    parents.push_back(held_[job.derived].data());
    siblings.push_back(scans.back());
    nodes.push_back(job.derived);
  }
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
  const std::vector<Job> jobs = Plan(tree, leaves);
  const int64_t bytes = size_ * sizeof(double);
  const int64_t num_shared = together ? Size(jobs) : NumShared(jobs);
  for (int64_t first = 0, end; first < Size(jobs); first = end) {
    const bool apart = first >= num_shared;
    const int64_t room =
        shared_ || apart ? kWaveBytes : std::max(kCachedBytes, bytes) * NumThreads();
    const int64_t most =
        together ? Size(jobs) : std::max<int64_t>(1, std::min(room, kWaveBytes) / bytes);
    end = std::min(first + most, apart ? Size(jobs) : num_shared);
    const Span<Job> wave = Span<Job>(jobs).Slice(first, end);
    for (const Job& job : wave) {
      if (!spare_.empty()) held_[job.scanned] = std::move(spare_.back()), spare_.pop_back();
      held_[job.scanned].Reserve(size_);
      ++num_held_;
      if (job.derived >= 0) held_[job.derived] = std::exchange(held_[job.parent], {});
    }
    if (apart) {
      ParallelFor(wave.size(), [&](int64_t i) { Do(wave.Slice(i, i + 1), visit); });
    } else {
      Do(wave, visit);
    }
    for (const Job& job : wave) {
      for (int node : {job.scanned, job.derived}) {
        if (node >= 0 && (!keep(node) || num_held_ * bytes > kKeptBytes)) Release(node);
      }
    }
  }
}

}  // namespace tfbt
