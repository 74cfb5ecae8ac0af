// The kinds of feature.
#pragma once

#include "core/base/errors.h"
#include "core/base/span.h"

namespace tfbt {

// Dense kinds come first in any list of features. NaN is missing in every kind.
enum class Kind : int32_t {
  kNumber = 0,
  kCategory = 1,       // The value is an id from 0.
  kSparseZero = 2,     // A number that is 0 where nothing is stored.
  kSparseMissing = 3,  // A number that is missing where nothing is stored.
};

inline bool IsSparse(Kind kind) { return kind >= Kind::kSparseZero; }

inline std::vector<Kind> ParseKinds(Span<int32_t> kinds) {
  std::vector<Kind> parsed;
  for (int32_t code : kinds) {
    Require(code >= 0 && code <= 3, "kinds must be from 0 to 3; received ", code, ".");
    const Kind kind = static_cast<Kind>(code);
    Require(parsed.empty() || IsSparse(kind) || !IsSparse(parsed.back()),
            "kinds must list dense features before sparse ones.");
    parsed.push_back(kind);
  }
  return parsed;
}

}  // namespace tfbt
