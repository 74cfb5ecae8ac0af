#include "core/predict/tree_router.h"

#include <algorithm>
#include <numeric>

#include "core/base/buffer.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/predict/choices.h"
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
    const FeatureBins& feature = bins[node.feature];
    const bool is_plain = feature.kind() == Kind::kNumber && feature.bin_bytes() == 1;
    splits_.push_back(
        {{}, -1, is_plain ? bins.slot(node.feature) : -1, {node.left, node.left + 1}});
    if (HasLargeSets(feature)) {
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

#ifdef TFBT_X86
struct TreeRouter::Block {
  const BinnedChunk& chunk;
  int64_t first, count;
  const uint8_t* looked_up;  // kRouteRows for each lookup.
  uint8_t* scratch;          // For a column of bins, and then one of sides.
};

template <bool kAppends>
void TreeRouter::WriteSides(const Block& block, const Split& split, uint8_t* out) const {
  const auto& [chunk, first, count, looked_up, scratch] = block;
  const int feature = split.test.feature;
  const uint8_t* bins = split.lookup < 0 ? chunk.Column(feature, first, count, scratch)
                                         : looked_up + split.lookup * kRouteRows;
  WriteSidesAvx2<kAppends>(split.test, bins, split.lookup < 0 ? chunk.bin_bytes(feature) : 1, count,
                           out);
}

// From the leaves up: each row takes the slot that it has under the child that it goes to.
void TreeRouter::Resolve(const Block& block, const Split& split, uint8_t* slots) const {
  const auto threshold_of = [&](const Split& plain) {
    return Threshold(block.chunk.dense[plain.column] + block.first, plain.test);
  };
  const auto is_deep = [&](int target) { return target >= 0 && !splits_[target].is_twig(); };
  const auto with_shallow = [&](int target, const auto& visit) {
    if (target < 0) return visit(Leaf{static_cast<uint8_t>(~target)});
    const Split& twig = splits_[target];
    visit(Twig{threshold_of(twig), static_cast<uint8_t>(~twig.next[0]),
               static_cast<uint8_t>(~twig.next[1])});
  };
  const auto choose = [&](auto left, auto right) {
    if (split.column >= 0) return Choose(threshold_of(split), left, right, block.count, slots);
    uint8_t* sides = block.scratch + 2 * kRouteRows;
    WriteSides<false>(block, split, sides);
    Choose(Threshold(sides), left, right, block.count, slots);
  };
  const int left = split.next[0], right = split.next[1];
  if (is_deep(left)) Resolve(block, splits_[left], slots);
  if (is_deep(left) && is_deep(right)) {
    alignas(64) uint8_t others[kRouteRows];
    Resolve(block, splits_[right], others);
    choose(InPlace(), Stored{others});
  } else if (is_deep(left)) {
    with_shallow(right, [&](auto shallow) { choose(InPlace(), shallow); });
  } else if (is_deep(right)) {
    Resolve(block, splits_[right], slots);
    with_shallow(left, [&](auto shallow) { choose(shallow, InPlace()); });
  } else {
    with_shallow(left,
                 [&](auto one) { with_shallow(right, [&](auto other) { choose(one, other); }); });
  }
}
#endif

template <class Visit>
void TreeRouter::Route(const BinnedChunk& chunk, int64_t first, int64_t count,
                       const Visit& visit) const {
#ifdef TFBT_X86
  // Putting every split to every row wins while slots fit a byte and rows fill a register.
  if (UseAvx2() && leaf_ids_.size() <= 256 && count >= 16) {
    alignas(64) uint8_t slots[kRouteRows], scratch[3 * kRouteRows];
    thread_local Buffer<uint8_t> storage;
    uint8_t* looked_up = lookups_.empty() ? nullptr : storage.Reserve(Size(lookups_) * kRouteRows);
    for (int64_t i = 0; i < Size(lookups_); ++i) {
      const uint8_t* column = chunk.Column(lookups_[i].feature, first, count, scratch);
      LookUpBins(lookups_[i].is_left.data(), reinterpret_cast<const uint16_t*>(column), count,
                 looked_up + i * kRouteRows);
    }
    const Block block{chunk, first, count, looked_up, scratch};
    if (oblivious_) {  // As a single leaf is.
      std::fill_n(slots, kRouteRows, 0);
      for (int i = 0; i < Size(splits_); i = 2 * i + 1) WriteSides<true>(block, splits_[i], slots);
    } else {
      Resolve(block, splits_[0], slots);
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
