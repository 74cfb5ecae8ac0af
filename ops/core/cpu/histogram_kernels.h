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

constexpr int64_t kBatchRows = 1024;  // Rows added at a time.
constexpr int kPrefetchRows = 32;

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

// Rows to add. After them in `rows` come `num_next` that the next batch will add, and then
// kPrefetchRows more valid entries. `Value` is int16_t or float.
template <class Value, class Sum, class Lanes>
struct RowBatch {
  const uint32_t* rows;
  int64_t count, num_next;
  bool is_first;  // If not, it was the next one before.
  const Value* derivatives;
  Lanes lanes;
  int stored_lanes;
  const double* quanta;  // For narrow values that are summed as real ones.
  double tag;

  size_t stride() const { return std::is_same_v<Lanes, Constant<4>> ? stored_lanes : lanes; }
  const Value* DerivativesOf(int64_t i) const { return derivatives + rows[i] * stride(); }

  // Widens the derivatives of the batch's row i.
  void LoadCell(int64_t i, Sum* __restrict cell) const {
    constexpr bool kScales = std::is_same_v<Value, int16_t> && std::is_same_v<Sum, double>;
    const Value* row = DerivativesOf(i);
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
      *reinterpret_cast<Cell*>(cell) = stride() == 2 ? Cell{widen(0), widen(1), 1, 0}
                                                     : Cell{widen(0), widen(1), widen(2), widen(3)};
    } else {
      for (int lane = 0; lane < lanes; ++lane) cell[lane] = widen(lane);
    }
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

// The bins of a table's rows in one panel, and where each column's cells start.
template <class Sum>
struct PanelSums {
  const uint8_t* bins;
  size_t stride;
  Span<Sum*> columns;
  bool is_cached;  // Whether the whole table stays in a core's own cache.
};

// Any bins and cells. `room` is for one cell.
template <class Bin, class Value, class Sum, class Lanes>
inline void AddDense(const RowBatch<Value, Sum, Lanes> batch, const PanelSums<Sum> panel,
                     Sum* room) {
  const int64_t size = panel.columns.size();
  for (int64_t i = 0; i < batch.count; ++i) {
    __builtin_prefetch(panel.bins + batch.rows[i + kPrefetchRows] * panel.stride);
    __builtin_prefetch(batch.DerivativesOf(i + kPrefetchRows));
    const Bin* row = reinterpret_cast<const Bin*>(panel.bins + batch.rows[i] * panel.stride);
    alignas(32) Sum small[4];  // It stays in a register.
    Sum* cell = std::is_same_v<Lanes, int> ? room : small;
    batch.LoadCell(i, cell);
    const auto add = [&](int64_t j) {
      AddCell(panel.columns[j] + size_t{row[j]} * batch.lanes, cell, batch.lanes);
    };
    int64_t j = 0;
    for (; j + 4 <= size; j += 4) add(j), add(j + 1), add(j + 2), add(j + 3);
    if (size & 2) add(j), add(j + 1);
    if (size & 1) add(size - 1);
  }
}

}  // namespace tfbt
