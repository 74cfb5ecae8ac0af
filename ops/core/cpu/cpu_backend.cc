#include "core/cpu/cpu_backend.h"

#include <array>
#include <cmath>
#include <list>

#include "core/base/buffer.h"
#include "core/base/threads.h"
#include "core/cpu/histogram_builder.h"
#include "core/cpu/logit_cache.h"
#include "core/cpu/row_sampler.h"

namespace tfbt {
namespace {

// The result is in storage of the calling thread.
Derivatives Scaled(const Derivatives& given, int64_t count, const std::vector<OutputScale>& scales,
                   int64_t num_cross) {
  if (scales.empty()) return given;
  const int64_t outputs = Size(scales);
  thread_local Buffer<float> storage;
  float* gradients = storage.Reserve(count * (2 * outputs + num_cross));
  float *hessians = gradients + count * outputs, *cross = hessians + count * outputs;
  const auto scale = [count](const float* from, float* to, int64_t width, int64_t k, float factor) {
    for (int64_t i = 0; i < count; ++i) to[i * width + k] = from[i * width + k] * factor;
  };
  for (int64_t k = 0, pair = 0; k < outputs; ++k) {
    scale(given.gradients, gradients, outputs, k, scales[k].gradient);
    scale(given.hessians, hessians, outputs, k, scales[k].hessian);
    for (int64_t j = k + 1; given.cross && num_cross > 0 && j < outputs; ++j) {
      scale(given.cross, cross, num_cross, pair++,
            std::sqrt(scales[k].hessian * scales[j].hessian));
    }
  }
  return {gradients, hessians, given.cross ? cross : nullptr};
}

class CpuBackend : public Backend {
 public:
  CpuBackend(const BinMaps& maps, const BoosterOptions& options, Span<double> bias)
      : maps_(maps),
        options_(options),
        num_outputs_(bias.size()),
        layout_(options.Layout(num_outputs_)),
        ensemble_{bias, {}},
        sampler_(options.sampling),
        rounded_(layout_, static_cast<int>(num_outputs_ / layout_.outputs), options.allow_narrow) {}

  void AddTree(const Tree& tree, bool on_earlier_bins) override {
    const BinMap& bins = on_earlier_bins ? *maps_.earlier : maps_.current;
    ensemble_.trees.push_back({TreeRouter(tree, bins), on_earlier_bins});
  }

  void ForgetLogits() override {
    for (KeptLogits& kept : kept_) kept.cache.Forget();
  }

  void Logits(const BinnedDataset& data, const WeightedTrees& trees, double* logits) override {
    SumOverBlocks(data, trees, [&](const RowBlock& rows, const double* block) {
      std::copy_n(block, rows.count * num_outputs_, logits + rows.first * num_outputs_);
      return 0.0;
    });
  }

  double TotalLoss(const BinnedDataset& data, const WeightedTrees& trees) override {
    return SumOverBlocks(data, trees, [&](const RowBlock& rows, const double* logits) {
      Derivatives unused;
      return options_.loss->Evaluate(logits, rows.labels, rows.weights, rows.count, false, &unused);
    });
  }

  void TrainOn(const BinnedDataset& data) override {
    training_ = &data;
    partitioned_ = -1;
  }

  double Derive(WeightedTrees trees, uint64_t sample_key) override {
    derived_at_ = std::move(trees);
    sample_key_ = sample_key;
    return WriteDerivatives();
  }

  void SetDerivatives(const Derivatives& derivatives, uint64_t sample_key) override {
    const float* given[] = {derivatives.gradients, derivatives.hessians, derivatives.cross};
    const int64_t widths[] = {num_outputs_, num_outputs_, given[2] ? layout_.num_cross() : 0};
    ParallelFor(3, [&](int64_t i) {
      supplied_[i].assign(given[i], given[i] + training_->num_rows() * widths[i]);
    });
    sample_key_ = sample_key;
    WriteDerivatives();
  }

  void StartRound() override { partitioned_ = -1; }

  HistogramLayout StartTree(int index, double total_rows, Reducer& reducer) override {
    const auto repeat_pass = [this] { WriteDerivatives(); };
    if (index == 0) sampler_.Settle(total_rows, reducer, repeat_pass);
    rounded_.Round(index, total_rows, reducer, repeat_pass);
    if (partitioned_ != index) partition_.Reset(training_->table(), sampler_.drawn());
    partitioned_ = index;
    return rounded_.layout();
  }

  void Partition(const Tree& tree, Span<int> later) override { partition_.Follow(tree, later); }

  void Divide(const Tree& tree, Span<int> nodes) override { partition_.Divide(tree, nodes); }

  int64_t CountRows(int node) const override { return partition_.Count(node); }

  void BuildHistograms(Span<int> nodes, Span<double*> histograms) override {
    tfbt::BuildHistograms(training_->table(), rounded_, partition_, nodes, histograms);
  }

  // A file is read once for many nodes.
  bool builds_concurrently() const override { return !training_->table().is_paged(); }

 private:
  struct KeptLogits {
    std::weak_ptr<const BinnedDataset> data;
    LogitCache cache;
  };

  // A new data set takes over the memory kept for one that is gone, as a stream's batches do.
  LogitCache& CacheOf(const BinnedDataset& data) {
    for (KeptLogits& kept : kept_) {
      if (kept.data.lock().get() == &data) return kept.cache;
    }
    const auto is_gone = [](const KeptLogits& kept) { return kept.data.expired(); };
    auto kept = std::find_if(kept_.begin(), kept_.end(), is_gone);
    if (kept == kept_.end()) kept = kept_.emplace(kept);
    kept->data = data.weak_from_this();
    kept->cache.Forget();
    kept_.remove_if(is_gone);
    return kept->cache;
  }

  double SumOverBlocks(const BinnedDataset& data, const WeightedTrees& trees,
                       const LogitCache::Visit& visit) {
    return CacheOf(data).SumOverBlocks(data, ensemble_, trees, visit);
  }

  // One pass derives, scales, samples and stores, while each block is cached. Sampling and rounding
  // go by what the last pass found, and have it repeated if that has changed. Returns the loss.
  double WriteDerivatives() {
    const BinnedDataset& data = *training_;
    const int64_t outputs = num_outputs_, num_cross = layout_.num_cross();
    rounded_.StartPass(data.num_rows());
    sampler_.StartPass(data.num_rows(), sample_key_);
    if (sampler_.is_active()) partitioned_ = -1;
    const auto write = [&](const RowBlock& rows, const Derivatives& unscaled) {
      const Derivatives scaled = Scaled(unscaled, rows.count, options_.growth.scales, num_cross);
      rounded_.Write(rows.first, rows.count, scaled,
                     sampler_.Draw(rows, scaled.gradients, outputs));
    };
    if (!options_.loss) {
      ParallelBlocks(data.num_rows(), kRouteRows, [&](int64_t first, int64_t count) {
        const auto& [gradients, hessians, cross] = supplied_;
        write(data.Block(first, count), {&gradients[first * outputs], &hessians[first * outputs],
                                         cross.empty() ? nullptr : &cross[first * num_cross]});
      });
      return 0;
    }
    return SumOverBlocks(data, derived_at_, [&](const RowBlock& rows, const double* logits) {
      Derivatives derivatives;
      const double loss = options_.loss->Evaluate(logits, rows.labels, rows.weights, rows.count,
                                                  layout_.full, &derivatives);
      write(rows, derivatives);
      return loss;
    });
  }

  const BinMaps& maps_;
  const BoosterOptions& options_;
  const int64_t num_outputs_;
  const HistogramLayout layout_;
  RoutedEnsemble ensemble_;
  std::list<KeptLogits> kept_;

  const BinnedDataset* training_ = nullptr;
  // What a pass is made from: the trees or, without a native loss, the caller's gradients, Hessians
  // and cross terms.
  WeightedTrees derived_at_;
  std::array<std::vector<float>, 3> supplied_;
  uint64_t sample_key_ = 0;
  RowSampler sampler_;
  RoundedDerivatives rounded_;
  RowPartition partition_;
  int partitioned_ = -1;  // The tree of the round that `partition_` follows.
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const BinMaps& maps, const BoosterOptions& options,
                                        Span<double> bias) {
  return std::make_unique<CpuBackend>(maps, options, bias);
}

}  // namespace tfbt
