// The inner loops that add rows to bins. Most of training's time is spent here.
//
// `Sum` is int32_t, for narrow derivatives, or double. A cell is one bin's lanes.
#pragma once

#include <cstring>

#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/data/binned_table.h"
#include "core/tree/histogram.h"

namespace tfbt {

constexpr int kPrefetchRows = 32;
// Cells from one column's bins to the next in the fixed layout. The extra ones keep equal bins of
// different columns from lying a multiple of 4 KiB apart, which stalls loads behind stores.
constexpr int kColumnCells = 256 + 8;

template <class Sum, int kLanes>
struct CellType {
  typedef Sum Type __attribute__((vector_size(kLanes * sizeof(Sum)), may_alias));
};
// Gradient in the low half, Hessian in the high: a negative gradient borrows from the Hessian,
// which the sum's reader gives back.
template <>
struct CellType<int32_t, 2> {
  typedef int64_t Type __attribute__((may_alias));
};

template <class Sum, class Lanes>
constexpr bool kIsPacked = std::is_same_v<Sum, int32_t> && std::is_same_v<Lanes, Constant<2>>;

// Rows to add. `rows` is followed by kPrefetchRows more valid entries.
template <class Sum, class Lanes>
struct RowBatch {
  using Value = std::conditional_t<std::is_same_v<Sum, int32_t>, int16_t, float>;

  const uint32_t* rows;
  int64_t count;
  const Value* derivatives;
  Lanes lanes;

  // Widens the derivatives of the batch's row i.
  void LoadCell(int64_t i, Sum* __restrict cell) const {
    __builtin_prefetch(derivatives + size_t{rows[i + kPrefetchRows]} * lanes);
    const Value* row = derivatives + size_t{rows[i]} * lanes;
    if constexpr (kIsPacked<Sum, Lanes>) {
      *reinterpret_cast<typename CellType<Sum, 2>::Type*>(cell) = row[0] + (int64_t{row[1]} << 32);
    } else {
      for (int lane = 0; lane < lanes; ++lane) cell[lane] = row[lane];
    }
  }
  const uint8_t* Bins(int64_t i, const uint8_t* panel, size_t stride) const {
    __builtin_prefetch(panel + rows[i + kPrefetchRows] * stride);
    return panel + rows[i] * stride;
  }
};

template <class Sum, int kLanes>
inline void AddCell(Sum* to, const Sum* cell, Constant<kLanes>) {
  using Cell = typename CellType<Sum, kLanes>::Type;
  *reinterpret_cast<Cell*>(to) += *reinterpret_cast<const Cell*>(cell);
}

template <class Sum>
inline void AddCell(Sum* to, const Sum* cell, int lanes) {
  for (int lane = 0; lane < lanes; lane += 8) {
    constexpr int kWidth = 32 / sizeof(Sum);
    for (int i = lane; i < lane + 8; i += kWidth) AddCell(to + i, cell + i, Constant<kWidth>());
  }
}

// Keeps the compiler from folding constants into an index, where they cost an instruction each,
// instead of into the address, where they are free.
inline size_t Opaque(size_t index) {
  asm("" : "+r"(index));
  return index;
}

// Byte bins and small cells, fully unrolled. Reading four bins as one word, and whole rows at once
// (though their bins overflow L1), both measure faster than the alternatives.
template <int kColumns, class Sum, int kLanes>
inline void AddColumns(const RowBatch<Sum, Constant<kLanes>> batch, const uint8_t* panel,
                       Sum* sums) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  constexpr size_t kStride = kColumns <= 8 ? kColumns : kColumns <= 16 ? 16 : 32;
  using Cell = typename CellType<Sum, kLanes>::Type;
  for (int64_t i = 0; i < batch.count; ++i) {
    const uint8_t* row = batch.Bins(i, panel, kStride);
    Cell cell;
    batch.LoadCell(i, reinterpret_cast<Sum*>(&cell));
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; j += 4) {
      uint32_t word;
      std::memcpy(&word, row + j, sizeof word);
      Cell* out = reinterpret_cast<Cell*>(sums) + j * kColumnCells;
      const size_t low = word, high = Opaque(low >> 16);
      out[Opaque(low & 0xFF)] += cell;
      out[Opaque(low >> 8 & 0xFF) + kColumnCells] += cell;
      out[Opaque(high & 0xFF) + 2 * kColumnCells] += cell;
      out[Opaque(high >> 8) + 3 * kColumnCells] += cell;
    }
  }
}

// Rounds the columns up to a multiple of four; a panel's spare bytes are bin 0.
template <int kColumns = 4, class Batch, class Sum>
void AddFixed(const Batch& batch, const uint8_t* panel, int64_t num_columns, Sum* sums) {
  if constexpr (kColumns < Panel::kMaxBytes) {
    if (num_columns > kColumns) return AddFixed<kColumns + 4>(batch, panel, num_columns, sums);
  }
  Vectorised([&] { AddColumns<kColumns>(batch, panel, sums); });
}

// Any bins and cells: column j's bins start at cell `starts[j]`. `cell` is room for one.
template <class Bin, class Sum, class Lanes>
inline void AddDense(const RowBatch<Sum, Lanes> batch, const uint8_t* panel, size_t stride,
                     Span<int64_t> starts, Sum* cell, Sum* sums) {
  for (int64_t i = 0; i < batch.count; ++i) {
    const Bin* row = reinterpret_cast<const Bin*>(batch.Bins(i, panel, stride));
    batch.LoadCell(i, cell);
    for (int64_t j = 0; j < starts.size(); ++j) {
      AddCell(sums + (starts[j] + row[j]) * batch.lanes, cell, batch.lanes);
    }
  }
}

}  // namespace tfbt
