// Tells whether bytes have changed. It guards against accidents, not against an adversary.
#pragma once

#include <atomic>
#include <cstring>

#include "core/base/random.h"
#include "core/base/simd.h"
#include "core/base/threads.h"

namespace tfbt {

// Of bytes that lie at `offset`, a multiple of 8, in a longer run. The run's checksum is the sum of
// its parts', in any order, and zeros add nothing.
inline uint64_t Checksum(int64_t offset, const void* data, int64_t size) {
  const auto term = [place = offset / 8](int64_t i, uint64_t word) {
    return Hash(word * static_cast<uint64_t>(2 * (place + i) + 1), ~uint64_t{0});
  };
  const char* bytes = static_cast<const char*>(data);
  uint64_t last = 0;
  if (size % 8 != 0) std::memcpy(&last, bytes + size / 8 * 8, size % 8);
  std::atomic<uint64_t> total{term(size / 8, last)};
  ParallelBlocks(size / 8, 1 << 14, [&](int64_t first, int64_t count) {
    WidelyVectorised([=, &total] {
      uint64_t sum = 0;
      for (int64_t i = first; i < first + count; ++i) {
        uint64_t word;
        std::memcpy(&word, bytes + 8 * i, 8);
        sum += term(i, word);
      }
      total += sum;
    });
  });
  return total;
}

}  // namespace tfbt
