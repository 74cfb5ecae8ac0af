#include "core/sketch.h"

#include <cmath>

#include "core/radix_sort.h"
#include "core/threads.h"

namespace tfbt {
namespace {

template <class T>
struct Weighted {
  T value;
  float weight;
};

double AtOrBelow(const SketchEntry& entry) { return entry.min_rank + entry.weight; }
double MostBelow(const SketchEntry& entry) { return entry.max_rank - entry.weight; }

void Compress(Sketch& sketch, double epsilon) {
  if (Size(sketch) * epsilon <= 1) return;
  // The allowance leaves out frequent values, so a column of mostly zeros still resolves the rest.
  const double frequent = epsilon * TotalWeight(sketch);
  double rest = TotalWeight(sketch);
  for (const SketchEntry& entry : sketch) {
    if (entry.weight > frequent) rest -= entry.weight;
  }
  size_t kept = 0;
  for (size_t i = 1; i + 1 < sketch.size(); ++i) {
    // A frequent value keeps its true neighbours, so that a cut can isolate it.
    const bool borders = sketch[kept].weight > frequent || sketch[i + 1].weight > frequent;
    if (borders || MostBelow(sketch[i + 1]) - AtOrBelow(sketch[kept]) > epsilon * rest) {
      sketch[++kept] = sketch[i];
    }
  }
  sketch[++kept] = sketch.back();
  sketch.resize(kept + 1);
}

// `zero_weight` stands for zeros that are not among the items.
template <class T>
Sketch Summarise(std::vector<Weighted<T>>& items, double zero_weight, double epsilon) {
  RadixSort(items);
  Sketch sketch;
  sketch.reserve(items.size() + 1);
  double total = 0;
  const auto add = [&](double value, double weight) {
    // Adding 0.0 turns -0.0 into 0.0.
    if (sketch.empty() || sketch.back().value != value)
      sketch.push_back({value + 0.0, 0, total, 0});
    sketch.back().weight += weight;
    sketch.back().max_rank = total += weight;
  };
  for (const auto& item : items) {
    if (zero_weight > 0 && item.value >= 0) {
      add(0, zero_weight);
      zero_weight = 0;
    }
    add(item.value, item.weight);
  }
  if (zero_weight > 0) add(0, zero_weight);
  // Half the allowance is left for merging to spend.
  Compress(sketch, epsilon / 2);
  return sketch;
}

}  // namespace

void CheckSketch(Span<SketchEntry> sketch) {
  for (int64_t i = 0; i < sketch.size(); ++i) {
    const SketchEntry& entry = sketch[i];
    Require(!std::isnan(entry.value) && (i == 0 || sketch[i - 1].value < entry.value),
            "A sketch's values must ascend, but entry ", i, " is ", entry.value, ".");
    Require(entry.weight > 0 && entry.min_rank >= 0 && entry.max_rank > 0 &&
                std::isfinite(entry.weight + entry.min_rank + entry.max_rank),
            "A sketch's weights and ranks must be positive and finite; see entry ", i, ".");
  }
}

Sketch Merge(Span<SketchEntry> a, Span<SketchEntry> b, double epsilon) {
  Sketch merged;
  merged.reserve(a.size() + b.size());
  // Widens an entry's ranks by what `other` may hold on either side of position `next`.
  const auto take = [&](SketchEntry entry, Span<SketchEntry> other, int64_t next) {
    entry.min_rank += next > 0 ? AtOrBelow(other[next - 1]) : 0;
    entry.max_rank += next < other.size() ? MostBelow(other[next]) : TotalWeight(other);
    merged.push_back(entry);
  };
  for (int64_t i = 0, j = 0; i < a.size() || j < b.size();) {
    if (j == b.size() || (i < a.size() && a[i].value < b[j].value)) {
      take(a[i++], b, j);
    } else if (i == a.size() || b[j].value < a[i].value) {
      take(b[j++], a, i);
    } else {
      merged.push_back({a[i].value, a[i].weight + b[j].weight, a[i].min_rank + b[j].min_rank,
                        a[i].max_rank + b[j].max_rank});
      ++i, ++j;
    }
  }
  Compress(merged, epsilon);
  merged.shrink_to_fit();
  return merged;
}

std::vector<Sketch> AddToSketches(const std::vector<Span<SketchEntry>>& sketches,
                                  const std::vector<Kind>& kinds, const Batch& batch,
                                  Span<float> weights, double epsilon) {
  const auto weight_of = [&](int64_t row) { return weights.empty() ? 1.f : weights[row]; };
  std::vector<Sketch> updated(kinds.size());

  // A few columns at a time, so that each cache line of the batch is fetched about once.
  constexpr int64_t kColumnsPerTask = 4;
  batch.VisitDense([&](const auto* dense) {
    using T = std::decay_t<decltype(*dense)>;
    ParallelBlocks(batch.num_dense, kColumnsPerTask, [&](int64_t first, int64_t count) {
      std::vector<Weighted<T>> items[kColumnsPerTask];
      for (int64_t j = 0; j < count; ++j) items[j].reserve(batch.num_rows);
      for (int64_t row = 0; row < batch.num_rows; ++row) {
        if (weight_of(row) == 0) continue;
        for (int64_t j = 0; j < count; ++j) {
          const T value = dense[row * batch.num_dense + first + j];
          if (kinds[first + j] == Kind::kNumber && !std::isnan(value)) {
            items[j].push_back({value, weight_of(row)});
          }
        }
      }
      for (int64_t j = 0; j < count; ++j) {
        updated[first + j] = Merge(sketches[first + j], Summarise(items[j], 0, epsilon), epsilon);
      }
    });
  });

  const int64_t num_sparse = Size(kinds) - batch.num_dense;
  if (num_sparse == 0) return updated;
  std::vector<std::vector<Weighted<double>>> items(num_sparse);
  std::vector<double> stored(num_sparse);
  double total = 0;
  for (int64_t row = 0; row < batch.num_rows; ++row) {
    if (weight_of(row) == 0) continue;
    total += weight_of(row);
    for (int64_t i = batch.SparseBegin(row); i < batch.SparseBegin(row + 1); ++i) {
      const int64_t j = batch.sparse_features[i] - batch.num_dense;
      const double value = batch.sparse_values[i];
      stored[j] += weight_of(row);
      if (!std::isnan(value)) items[j].push_back({value, weight_of(row)});
    }
  }
  ParallelBlocks(num_sparse, 64, [&](int64_t first, int64_t count) {
    for (int64_t j = first; j < first + count; ++j) {
      const int64_t feature = batch.num_dense + j;
      const double zeros = kinds[feature] == Kind::kSparseZero ? total - stored[j] : 0;
      updated[feature] = Merge(sketches[feature], Summarise(items[j], zeros, epsilon), epsilon);
    }
  });
  return updated;
}

}  // namespace tfbt
