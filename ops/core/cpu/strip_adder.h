// The fast way to add rows to bins, for byte bins and cells of at most four lanes.
//
// A whole panel's cells overflow the first-level cache, so a batch is added in strips of columns.
// The first strip's pass copies the rows for the others. All passes fetch the next batch from
// memory, and do so evenly, since a burst of fetches holds up the additions.
#pragma once

#include <array>

#include "core/cpu/histogram_kernels.h"

namespace tfbt {

// Narrow sums lie so many cells from one column to the next, with room for one column more than
// the panel has. The extra cells keep equal bins of different columns from lying a multiple of 4
// KiB apart, which stalls loads behind stores.
constexpr int kColumnCells = 256 + 8;

template <class Sum, class Lanes>
constexpr bool kHasStrips =
    std::is_same_v<Lanes, Constant<2>> || std::is_same_v<Lanes, Constant<4>>;

template <class Value, class Sum, int kLanes>
class StripAdder {
  using Batch = RowBatch<Value, Sum, Constant<kLanes>>;
  using Cell = typename CellType<Sum, kLanes>::Type;
  static constexpr bool kNarrow = std::is_same_v<Sum, int32_t>;
  // A narrow strip is read two columns at a time; a panel's spare bytes are bin 0.
  static constexpr int kStep = kNarrow ? 2 : 1, kMostColumns = sizeof(Cell) > 16 ? 4 : 10;
  static constexpr int kFetchedTogether = 4, kToFirstLevel = 3, kToSecondLevel = 2;
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

 public:
  StripAdder(const Batch& batch, const PanelSums<Sum>& panel)
      : batch_(batch), panel_(panel), num_strips_(CeilDiv(panel.columns.size(), kMostColumns)) {}

  void Run() {
    for (int64_t i = 0; batch_.is_first && !panel_.is_cached && i < batch_.count; ++i) {
      Fetch<kToSecondLevel>(batch_, panel_, batch_.rows[i]);
    }
    const int size = panel_.columns.size(), most = RoundUp(CeilDiv(size, num_strips_), kStep);
    for (int strip = 0, first = 0; first < size; ++strip, first += most) {
      WithWidth(std::min(most, size - first), [&](auto width) {
        if constexpr (2 * width > kMostColumns) {
          if (strip == 0 && num_strips_ > 1) return Vectorised([&] { AddFirst<width, true>(); });
        }
        if (strip == 0) return Vectorised([&] { AddFirst<width, false>(); });
        Vectorised([&] { AddCopied<width>(strip, first); });
      });
    }
  }

 private:
  template <int kWidth = kStep, class Visit>
  static void WithWidth(int width, const Visit& visit) {
    if constexpr (kWidth < kMostColumns) {
      if (width > kWidth) return WithWidth<kWidth + kStep>(width, visit);
    }
    visit(Constant<kWidth>());
  }

  // Called on its own, it would seem to do nothing, and be dropped.
  template <int kCache>
  __attribute__((always_inline)) static void Fetch(const Batch& batch, const PanelSums<Sum>& panel,
                                                   uint32_t row) {
    __builtin_prefetch(panel.bins + row * panel.stride, 0, kCache);
    __builtin_prefetch(batch.derivatives + row * batch.stride(), 0, kCache);
  }

  // A function that adds a cell to one row's bins, in the columns from `first`.
  template <int kWidth>
  auto RowAdder(int first) const {
    std::array<Sum*, kNarrow ? 1 : kWidth> starts;
    std::copy_n(&panel_.columns[first], starts.size(), starts.data());
    return [starts](const uint8_t* bins, const Cell& given) {
      const Cell cell = given;  // Stores cannot alias a copy. By value, its ABI would need AVX.
      [[maybe_unused]] uint64_t word = 0;
#pragma GCC unroll 16
      for (int j = 0; j < kWidth; j += kStep) {
        if constexpr (kNarrow) {
          if (j % 8 == 0)
            std::memcpy(&word, bins + j, kWidth - j > 4 ? 8 : std::min(kWidth - j, 4));
          Cell* out = reinterpret_cast<Cell*>(starts[0]) + j * kColumnCells;
          out[Opaque(word & 0xFF)] += cell;
          out[Opaque(word >> 8 & 0xFF) + kColumnCells] += cell;
          if (j % 8 < 6 && j + 2 < kWidth) word = Opaque(word >> 16);
        } else {
          reinterpret_cast<Cell*>(starts[j])[Opaque(bins[j])] += cell;
        }
      }
    };
  }

  // Calls `add(i)` for each row of the batch, and fetches this strip's share of the next.
  template <class Add>
  void ForEachRow(int strip, const Add& add) const {
    const int64_t count = batch_.count, num_next = panel_.is_cached ? 0 : batch_.num_next;
    const int64_t group = num_next > 0 ? kFetchedTogether * num_strips_ : count;
    const uint32_t* next = batch_.rows + count + num_next * strip / num_strips_;
    const uint32_t* end = batch_.rows + count + num_next * (strip + 1) / num_strips_;
    for (int64_t i = 0; i < count;) {
      if (next < end) {
        for (int j = 0; j < kFetchedTogether; ++j) Fetch<kToSecondLevel>(batch_, panel_, *next++);
      }
      for (const int64_t last = std::min(i + group, count); i < last; ++i) add(i);
    }
  }

  template <int kWidth, bool kCopies>
  void AddFirst() {
    ForEachRow(0, [&, batch = batch_, panel = panel_, add = RowAdder<kWidth>(0)](int64_t i) {
      if (!panel.is_cached) Fetch<kToFirstLevel>(batch, panel, batch.rows[i + 8]);
      const uint8_t* row = panel.bins + batch.rows[i] * panel.stride;
      Cell cell;
      batch.LoadCell(i, reinterpret_cast<Sum*>(&cell));
      if constexpr (kCopies) {
        cells_[i] = cell;
        std::memcpy(copies_[i], row, 16);
        std::memcpy(copies_[i] + 16, row + panel.stride - 16, 16);
      }
      add(row, cell);
    });
  }

  template <int kWidth>
  void AddCopied(int strip, int first) {
    ForEachRow(strip, [this, first, add = RowAdder<kWidth>(first)](int64_t i) {
      add(copies_[i] + first, cells_[i]);
    });
  }

  const Batch batch_;
  const PanelSums<Sum> panel_;
  const int num_strips_;
  alignas(64) Cell cells_[kBatchRows];
  uint8_t copies_[kBatchRows + 1][Panel::kMaxBytes];
};

}  // namespace tfbt
