// Derived features: tables that are keyed by a combination of other features' values.
#pragma once

#include "core/base/span.h"
#include "core/data/batch.h"

namespace tfbt {

// One digit of a key. Missing is 0, a category is 1 + its id, and a number 1 + the cuts below it.
struct Member {
  int64_t feature;
  int64_t size;       // The digit's base. A category that would reach it counts as missing.
  Span<double> cuts;  // Empty for a category.
};

struct LookupTable {
  std::vector<Member> members;
  Span<int64_t> keys;   // Ascending. If they are not, the result is wrong but the reading safe.
  const float* values;  // [keys + 1, width]; the last row is for any other key.
};

// found: [rows, tables, width]
void LookUp(const std::vector<LookupTable>& tables, int64_t width, const Batch& batch,
            float* found);

}  // namespace tfbt
