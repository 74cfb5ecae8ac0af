// The core's own thread pool: TensorFlow's C API offers none.
#pragma once

#include <algorithm>
#include <functional>

#include "core/base/arithmetic.h"

namespace tfbt {

constexpr int kMaxThreads = 1024;

// Sets how many threads ParallelFor may use for calls made from this thread.
void SetNumThreads(int num_threads);
int NumThreads();

// Calls `task(i)` for each i below `num_tasks`, in any order, and rethrows a task's exception.
// When the pool is taken (by another caller, or an outer loop), the caller does all the work.
void ParallelFor(int64_t num_tasks, const std::function<void(int64_t)>& task);

// Calls `task(first, count)` on consecutive blocks that cover `size` items.
template <class Task>
void ParallelBlocks(int64_t size, int64_t block, const Task& task) {
  ParallelFor(CeilDiv(size, block),
              [&](int64_t i) { task(i * block, std::min(block, size - i * block)); });
}

}  // namespace tfbt
