#include "core/base.h"

#include <sys/mman.h>

#include <new>

namespace tfbt {

void CheckSplits(Span<int64_t> splits, int64_t parts, int64_t total, const char* name) {
  Require(parts >= 0 && splits.size() == parts + 1, name, " has ", splits.size(),
          " entries; expected ", parts + 1, ".");
  Require(splits[0] == 0 && splits[parts] == total, name, " must run from 0 to ", total,
          "; it runs from ", splits[0], " to ", splits[parts], ".");
  for (int64_t i = 0; i < parts; ++i) {
    Require(splits[i] <= splits[i + 1], name, " must not decrease, but does after entry ", i, ".");
  }
}

void* AllocateAligned(size_t bytes) {
  constexpr size_t kCacheLine = 64, kHugePage = size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  // The spare line lets vector code read a whole register at the end.
  if (posix_memalign(&memory, huge ? kHugePage : kCacheLine, bytes + kCacheLine) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  // Deep nodes touch a few rows per page, so small pages would thrash the TLB.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace tfbt
