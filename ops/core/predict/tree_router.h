// Sends binned rows down one tree. Training, validation and prediction all go through it.
#pragma once

#include "core/data/binned_chunk.h"
#include "core/tree/tree.h"

namespace tfbt {

// Rows are routed in blocks of at most this many, from row `first` of a chunk.
constexpr int64_t kRouteRows = 1024;

class TreeRouter {
 public:
  TreeRouter(const Tree& tree, const BinMap& bins);

  // Adds weight times each row's leaf value to `logits`, [count, num_outputs]. The product of two
  // floats is exact in double, so the result does not depend on fused multiply-adds.
  void Add(const BinnedChunk& chunk, int64_t first, int64_t count, float weight,
           int64_t num_outputs, double* logits) const;

  // Writes each row's leaf, as a node id, `stride` apart.
  void FindLeaves(const BinnedChunk& chunk, int64_t first, int64_t count, int64_t stride,
                  int32_t* leaves) const;

 private:
  // A row's place is a slot. The root has slot 0, a left child keeps its parent's slot, and the
  // right child of split i takes slot i + 1. So slots number the leaves. In an oblivious tree
  // a slot is the path instead, a bit for each layer.
  struct Split {
    BinTest test;
    int lookup;   // If not negative, the test is of the byte that this lookup gives for the bin.
    int column;   // Among the dense ones, if the test is a threshold on its bytes; or else -1.
    int next[2];  // The left and right child's split, or ~slot for a leaf.

    bool is_twig() const { return column >= 0 && next[0] < 0 && next[1] < 0; }
  };

  // Sets too large for a register are looked up, eight of a feature's at a time.
  struct Lookup {
    int feature, num_sets;
    std::vector<uint8_t> is_left;  // By bin, a bit for each set.
  };

  struct Block;  // Of rows that are routed in vector registers.

  void LookUp(const Node& node, const BinMap& bins, Split& split);
  template <bool kAppends>
  void WriteSides(const Block& block, const Split& split, uint8_t* out) const;
  void Resolve(const Block& block, const Split& split, uint8_t* slots) const;
  template <class Visit>
  void Route(const BinnedChunk& chunk, int64_t first, int64_t count, const Visit& visit) const;
  void Walk(const BinnedChunk& chunk, int64_t first, int64_t count, int32_t* slots) const;

  std::vector<Split> splits_;
  std::vector<Lookup> lookups_;
  std::vector<int32_t> leaf_ids_;  // By slot.
  std::vector<float> values_;      // [slots, width]
  int width_, output_;
  bool oblivious_;
};

}  // namespace tfbt
