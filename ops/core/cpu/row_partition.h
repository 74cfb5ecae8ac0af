// Which rows are in each node of a growing tree.
#pragma once

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/data/binned_table.h"
#include "core/tree/tree.h"

namespace tfbt {

// Each chunk orders its own rows, so threads share nothing and rows ascend within a node.
class RowPartition {
 public:
  // Puts in the root the rows that are flagged in `drawn` or, if that is null, all. The table must
  // be alive whenever the partition is used.
  void Reset(const BinnedTable& table, const uint8_t* drawn);
  // Puts each row in the given node, with no tree to follow.
  void Assign(const BinnedTable& table, Span<int32_t> node_ids, int num_nodes);
  // Applies the splits that `tree` has gained since the last call or reset, except those of
  // `later`.
  void Follow(const Tree& tree, Span<int> later = {});
  // Applies some that were left for later. Several threads may do so at once, for different nodes.
  void Divide(const Tree& tree, Span<int> nodes);

  int64_t Count(int node) const { return Count(node, 0, table_->num_chunks()); }
  int64_t Count(int node, int64_t first_chunk, int64_t end_chunk) const;
  // Row numbers within the chunk.
  Span<uint16_t> Rows(int node, int64_t chunk) const {
    const Range range = ranges_[node * table_->num_chunks() + chunk];
    return {order_.data() + chunk * kChunkRows + range.begin, range.end - range.begin};
  }

 private:
  struct Range {
    uint16_t begin, end;
  };
  enum class State : uint8_t { kUnreached, kHoldsRows, kWaiting, kDivided };

  const BinnedTable* table_ = nullptr;
  Buffer<uint16_t> order_;
  std::vector<Range> ranges_;  // [nodes, chunks]
  std::vector<State> states_;
};

}  // namespace tfbt
