// The inner loops that add rows to bins. Most of training's time is spent here.
//
// `Sum` is double or, for many narrow derivatives, int32_t. A cell is one bin's lanes.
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
  typedef Sum Type __attribute__((vector_size(kLanes * sizeof(Sum)), aligned(8), may_alias));
};
// Gradient in the low half, Hessian in the high: a negative gradient borrows from the Hessian,
// which the sum's reader gives back.
template <>
struct CellType<int32_t, 2> {
  typedef int64_t Type __attribute__((may_alias));
};

template <class Sum, class Lanes>
constexpr bool kIsPacked = std::is_same_v<Sum, int32_t> && std::is_same_v<Lanes, Constant<2>>;

// Rows to add. `rows` is followed by kPrefetchRows more valid entries. `Value` is int16_t or float.
template <class Value, class Sum, class Lanes>
struct RowBatch {
  const uint32_t* rows;
  int64_t count;
  const Value* derivatives;
  Lanes lanes;
  int stored_lanes;
  const double* quanta;  // For narrow values that are summed as real ones.
  double tag;

  // Widens the derivatives of the batch's row i.
  void LoadCell(int64_t i, Sum* __restrict cell) const {
    constexpr bool kScales = std::is_same_v<Value, int16_t> && std::is_same_v<Sum, double>;
    const size_t stride = std::is_same_v<Lanes, Constant<4>> ? stored_lanes : lanes;
    __builtin_prefetch(derivatives + rows[i + kPrefetchRows] * stride);
    const Value* row = derivatives + rows[i] * stride;
    const auto widen = [&](int lane) -> Sum {
      return kScales ? row[lane] * quanta[lane] : row[lane];
    };
    if constexpr (kIsPacked<Sum, Lanes>) {
      *reinterpret_cast<typename CellType<Sum, 2>::Type*>(cell) = row[0] + (int64_t{row[1]} << 32);
    } else if constexpr (std::is_same_v<Lanes, Constant<2>>) {
      using Cell = typename CellType<Sum, 2>::Type;
      *reinterpret_cast<Cell*>(cell) = Cell{widen(0), widen(1)} + Cell{0, tag};
    } else if constexpr (std::is_same_v<Lanes, Constant<4>>) {
      using Cell = typename CellType<Sum, 4>::Type;
      *reinterpret_cast<Cell*>(cell) = stride == 2 ? Cell{widen(0), widen(1), 1, 0}
                                                   : Cell{widen(0), widen(1), widen(2), widen(3)};
    } else {
      for (int lane = 0; lane < lanes; ++lane) cell[lane] = widen(lane);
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

// Byte bins and narrow sums of up to four lanes, fully unrolled. Reading four bins as one word, and
// whole rows at once (though their bins overflow L1), both measure faster than the alternatives.
template <int kColumns, class Sum, int kLanes>
inline void AddColumns(const RowBatch<int16_t, Sum, Constant<kLanes>> batch, const uint8_t* panel,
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

// Any bins and cells: column j's cells start at `columns[j]`. `room` is for one cell.
template <class Bin, class Value, class Sum, class Lanes>
inline void AddDense(const RowBatch<Value, Sum, Lanes> batch, const uint8_t* panel, size_t stride,
                     Span<Sum*> columns, Sum* room) {
  const int64_t size = columns.size();
  for (int64_t i = 0; i < batch.count; ++i) {
    const Bin* row = reinterpret_cast<const Bin*>(batch.Bins(i, panel, stride));
    alignas(32) Sum small[4];  // It stays in a register.
    Sum* cell = std::is_same_v<Lanes, int> ? room : small;
    batch.LoadCell(i, cell);
    const auto add = [&](int64_t j) {
      AddCell(columns[j] + size_t{row[j]} * batch.lanes, cell, batch.lanes);
    };
    int64_t j = 0;
    for (; j + 4 <= size; j += 4) add(j), add(j + 1), add(j + 2), add(j + 3);
    if (size & 2) add(j), add(j + 1);
    if (size & 1) add(size - 1);
  }
}

}  // namespace tfbt
