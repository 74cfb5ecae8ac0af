#include "core/cpu/logit_cache.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/threads.h"

namespace tfbt {

void Rows::Load(int64_t num_rows, int64_t first_row, const Batch& batch, const Targets& targets) {
  const int64_t count = batch.num_rows, outputs = Size(ensemble_.bias);
  batch.Check(table_.bins().kinds());
  Require(num_rows >= 0 && num_rows <= INT32_MAX, "num_rows must be from 0 to 2^31 - 1; received ",
          num_rows, ".");
  Require(first_row == 0 || (first_row > 0 && first_row == num_loaded_ && num_rows == size() &&
                             first_row < num_rows),
          "Rows must be loaded in order; received first_row ", first_row, ".");
  Require(count == std::min(kChunkRows, num_rows - first_row), "Rows must be loaded ", kChunkRows,
          " at a time, but for the last; received ", count, ".");
  if (first_row == 0) {
    num_loaded_ = num_applied_ = -1;
    label_width_ = targets.label_width;
    weighted_ = !targets.weights.empty();
    offset_ = !targets.offsets.empty();
  }
  Require(targets.labels.size() == count * label_width_ &&
              targets.weights.size() == count * weighted_ &&
              targets.offsets.size() == count * outputs * offset_,
          "labels, weights and offsets must have a row for each of the ", count, " rows.");
  for (float weight : targets.weights) {
    Require(weight >= 0 && std::isfinite(weight), "weights must be finite and not negative.");
  }
  if (first_row == 0) {
    table_.Resize(num_rows);
    prior_table_.Resize(num_rows);
    labels_.Reserve(num_rows * label_width_);
    logits_.Reserve(num_rows * outputs);
    weights_.Reserve(num_rows * weighted_);
    offsets_.Reserve(num_rows * outputs * offset_);
    keys_.Reserve(num_rows * keyed_);
  }
  if (count > 0) {
    const int64_t chunk = first_row / kChunkRows;
    table_.Fill(chunk, batch, 0);
    if (ensemble_.prior.num_trees() > 0) prior_table_.Fill(chunk, batch, 0);
    std::copy(targets.labels.begin(), targets.labels.end(), &labels_[first_row * label_width_]);
    if (weighted_) std::copy_n(targets.weights.data(), count, &weights_[first_row]);
    if (offset_)
      std::copy_n(targets.offsets.data(), count * outputs, &offsets_[first_row * outputs]);
    for (int64_t row = first_row; keyed_ && row < first_row + count; ++row) {
      keys_[row] = static_cast<uint32_t>(Hash(0, row));
    }
  }
  num_loaded_ = first_row + count;
}

void Rows::SetKeys(Span<int64_t> keys) {
  CheckLoaded();
  Require(keyed_, "This learner does not sample rows, so it takes no keys.");
  Require(keys.size() == size(), "There are ", keys.size(), " keys for ", size(), " rows.");
  for (int64_t row = 0; row < size(); ++row) keys_[row] = static_cast<uint32_t>(Hash(0, keys[row]));
}

void Rows::HashContents(uint64_t* hashes) const {
  CheckLoaded();
  const int64_t num_offsets = offset_ ? Size(ensemble_.bias) : 0;
  ParallelFor(table_.num_chunks(), [&](int64_t chunk) {
    const int64_t first = chunk * kChunkRows;
    table_.HashRows(chunk, hashes + first);
    for (int64_t row = first; row < first + table_.ChunkSize(chunk); ++row) {
      const auto mix = [&hash = hashes[row]](double value) {
        uint64_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        hash = Hash(Hash(hash, 0), bits);
      };
      for (int64_t k = 0; k < label_width_; ++k) mix(labels(row)[k]);
      for (int64_t k = 0; k < num_offsets; ++k) mix(offsets_[row * num_offsets + k]);
      mix(weighted_ ? weights_[row] : 1);
    }
  });
}

void Rows::CheckLoaded() const {
  Require(num_loaded_ == size(), "This set's rows have not all been loaded.");
}

void Rows::StartLogits(int64_t first, int64_t count, double* logits) const {
  const int64_t outputs = Size(ensemble_.bias);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t k = 0; k < outputs; ++k) {
      const double offset = offset_ ? offsets_[(first + i) * outputs + k] : 0;
      logits[i * outputs + k] = ensemble_.bias[k] + offset;
    }
  }
}

void Rows::AddTrees(int64_t first, int64_t count, Span<float> weights, int64_t from,
                    double* logits) const {
  const int64_t num_prior = ensemble_.prior.num_trees(), middle = std::max(from, num_prior);
  ensemble_.prior.Add(prior_table_, first, count, from, weights.Slice(from, middle), logits);
  ensemble_.grown.Add(table_, first, count, middle - num_prior,
                      weights.Slice(middle, weights.size()), logits);
}

double Rows::SumOverBlocks(const LogitsView& view, const Visit& visit) {
  CheckLoaded();
  const int64_t outputs = Size(ensemble_.bias), num_trees = Size(ensemble_.weights);
  const bool cached = view.reweighted.empty();
  Require(cached || view.reweighted.size() == num_trees, "tree_weights has ",
          view.reweighted.size(), " entries, but there are ", num_trees, " finished trees.");
  const bool plain = cached && view.dropped.empty() && view.unfinished.empty();
  // Should a block fail, the cache is part old and part new, so it counts as lost until the end.
  const int64_t num_applied = cached ? std::exchange(num_applied_, -1) : -1;
  std::vector<double> sums(CeilDiv(size(), kRouteRows));
  // Runs of blocks, so that each thread reads long stretches of a column.
  const int64_t run = std::clamp<int64_t>(Size(sums) / (8 * NumThreads()), 1, 16);
  ParallelBlocks(Size(sums), run, [&](int64_t first_block, int64_t num_blocks) {
    thread_local Buffer<double> scratch;
    for (int64_t block = first_block; block < first_block + num_blocks; ++block) {
      const int64_t first = block * kRouteRows, count = std::min(kRouteRows, size() - first);
      double* base = cached ? &logits_[first * outputs] : scratch.Reserve(count * outputs);
      if (num_applied < 0) StartLogits(first, count, base);
      AddTrees(first, count, cached ? Span<float>(ensemble_.weights) : view.reweighted,
               std::max<int64_t>(num_applied, 0), base);
      double* logits = plain ? base : scratch.Reserve(count * outputs);
      if (logits != base) std::copy_n(base, count * outputs, logits);
      if (!view.dropped.empty()) AddTrees(first, count, view.dropped, 0, logits);
      for (const auto& [router, weight] : view.unfinished) {
        router.Add(table_, first, count, weight, outputs, logits);
      }
      sums[block] = visit(first, count, logits);
    }
  });
  if (cached) num_applied_ = num_trees;
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace tfbt
