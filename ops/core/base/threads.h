// The core's own thread pool: TensorFlow's C API offers none.
#pragma once

#include <algorithm>
#include <functional>

#include "core/base/arithmetic.h"

namespace tfbt {

constexpr int kMaxThreads = 1024;

// Sets how many threads ParallelFor may use for calls made from this thread.
void SetNumThreads(int num_threads);
// It is 1 inside a task that runs beside others.
int NumThreads();

// How tasks are dealt: from the first on, or a run of them to each thread, which from one loop to
// the next then finds the same rows in its cache. A thread that has finished its run helps the
// others.
enum class Dealing { kInOrder, kInRuns };

// Returns false, having done nothing, if there are no other threads to be had.
bool RunInPool(int64_t num_tasks, Dealing dealing, const std::function<void(int64_t)>& task);

// Calls `task(i)` for each i below `num_tasks`, in any order, and rethrows a task's exception.
// When the pool is taken by another caller, this one does all the work.
template <class Task>
void ParallelFor(int64_t num_tasks, const Task& task, Dealing dealing = Dealing::kInOrder) {
  if (num_tasks > 1 && RunInPool(num_tasks, dealing, std::cref(task))) return;
  for (int64_t i = 0; i < num_tasks; ++i) task(i);
}

// Calls `task(first, count)` on consecutive blocks that cover `size` items.
template <class Task>
void ParallelBlocks(int64_t size, int64_t block, const Task& task) {
  const auto of_block = [&](int64_t i) { task(i * block, std::min(block, size - i * block)); };
  ParallelFor(CeilDiv(size, block), of_block, Dealing::kInRuns);
}

}  // namespace tfbt
