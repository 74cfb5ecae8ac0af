#include "core/data/lookup.h"

#include <algorithm>

#include "core/base/errors.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

constexpr int64_t kBlockRows = 256;

// How many of `sorted` lie below each query. The searches step together, so their loads overlap.
template <class T>
void CountBelow(Span<T> sorted, const T* queries, int64_t count, int64_t* below) {
  std::fill_n(below, count, 0);
  for (int64_t size = sorted.size(); size > 0; size /= 2) {
    const int64_t step = size - size / 2;
    const T* probe = sorted.data() + step - 1;
    for (int64_t i = 0; i < count; ++i) below[i] += step & -int64_t{probe[below[i]] < queries[i]};
  }
}

void AppendDigits(const Member& member, const double* values, int64_t count, int64_t* keys) {
  int64_t below[kBlockRows];
  CountBelow(member.cuts, values, count, below);
  for (int64_t i = 0; i < count; ++i) {
    const double value = values[i];
    const bool is_id = member.cuts.empty() && value >= 0 && value < member.size - 1.0;
    const int64_t digit = is_id                                   ? 1 + static_cast<int64_t>(value)
                          : member.cuts.empty() || value != value ? 0
                                                                  : 1 + below[i];
    keys[i] = keys[i] * member.size + digit;
  }
}

void Check(const LookupTable& table, int64_t num_dense) {
  double num_keys = 1;
  for (const Member& member : table.members) {
    Require(member.feature >= 0 && member.feature < num_dense, "A table reads feature ",
            member.feature, ", but there are ", num_dense, " dense features.");
    Require(member.cuts.empty() ? member.size >= 1 : member.size == member.cuts.size() + 2,
            "A table's member has size ", member.size, " and ", member.cuts.size(), " cuts.");
    num_keys *= member.size;
  }
  Require(num_keys <= 0x1p62, "A table's keys must stay below 2^62.");
}

}  // namespace

void LookUp(const std::vector<LookupTable>& tables, int64_t width, const Batch& batch,
            float* found) {
  Require(width >= 1, "values must have at least one column.");
  for (const LookupTable& table : tables) Check(table, batch.num_dense);
  ParallelBlocks(batch.num_rows, kBlockRows, [&](int64_t first, int64_t count) {
    for (int64_t t = 0; t < Size(tables); ++t) {
      const LookupTable& table = tables[t];
      int64_t keys[kBlockRows], below[kBlockRows];
      std::fill_n(keys, count, 0);
      for (const Member& member : table.members) {
        double values[kBlockRows];
        batch.VisitDense([&](const auto* dense) {
          for (int64_t i = 0; i < count; ++i) {
            values[i] = dense[(first + i) * batch.num_dense + member.feature];
          }
        });
        AppendDigits(member, values, count, keys);
      }
      CountBelow(table.keys, keys, count, below);
      for (int64_t i = 0, other = table.keys.size(); i < count; ++i) {
        const int64_t row = below[i] < other && table.keys[below[i]] == keys[i] ? below[i] : other;
        float* out = found + ((first + i) * Size(tables) + t) * width;
        for (int64_t k = 0; k < width; ++k) out[k] = table.values[row * width + k];
      }
    }
  });
}

}  // namespace tfbt
