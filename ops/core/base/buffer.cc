#include "core/base/buffer.h"

#include <sys/mman.h>

#include <new>

namespace tfbt {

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
