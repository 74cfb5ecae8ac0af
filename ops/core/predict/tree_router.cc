#include "core/predict/tree_router.h"

#include <algorithm>
#include <numeric>

#include "core/base/buffer.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/predict/routing_avx2.h"
#include "core/predict/routing_avx512.h"

namespace tfbt {

// So many leaf values can be looked up in registers. Fewer are padded to as many.
constexpr size_t kRegisterLeaves = 64;

static bool HasLargeSets(const FeatureBins& feature) {
  return feature.kind() == Kind::kCategory && feature.bin_bytes() > 1;
}

// Whether the tree is full, numbered layer by layer, and has one test a layer that fits registers.
static bool IsOblivious(const Tree& tree, const BinMap& bins) {
  const int64_t num_splits = Size(tree.nodes) / 2;
  if (num_splits & (num_splits + 1)) return false;
  for (int64_t id = 0, first = 0; id < num_splits; ++id) {
    if (id == 2 * first + 1) first = id;
    const Node &node = tree.nodes[id], &model = tree.nodes[first];
    if (node.is_leaf() || node.left != 2 * id + 1 || node.feature != model.feature ||
        node.threshold != model.threshold || node.missing_left != model.missing_left ||
        node.categories != model.categories || HasLargeSets(bins[node.feature])) {
      return false;
    }
  }
  return true;
}

TreeRouter::TreeRouter(const Tree& tree, const BinMap& bins)
    : width_(tree.width), output_(tree.output), oblivious_(IsOblivious(tree, bins)) {
  const int num_nodes = static_cast<int>(tree.nodes.size());
  std::vector<int> slots(num_nodes), targets(num_nodes);
  leaf_ids_.resize((num_nodes + 1) / 2);
  splits_.reserve(num_nodes / 2);
  for (int id = 0; id < num_nodes; ++id) {
    const Node& node = tree.nodes[id];
    if (node.is_leaf()) {
      leaf_ids_[slots[id]] = id;
      targets[id] = ~slots[id];
      continue;
    }
    targets[id] = static_cast<int>(splits_.size());
    splits_.push_back({{}, -1, slots[id], {node.left, node.left + 1}});
    if (HasLargeSets(bins[node.feature])) {
      LookUp(node, bins, splits_.back());
    } else {
      splits_.back().test = TestOf(node, bins);
    }
    slots[node.left] = oblivious_ ? 2 * slots[id] : slots[id];
    slots[node.left + 1] = oblivious_ ? 2 * slots[id] + 1 : static_cast<int>(splits_.size());
  }
  for (Split& split : splits_) {
    for (int& next : split.next) next = targets[next];
  }
  for (int64_t id : leaf_ids_) {
    values_.insert(values_.end(), &tree.values[id * width_], &tree.values[id * width_] + width_);
  }
  if (values_.size() < kRegisterLeaves) values_.resize(kRegisterLeaves);
}

void TreeRouter::LookUp(const Node& node, const BinMap& bins, Split& split) {
  const auto has_room = [&](const Lookup& l) {
    return l.feature == node.feature && l.num_sets < 8;
  };
  split.lookup = std::find_if(lookups_.begin(), lookups_.end(), has_room) - lookups_.begin();
  if (split.lookup == Size(lookups_)) {
    lookups_.push_back({node.feature, 0, std::vector<uint8_t>(bins.num_bins(node.feature))});
  }
  Lookup& lookup = lookups_[split.lookup];
  const int bit = lookup.num_sets++;
  lookup.is_left[kMissingBin] |= node.missing_left << bit;
  for (int32_t id : node.categories) lookup.is_left[id + 1] |= 1 << bit;
  // The set of the bytes that have this bit.
  constexpr uint8_t kOfLowBits[] = {0xAA, 0xCC, 0xF0};
  split.test = {node.feature, false, 0, std::vector<uint8_t>(32)};
  for (int i = 0; i < 32; ++i) {
    split.test.is_left[i] = bit < 3 ? kOfLowBits[bit] : 0xFF * (i >> (bit - 3) & 1);
  }
}

// The plain path: each split divides the list of rows that reached it.
void TreeRouter::Walk(const BinnedChunk& chunk, int64_t first, int64_t count,
                      int32_t* slots) const {
  struct Visit {
    int target, begin, end;
  };
  // Waiting visits hold distinct rows, so there are never more of them than rows.
  Visit waiting[kRouteRows];
  uint16_t rows[kRouteRows], right_rows[kRouteRows];
  alignas(32) uint8_t scratch[2 * kRouteRows];
  std::iota(rows, rows + count, 0);
  int num_waiting = 0;
  waiting[num_waiting++] = {splits_.empty() ? ~0 : 0, 0, static_cast<int>(count)};
  while (num_waiting > 0) {
    const Visit visit = waiting[--num_waiting];
    if (visit.target < 0) {
      for (int i = visit.begin; i < visit.end; ++i) slots[rows[i]] = ~visit.target;
      continue;
    }
    const Split& split = splits_[visit.target];
    const int feature = split.test.feature;
    const uint8_t* lookup = split.lookup < 0 ? nullptr : lookups_[split.lookup].is_left.data();
    int middle = visit.begin, num_right = 0;
    VisitBins(chunk.Column(feature, first, count, scratch), chunk.bin_bytes(feature),
              [&](auto* bins) {
                for (int i = visit.begin; i < visit.end; ++i) {
                  const uint16_t row = rows[i];
                  const bool right = split.test.GoesRight(lookup ? lookup[bins[row]] : bins[row]);
                  rows[middle] = right_rows[num_right] = row;
                  middle += !right;
                  num_right += right;
                }
              });
    std::copy_n(right_rows, num_right, rows + middle);
    if (num_right > 0) waiting[num_waiting++] = {split.next[1], middle, visit.end};
    if (middle > visit.begin) waiting[num_waiting++] = {split.next[0], visit.begin, middle};
  }
}

template <class Visit>
void TreeRouter::Route(const BinnedChunk& chunk, int64_t first, int64_t count,
                       const Visit& visit) const {
#ifdef TFBT_X86
  // Putting every split to every row wins while slots fit a byte and rows fill a register.
  if (UseAvx2() && leaf_ids_.size() <= 256 && count >= 16) {
    alignas(64) uint8_t slots[kRouteRows] = {}, scratch[2 * kRouteRows];
    const bool avx512 = UseAvx512();
    thread_local Buffer<uint8_t> storage;
    uint8_t* looked_up = lookups_.empty() ? nullptr : storage.Reserve(Size(lookups_) * kRouteRows);
    for (int64_t i = 0; i < Size(lookups_); ++i) {
      const uint8_t* column = chunk.Column(lookups_[i].feature, first, count, scratch);
      LookUpBins(lookups_[i].is_left.data(), reinterpret_cast<const uint16_t*>(column), count,
                 looked_up + i * kRouteRows);
    }
    for (int i = 0; i < Size(splits_); i = oblivious_ ? 2 * i + 1 : i + 1) {
      const Split& split = splits_[i];
      const BinTest& test = split.test;
      const uint8_t* bins = split.lookup < 0 ? chunk.Column(test.feature, first, count, scratch)
                                             : looked_up + split.lookup * kRouteRows;
      const int bin_bytes = split.lookup < 0 ? chunk.bin_bytes(test.feature) : 1;
      if (oblivious_) {
        RouteLayerAvx2(test, bins, bin_bytes, count, slots);
      } else if (avx512 && bin_bytes == 1 && test.is_left.empty()) {
        RouteSplitAvx512(test, bins, split.slot, i + 1, count, slots);
      } else {
        RouteSplitAvx2(test, bins, bin_bytes, split.slot, i + 1, count, slots);
      }
    }
    return visit(slots);
  }
#endif
  int32_t slots[kRouteRows];
  Walk(chunk, first, count, slots);
  visit(slots);
}

void TreeRouter::Add(const BinnedChunk& chunk, int64_t first, int64_t count, float weight,
                     int64_t num_outputs, double* logits) const {
  Route(chunk, first, count, [&](const auto* slots) {
    const double scale = weight;
    const float* values = values_.data();
    const int64_t width = width_;
    double* out = logits + output_;
    int64_t done = 0;
#ifdef TFBT_X86
    if constexpr (sizeof(*slots) == 1) {
      if (UseAvx512() && num_outputs == 1 && values_.size() == kRegisterLeaves) {
        done = AddLeavesAvx512(values, slots, count, scale, out);
      }
    }
#endif
    Vectorised([=] {
      if (num_outputs == 1) {
        for (int64_t i = done; i < count; ++i) out[i] += scale * values[slots[i]];
        return;
      }
      for (int64_t i = 0; i < count; ++i) {
        const float* leaf = values + slots[i] * width;
        for (int64_t k = 0; k < width; ++k) out[i * num_outputs + k] += scale * leaf[k];
      }
    });
  });
}

void TreeRouter::FindLeaves(const BinnedChunk& chunk, int64_t first, int64_t count, int64_t stride,
                            int32_t* leaves) const {
  Route(chunk, first, count, [&](const auto* slots) {
    for (int64_t i = 0; i < count; ++i) leaves[i * stride] = leaf_ids_[slots[i]];
  });
}

}  // namespace tfbt
