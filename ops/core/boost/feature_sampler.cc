#include "core/boost/feature_sampler.h"

#include <algorithm>
#include <cmath>

#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/span.h"

namespace tfbt {

FeatureSampler::FeatureSampler(const BinMap& bins, const FeatureOptions& options)
    : options_(options) {
  Require(Size(options_.columns) == bins.num_features(), "columns has ", Size(options_.columns),
          " entries, but there are ", bins.num_features(), " features.");
  for (double fraction : {options.fraction_per_tree, options.fraction_per_level}) {
    Require(fraction > 0 && fraction <= 1, "A feature fraction must be in (0, 1]; received ",
            fraction, ".");
  }
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    if (bins[feature].num_bins() > 0) usable_.push_back(feature);
  }
}

void FeatureSampler::Draw(uint64_t key, double fraction, std::vector<int>& features) const {
  if (fraction == 1 || features.empty()) return;
  const auto ticket = [&](int feature) { return Hash(key, options_.columns[feature]); };
  std::vector<uint64_t> tickets(features.size());
  std::transform(features.begin(), features.end(), tickets.begin(), ticket);
  std::sort(tickets.begin(), tickets.end());
  tickets.erase(std::unique(tickets.begin(), tickets.end()), tickets.end());
  const uint64_t last = tickets[std::max<int64_t>(std::llround(fraction * Size(tickets)), 1) - 1];
  features.erase(
      std::remove_if(features.begin(), features.end(), [&](int f) { return ticket(f) > last; }),
      features.end());
}

std::vector<int> FeatureSampler::Allowed(uint64_t tree_key, int layer) const {
  const bool capped = options_.max_unique_columns > 0 && Size(used_) >= options_.max_unique_columns;
  std::vector<int> features;
  features.reserve(usable_.size());
  for (int feature : usable_) {
    if (!capped || used_.count(options_.columns[feature]) > 0) features.push_back(feature);
  }
  Draw(tree_key, options_.fraction_per_tree, features);
  Draw(Hash(tree_key, layer), options_.fraction_per_level, features);
  return features;
}

void FeatureSampler::MarkUsed(const Tree& tree) {
  if (options_.max_unique_columns <= 0) return;
  for (const Node& node : tree.nodes) {
    if (node.is_leaf()) continue;
    used_.insert(options_.columns[node.feature]);
    if (tree.finalized) kept_.insert(options_.columns[node.feature]);
  }
}

}  // namespace tfbt
