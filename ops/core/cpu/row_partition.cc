#include "core/cpu/row_partition.h"

#include <numeric>

#include "core/base/errors.h"
#include "core/base/threads.h"
#include "core/cpu/partition_avx2.h"
#include "core/cpu/partition_avx512.h"

namespace tfbt {
namespace {

// A stable, branch-free division of `rows` by a column of `size` bins. Returns how many go left.
template <class Bin>
int64_t DivideRows(const Bin* bins, [[maybe_unused]] int64_t size, const uint8_t* goes_right,
                   uint16_t* rows, int64_t count, bool prefetches) {
  uint16_t right_rows[kChunkRows + 32];
  int64_t num_right = 0, i = 0;
#ifdef TFBT_X86
  if constexpr (sizeof(Bin) == 1) {
    if (UseAvx512() && count * kSparsestAvx512 > size) {
      num_right = PartitionAvx512(bins, size, goes_right, rows, i = count / 32 * 32, right_rows);
    }
  }
#endif
  for (int64_t at = 0; prefetches && i == 0 && at < count; at += count < 512 ? 1 : count / 256) {
    __builtin_prefetch(bins + rows[at]);
  }
#ifdef TFBT_X86
  if (UseAvx2() && i == 0)
    num_right = PartitionAvx2(bins, goes_right, rows, i = count / 8 * 8, right_rows);
#endif
  for (; i < count; ++i) {
    const uint16_t row = rows[i];
    const uint8_t right = goes_right[bins[row]];
    rows[i - num_right] = right_rows[num_right] = row;
    num_right += right;
  }
  std::copy_n(right_rows, num_right, rows + count - num_right);
  return count - num_right;
}

void WriteSides(const Node& node, const FeatureBins& bins, uint8_t* goes_right) {
  const int num_left = bins.kind() == Kind::kCategory ? 0 : bins.BinOf(node.threshold) + 1;
  std::fill(std::fill_n(goes_right, num_left, 0), goes_right + bins.num_bins(), 1);
  goes_right[kMissingBin] = !node.missing_left;
  for (int id : node.categories) goes_right[id + 1] = 0;
}

// Lists the rows whose flag is 1, and returns how many there are.
int64_t ListDrawn(const uint8_t* drawn, int64_t size, uint16_t* rows) {
  int64_t kept = 0, row = 0;
#ifdef TFBT_X86
  if (UseAvx2()) kept = ListDrawnAvx2(drawn, row = size / 8 * 8, rows);
#endif
  for (; row < size; ++row) {
    rows[kept] = static_cast<uint16_t>(row);
    kept += drawn[row];
  }
  return kept;
}

}  // namespace

void RowPartition::Reset(const BinnedTable& table, const uint8_t* drawn) {
  table_ = &table;
  order_.Reserve(table_->num_rows());
  ranges_.resize(table_->num_chunks());
  states_.assign(1, State::kHoldsRows);
  ParallelFor(table_->num_chunks(), [&](int64_t chunk) {
    uint16_t* rows = order_.data() + chunk * kChunkRows;
    const int64_t size = table_->chunk(chunk).num_rows;
    if (drawn == nullptr) std::iota(rows, rows + size, 0);
    const int64_t kept = drawn ? ListDrawn(drawn + chunk * kChunkRows, size, rows) : size;
    ranges_[chunk] = {0, static_cast<uint16_t>(kept)};
  });
}

void RowPartition::Assign(const BinnedTable& table, Span<int32_t> node_ids, int num_nodes) {
  for (int32_t id : node_ids) {
    Require(id >= 0 && id < num_nodes, "node_ids must be below ", num_nodes, "; received ", id,
            ".");
  }
  Reset(table, nullptr);
  const int64_t num_chunks = table_->num_chunks();
  ranges_.assign(num_nodes * num_chunks, {0, 0});
  ParallelFor(num_chunks, [&](int64_t chunk) {
    const int32_t* ids = &node_ids[chunk * kChunkRows];
    const auto range = [&](int node) -> Range& { return ranges_[node * num_chunks + chunk]; };
    const int64_t size = table_->chunk(chunk).num_rows;
    for (int64_t row = 0; row < size; ++row) ++range(ids[row]).end;
    uint16_t begin = 0;
    for (int node = 0; node < num_nodes; ++node) {
      const uint16_t count = range(node).end;
      range(node) = {begin, begin};
      begin += count;
    }
    for (uint16_t row = 0; row < size; ++row)
      order_[chunk * kChunkRows + range(ids[row]).end++] = row;
  });
}

void RowPartition::Follow(const Tree& tree, Span<int> later) {
  states_.resize(tree.nodes.size(), State::kUnreached);
  ranges_.resize(tree.nodes.size() * table_->num_chunks());
  for (int id : later) states_[id] = State::kWaiting;
  for (std::vector<int> due;; due.clear()) {
    for (int id = 0; id < Size(tree.nodes); ++id) {
      if (states_[id] == State::kHoldsRows && !tree.nodes[id].is_leaf()) due.push_back(id);
    }
    if (due.empty()) return;
    Divide(tree, due);
  }
}

void RowPartition::Divide(const Tree& tree, Span<int> nodes) {
  const BinMap& map = table_->bins();
  int64_t stride = 256;  // For each node, 1 for the bins that go right.
  for (int id : nodes) stride = std::max<int64_t>(stride, map.num_bins(tree.nodes[id].feature));
  thread_local Buffer<uint8_t> storage;
  uint8_t* sides = storage.Reserve(nodes.size() * stride);
  for (int64_t i = 0; i < nodes.size(); ++i) {
    const Node& node = tree.nodes[nodes[i]];
    WriteSides(node, map[node.feature], sides + i * stride);
  }
  const int64_t num_chunks = table_->num_chunks();
  const auto divide = [&](int64_t chunk, int64_t i, uint8_t* scratch) {
    const Node& node = tree.nodes[nodes[i]];
    const Range range = ranges_[nodes[i] * num_chunks + chunk];
    const BinnedChunk& rows = table_->chunk(chunk);
    uint16_t middle = range.begin;
    VisitBins(rows.Column(node.feature, 0, rows.num_rows, scratch), rows.bin_bytes(node.feature),
              [&](auto* bins) {
                middle += DivideRows(bins, rows.num_rows, sides + i * stride,
                                     order_.data() + chunk * kChunkRows + range.begin,
                                     range.end - range.begin, !table_->is_cached());
              });
    ranges_[node.left * num_chunks + chunk] = {range.begin, middle};
    ranges_[(node.left + 1) * num_chunks + chunk] = {middle, range.end};
  };
  table_->Scan(Pager::kChunks, [&](int64_t first_chunk, int64_t end_chunk) {
    // A task is a whole chunk where there are plenty, as its nodes then share cached columns.
    const int64_t num_pieces = (end_chunk - first_chunk) * nodes.size();
    const int64_t grain =
        std::max<int64_t>(1, std::min(num_pieces / (4 * NumThreads()), nodes.size()));
    ParallelBlocks(num_pieces, grain, [&](int64_t first, int64_t count) {
      alignas(32) uint8_t scratch[2 * kChunkRows];
      for (int64_t piece = first; piece < first + count; ++piece) {
        divide(first_chunk + piece / nodes.size(), piece % nodes.size(), scratch);
      }
    });
  });
  for (int id : nodes) {
    states_[id] = State::kDivided;
    states_[tree.nodes[id].left] = states_[tree.nodes[id].left + 1] = State::kHoldsRows;
  }
}

int64_t RowPartition::Count(int node, int64_t first_chunk, int64_t end_chunk) const {
  int64_t count = 0;
  for (int64_t chunk = first_chunk; chunk < end_chunk; ++chunk) count += Rows(node, chunk).size();
  return count;
}

}  // namespace tfbt
