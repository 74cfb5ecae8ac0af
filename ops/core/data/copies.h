// Finds the rows that repeat an earlier one.
#pragma once

#include <cstdint>

#include "core/base/span.h"

namespace tfbt {

// For each hash, how many equal ones come before it. There must be fewer than 2^31.
void NumberCopies(Span<int64_t> hashes, int32_t* numbers);

}  // namespace tfbt
