#include "core/boost/histogram_cache.h"

#include <algorithm>
#include <set>

#include "core/base/span.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

// Sums are exact, so these budgets change the time that a tree takes, never the tree.
constexpr int64_t kKeptBytes = int64_t{512} << 20;
constexpr int64_t kWaveBytes = int64_t{64} << 20;
constexpr int64_t kCachedBytes =
    1 << 20;  // For each thread: a wave this small is searched while warm.

}  // namespace

double* HistogramCache::Acquire(int node) {
  Buffer<double>& buffer = held_[node];
  if (!spare_.empty()) {
    buffer = std::move(spare_.back());
    spare_.pop_back();
  }
  return buffer.Reserve(size_);
}

void HistogramCache::Release(int node) {
  spare_.push_back(std::move(held_.extract(node).mapped()));
}

void HistogramCache::Clear() {
  while (!held_.empty()) Release(held_.begin()->first);
}

std::vector<HistogramCache::Job> HistogramCache::Plan(const Tree& tree,
                                                      const std::vector<int>& leaves) const {
  std::vector<Job> jobs;
  std::set<int> others(leaves.begin(), leaves.end());
  for (const auto& entry : held_) {
    if (tree.nodes[entry.first].is_leaf()) continue;  // Its split is still waiting.
    const int left = tree.nodes[entry.first].left;
    // Counting rows would take a reduction, whereas all know the children's weights.
    const bool left_is_larger = shared_ ? tree.nodes[left].cover > tree.nodes[left + 1].cover
                                        : backend_.CountRows(left) > backend_.CountRows(left + 1);
    jobs.push_back({left + left_is_larger, left + !left_is_larger, entry.first});
    others.erase(left);
    others.erase(left + 1);
  }
  for (int leaf : others) jobs.push_back({leaf});
  return jobs;
}

void HistogramCache::ForLeaves(const Tree& tree, const std::vector<int>& leaves, bool together,
                               const Visit& visit, const std::function<bool(int)>& keep) {
  const std::vector<Job> jobs = Plan(tree, leaves);
  const int64_t bytes = size_ * sizeof(double);
  const int64_t room = shared_ ? kWaveBytes : std::max(kCachedBytes, bytes) * NumThreads();
  const int64_t wave =
      together ? Size(jobs) : std::max<int64_t>(1, std::min(room, kWaveBytes) / bytes);
  for (int64_t first = 0; first < Size(jobs); first += wave) {
    std::vector<int> scanned, nodes;
    std::vector<double*> scans, parents, siblings, histograms;
    for (const Job& job : Span<Job>(jobs).Slice(first, std::min(first + wave, Size(jobs)))) {
      scanned.push_back(job.scanned);
      scans.push_back(Acquire(job.scanned));
      nodes.push_back(job.scanned);
      if (job.derived < 0) continue;
      held_[job.derived] = std::move(held_.extract(job.parent).mapped());
      parents.push_back(held_[job.derived].data());
      siblings.push_back(scans.back());
      nodes.push_back(job.derived);
    }
    backend_.BuildHistograms(scanned, scans);
    reducer_.Sum(scans, size_);
    SubtractHistograms(parents, siblings, size_);
    // An oblivious layer adds up its leaves' gains, and must do so in one order.
    std::sort(nodes.begin(), nodes.end());
    for (int node : nodes) histograms.push_back(held_[node].data());
    visit(nodes, histograms);
    for (int node : nodes) {
      if (!keep(node) || Size(held_) * bytes > kKeptBytes) Release(node);
    }
  }
}

}  // namespace tfbt
