#include "core/boost/rounds.h"

#include "core/base/buffer.h"

namespace tfbt {
namespace {

constexpr int64_t kMostRounds = 1 << 10;

void Measure(Booster& booster, const BinnedDataset& data, Span<Metric> metrics,
             Buffer<double>& storage, std::vector<double>& sums) {
  const int64_t size = data.num_rows() * booster.num_outputs();
  booster.Logits(data, {}, /*for_training=*/false, storage.Reserve(size));
  const Targets targets = data.targets();
  const ScoredRows rows{{storage.data(), size}, targets.labels,       targets.weights, {},
                        data.num_rows(),        booster.num_outputs()};
  sums.resize(sums.size() + TotalSize(metrics));
  MeasureAll(metrics, rows, sums.data() + sums.size() - TotalSize(metrics));
}

}  // namespace

Rounds BoostRounds(Booster& booster, const BinnedDataset& data, float learning_rate,
                   int64_t num_rounds, const Watched& watched) {
  Require(num_rounds >= 1 && num_rounds <= kMostRounds, "num_rounds must be from 1 to ",
          kMostRounds, "; received ", num_rounds, ".");
  Require(!(booster.options().dropout > 0), "With dropout, rounds are grown one at a time.");
  Rounds rounds;
  Buffer<double> logits;
  for (int64_t round = 0; round < num_rounds; ++round) {
    RoundUpdate update;
    while (!update.finished) update = booster.Boost(data, learning_rate);
    if (round == 0) rounds.first_node = update.first_node;
    std::move(update.trees.begin(), update.trees.end(), std::back_inserter(rounds.trees));
    rounds.tree_counts.push_back(Size(rounds.trees));
    for (const auto& rows : watched.for_loss) rounds.losses.push_back(booster.TotalLoss(*rows, {}));
    for (const auto& rows : watched.for_metrics) {
      Measure(booster, *rows, watched.metrics, logits, rounds.sums);
    }
  }
  return rounds;
}

}  // namespace tfbt
