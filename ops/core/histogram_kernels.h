// The inner loops that add rows to bins. Most of training's time is spent here.
//
// `Sum` is int32_t or double. A cell is one bin's lanes. `rows` lists the rows to add, and is
// followed by kPrefetchRows more valid entries; `cells` holds their statistics in the same order.
#pragma once

#include <cstring>

#include "core/layout.h"

namespace tfbt {

constexpr int kPrefetchRows = 16;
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

// Byte bins and small cells: a fixed number of columns, few enough that their bins stay in L1.
template <int kColumns, class Sum, int kLanes>
inline void AddFixed(const uint8_t* bins, size_t stride, const uint32_t* rows, int64_t count,
                     const Sum* cells, Constant<kLanes>, Sum* sums) {
  using Cell = typename CellType<Sum, kLanes>::Type;
  Cell* out = reinterpret_cast<Cell*>(sums);
  for (int64_t i = 0; i < count; ++i) {
    __builtin_prefetch(bins + rows[i + kPrefetchRows] * stride);
    const uint8_t* row = bins + rows[i] * stride;
    const Cell cell = reinterpret_cast<const Cell*>(cells)[i];
#pragma GCC unroll 16
    for (int j = 0; j < kColumns; ++j) (out + j * kColumnCells)[row[j]] += cell;
  }
}

// Any bins and cells: column j's bins start at cell `starts[j]`.
template <class Bin, class Sum, class Lanes>
inline void AddDense(const uint8_t* bins, size_t stride, const int64_t* starts, int num_columns,
                     const uint32_t* rows, int64_t count, const Sum* cells, Lanes lanes,
                     Sum* sums) {
  for (int64_t i = 0; i < count; ++i) {
    __builtin_prefetch(bins + rows[i + kPrefetchRows] * stride);
    const Bin* row = reinterpret_cast<const Bin*>(bins + rows[i] * stride);
    for (int j = 0; j < num_columns; ++j) {
      AddCell(sums + (starts[j] + row[j]) * lanes, cells + i * lanes, lanes);
    }
  }
}

}  // namespace tfbt
