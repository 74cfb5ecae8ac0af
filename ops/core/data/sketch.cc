#include "core/data/sketch.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/radix_sort.h"
#include "core/base/random.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

template <class T>
struct Weighted {
  T value;
  float weight;
};

double AtOrBelow(const SketchEntry& entry) { return entry.min_rank + entry.weight; }
double MostBelow(const SketchEntry& entry) { return entry.max_rank - entry.weight; }

// `entry(i)` gives each of `size` entries, so that a long run need never be held whole.
template <class Entry>
Sketch Compress(int64_t size, const Entry& entry, double epsilon) {
  Sketch sketch;
  if (size * epsilon <= 1) {
    sketch.reserve(size);
    for (int64_t i = 0; i < size; ++i) sketch.push_back(entry(i));
    return sketch;
  }
  // The allowance leaves out frequent values, so a column of mostly zeros still resolves the rest.
  double rest = entry(size - 1).max_rank;
  const double frequent = epsilon * rest;
  for (int64_t i = 0; i < size; ++i) {
    if (entry(i).weight > frequent) rest -= entry(i).weight;
  }
  SketchEntry kept = sketch.emplace_back(entry(0));
  for (int64_t i = 1; i + 1 < size; ++i) {
    // A frequent value keeps its true neighbours, so that a cut can isolate it.
    const bool borders = kept.weight > frequent || entry(i + 1).weight > frequent;
    if (borders || MostBelow(entry(i + 1)) - AtOrBelow(kept) > epsilon * rest) {
      sketch.push_back(kept = entry(i));
    }
  }
  sketch.push_back(entry(size - 1));
  return sketch;
}

// `zero_weight` stands for zeros that are not among the items.
template <class T>
Sketch Summarise(Weighted<T>* items, int64_t count, double zero_weight, double epsilon) {
  RadixSort(items, count);
  struct Run {
    double value, weight, rank;  // Of equal values; the rank is that of the last.
  };
  thread_local Buffer<Run> storage;
  Run* runs = storage.Reserve(count + 1);
  int64_t size = 0;
  Run last{std::numeric_limits<double>::quiet_NaN(), 0, 0};
  const auto add = [&](double value, double weight) {
    const bool same = value == last.value;
    // Adding 0.0 turns -0.0 into 0.0.
    last = {value + 0.0, same ? last.weight + weight : weight, last.rank + weight};
    runs[(size += !same) - 1] = last;
  };
  for (int64_t i = 0; i < count; ++i) {
    if (zero_weight > 0 && items[i].value >= 0) add(0, std::exchange(zero_weight, 0));
    add(items[i].value, items[i].weight);
  }
  if (zero_weight > 0) add(0, zero_weight);
  const auto entry = [runs](int64_t i) {
    return SketchEntry{runs[i].value, runs[i].weight, i > 0 ? runs[i - 1].rank : 0, runs[i].rank};
  };
  // Half the allowance is left for merging to spend.
  return Compress(size, entry, epsilon / 2);
}

bool Holds(Span<SketchEntry> sketch, double value) {
  const auto at = std::partition_point(sketch.begin(), sketch.end(),
                                       [value](const SketchEntry& e) { return e.value < value; });
  return at != sketch.end() && at->value == value;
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
  thread_local Sketch storage;
  Sketch& merged = storage;
  merged.clear();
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
  return Compress(Size(merged), [&](int64_t i) { return merged[i]; }, epsilon);
}

std::vector<Sketch> AddToSketches(const std::vector<Span<SketchEntry>>& sketches,
                                  const std::vector<Kind>& kinds, const Batch& batch,
                                  Span<float> weights, double epsilon) {
  const auto weight_of = [&](int64_t row) { return weights.empty() ? 1.f : weights[row]; };
  std::vector<Sketch> updated(kinds.size());

  // A few columns at a time, so that each cache line of the batch is fetched about once.
  const int64_t columns_per_task = std::clamp<int64_t>(batch.num_dense / (2 * NumThreads()), 1, 8);
  batch.VisitDense([&](const auto* dense) {
    using T = std::decay_t<decltype(*dense)>;
    ParallelBlocks(batch.num_dense, columns_per_task, [&](int64_t first, int64_t count) {
      thread_local Buffer<Weighted<T>> storage;
      const int64_t stride = batch.num_rows + 24;  // Not a power of two, which would share a set.
      Weighted<T>* items = storage.Reserve(count * stride);
      int64_t sizes[8] = {};
      for (int64_t row = 0; row < batch.num_rows; ++row) {
        const T* values = dense + row * batch.num_dense + first;
        if (row + 16 < batch.num_rows) __builtin_prefetch(values + 16 * batch.num_dense);
        const float weight = weight_of(row);
        for (int64_t j = 0; j < count && weight > 0; ++j) {
          items[j * stride + sizes[j]] = {values[j], weight};
          sizes[j] += !std::isnan(values[j]);
        }
      }
      for (int64_t j = 0; j < count; ++j) {
        const int64_t size = kinds[first + j] == Kind::kNumber ? sizes[j] : 0;
        const Sketch added = Summarise(items + j * stride, size, 0, epsilon);
        updated[first + j] = Merge(sketches[first + j], added, epsilon);
      }
    });
  });

  const int64_t num_sparse = Size(kinds) - batch.num_dense;
  if (num_sparse == 0) return updated;
  std::vector<int64_t> starts(num_sparse + 1);
  for (int32_t feature : batch.sparse_features) ++starts[feature - batch.num_dense + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> ends = starts;
  Buffer<Weighted<double>> items;
  items.Reserve(starts.back());
  std::vector<double> stored(num_sparse);
  double total = 0;
  for (int64_t row = 0; row < batch.num_rows; ++row) {
    if (weight_of(row) == 0) continue;
    total += weight_of(row);
    for (int64_t i = batch.SparseBegin(row); i < batch.SparseBegin(row + 1); ++i) {
      const int64_t j = batch.sparse_features[i] - batch.num_dense;
      const double value = batch.sparse_values[i];
      stored[j] += weight_of(row);
      if (!std::isnan(value)) items[ends[j]++] = {value, weight_of(row)};
    }
  }
  ParallelBlocks(num_sparse, 64, [&](int64_t first, int64_t count) {
    for (int64_t j = first; j < first + count; ++j) {
      const int64_t feature = batch.num_dense + j;
      const double zeros = kinds[feature] == Kind::kSparseZero ? total - stored[j] : 0;
      const Sketch added = Summarise(&items[starts[j]], ends[j] - starts[j], zeros, epsilon);
      updated[feature] = Merge(sketches[feature], added, epsilon);
    }
  });
  return updated;
}

std::vector<Sketch> MissedValues(const std::vector<Span<SketchEntry>>& sketches,
                                 const std::vector<Kind>& kinds, const Batch& batch,
                                 int64_t most_values, bool* has_missing) {
  const auto is_watched = [&](int64_t feature) {
    return kinds[feature] != Kind::kCategory && sketches[feature].size() <= most_values;
  };
  std::vector<std::vector<Weighted<double>>> missed(kinds.size());
  std::fill_n(has_missing, kinds.size(), false);
  // Returns whether the value is nothing new.
  const auto note = [&](int64_t feature, double value) {
    if (std::isnan(value)) return has_missing[feature] = true;
    if (Holds(sketches[feature], value)) return true;
    missed[feature].push_back({value, 1});
    return false;
  };
  batch.VisitDense([&](const auto* dense) {
    ParallelFor(batch.num_dense, [&](int64_t feature) {
      if (!is_watched(feature)) return;
      // Recent values by their hash, which spare most rows the search. No value has these bits.
      std::vector<uint64_t> known(1024, ~uint64_t{0});
      for (int64_t row = 0; row < batch.num_rows; ++row) {
        double value = dense[row * batch.num_dense + feature];
        if (std::isnan(value)) value = std::numeric_limits<double>::quiet_NaN();
        uint64_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        uint64_t& slot = known[Hash(0, bits) % 1024];
        if (slot != bits && note(feature, value)) slot = bits;
      }
    });
  });
  std::vector<int64_t> stored(kinds.size());
  for (int64_t i = 0; i < batch.sparse_features.size(); ++i) {
    const int32_t feature = batch.sparse_features[i];
    ++stored[feature];
    if (is_watched(feature)) note(feature, batch.sparse_values[i]);
  }
  std::vector<Sketch> found(kinds.size());
  for (int64_t feature = 0; feature < Size(kinds); ++feature) {
    if (!is_watched(feature)) continue;
    const int64_t absent = IsSparse(kinds[feature]) ? batch.num_rows - stored[feature] : 0;
    const bool is_zero = kinds[feature] == Kind::kSparseZero;
    has_missing[feature] |= absent > 0 && !is_zero;
    const int64_t zeros = is_zero && !Holds(sketches[feature], 0) ? absent : 0;
    if (zeros == 0 && missed[feature].empty()) continue;
    found[feature] = Summarise(missed[feature].data(), Size(missed[feature]), zeros, 0);
  }
  return found;
}

}  // namespace tfbt
