// The bins of one chunk of rows: the unit in which rows are binned, routed and partitioned.
#pragma once

#include "core/data/bin_map.h"

namespace tfbt {

// Within a chunk, a row number fits 16 bits.
constexpr int64_t kChunkRows = 1 << 14;

// An array that is a chunk's own, or part of a file.
template <class T>
class List : public Span<T> {
 public:
  List() = default;
  List(List&&) = default;

  void Own(std::vector<T> values) { Span<T>::operator=(own_ = std::move(values)); }
  void Borrow(const uint8_t* bytes, int64_t size) {
    Span<T>::operator=({reinterpret_cast<const T*>(bytes), size});
  }

 private:
  std::vector<T> own_;
};

// It depends on no other chunk. Its dense columns are memory of whoever supplies it.
struct BinnedChunk {
  // Stored sparse values by column, leaving out those in their feature's absent bin.
  struct SparseColumns {
    List<int64_t> splits;  // By slot.
    List<uint16_t> rows, bins;
  };
  // By row, the histogram cells of what is in no panel: the sparse features', then the rare ones'.
  struct ListedCells {
    List<int64_t> row_splits;
    List<uint32_t> cells;
  };

  template <class Chunk, class Visit>
  static void ForEachList(Chunk& chunk, const Visit& visit) {
    visit(chunk.sparse.splits), visit(chunk.sparse.rows), visit(chunk.sparse.bins);
    visit(chunk.listed.row_splits), visit(chunk.listed.cells);
  }

  const BinMap* map;
  int64_t num_rows;
  std::vector<uint8_t*> dense;  // By slot.
  SparseColumns sparse;
  ListedCells listed;

  // A used feature's bins for `count` rows from `first`. A sparse feature is spread out in
  // `scratch`, which needs two bytes a row. Up to 64 bytes past the end may be read.
  const uint8_t* Column(int feature, int64_t first, int64_t count, uint8_t* scratch) const {
    if (IsSparse((*map)[feature].kind())) return SpreadColumn(feature, first, count, scratch);
    return DenseColumn(feature, first);
  }
  uint8_t* DenseColumn(int feature, int64_t first) const {
    return dense[map->slot(feature)] + first * bin_bytes(feature);
  }
  int bin_bytes(int feature) const { return (*map)[feature].bin_bytes(); }

  // A hash of each row's bins, the same whether they came dense or sparse.
  void HashRows(uint64_t* hashes) const;

 private:
  const uint8_t* SpreadColumn(int feature, int64_t first, int64_t count, uint8_t* scratch) const;
};

// Calls `visit` with a column's bins in their own type.
template <class Visit>
void VisitBins(const uint8_t* column, int bin_bytes, const Visit& visit) {
  if (bin_bytes == 1) return visit(column);
  visit(reinterpret_cast<const uint16_t*>(column));
}

}  // namespace tfbt
