#include "core/base/threads.h"

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/errors.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

thread_local int num_threads_here = 1;

// Loops follow each other within microseconds, and rounds within a millisecond. A sleeping thread
// takes too long to wake.
constexpr std::chrono::microseconds kSpinTime(1500);

// A yield takes longer than many a loop, so it comes only now and then: for threads that wait for
// this one's core.
template <class Condition>
void Spin(const Condition& is_due) {
  for (int turn = 0; turn < 128 && !is_due(); ++turn) {
#ifdef TFBT_X86
    _mm_pause();
#endif
  }
  if (!is_due()) std::this_thread::yield();
}

constexpr int kMostRuns = 32;

struct alignas(64) TaskRun {
  std::atomic<int64_t> next{0};
  int64_t end = 0;
};

class Pool {
 public:
  // Returns false, having done nothing, if the pool is taken.
  bool Run(int num_helpers, int64_t num_tasks, Dealing dealing,
           const std::function<void(int64_t)>& task) {
    if (taken_.exchange(true)) return false;
    Hire(num_helpers);
    task_ = &task;
    num_runs_ = dealing == Dealing::kInRuns ? std::min(num_helpers + 1, kMostRuns) : 1;
    for (int run = 0; run < num_runs_; ++run) {
      runs_[run].next.store(CeilDiv(num_tasks * run, num_runs_), std::memory_order_relaxed);
      runs_[run].end = CeilDiv(num_tasks * (run + 1), num_runs_);
    }
    // TensorFlow flushes denormals in kernels; helpers must round as the caller does.
    std::fegetenv(&environment_);
    num_helpers_ = num_helpers;
    open_ = true;
    ++generation_;
    if (num_asleep_ > 0) {
      std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_all();
    }
    const int num_threads = std::exchange(num_threads_here, 1);
    Work(0);
    num_threads_here = num_threads;
    // Only helpers that joined are awaited, so threads beyond the cores delay nobody.
    open_ = false;
    while (num_active_ > 0) Spin([this] { return num_active_ == 0; });
    std::exception_ptr error;
    std::swap(error, error_);
    taken_ = false;
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  void Hire(int num_helpers) {
    try {
      for (; num_hired_ < num_helpers; ++num_hired_) {
        std::thread([this, id = num_hired_] { Serve(id); }).detach();
      }
    } catch (const std::system_error&) {
      // The system allows no more threads: those at hand do the work.
    }
  }

  void Work(int own_run) {
    try {
      for (int turn = 0; turn < num_runs_; ++turn) {
        TaskRun& run = runs_[(own_run + turn) % num_runs_];
        for (int64_t i; (i = run.next++) < run.end;) (*task_)(i);
      }
    } catch (...) {
      std::lock_guard<std::mutex> lock(mutex_);
      if (!error_) error_ = std::current_exception();
      for (int run = 0; run < num_runs_; ++run) runs_[run].next = runs_[run].end;
    }
  }

  void Serve(int id) {
    for (uint64_t seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (generation_ == seen && std::chrono::steady_clock::now() < deadline) {
        Spin([&] { return generation_ != seen; });
      }
      if (generation_ == seen || id >= num_helpers_) {
        std::unique_lock<std::mutex> lock(mutex_);
        ++num_asleep_;
        wake_.wait(lock, [&] { return generation_ != seen && id < num_helpers_; });
        --num_asleep_;
      }
      seen = generation_;
      ++num_active_;
      if (open_ && id < num_helpers_) {
        std::fesetenv(&environment_);
        Work(id + 1);
      }
      --num_active_;
    }
  }

  const std::function<void(int64_t)>* task_ = nullptr;
  int num_runs_ = 0, num_hired_ = 0;
  std::fenv_t environment_;
  std::exception_ptr error_;
  std::atomic<bool> taken_{false}, open_{false};
  std::atomic<int> num_helpers_{0}, num_active_{0}, num_asleep_{0};
  std::atomic<uint64_t> generation_{0};
  TaskRun runs_[kMostRuns];
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed, as its threads outlive main. A forked child has none of them and starts anew.
Pool& SharedPool() {
  static Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
    return new Pool;
  }();
  return *pool;
}

}  // namespace

void SetNumThreads(int num_threads) {
  Require(num_threads >= 1 && num_threads <= kMaxThreads, "num_threads must be from 1 to ",
          kMaxThreads, "; received ", num_threads, ".");
  num_threads_here = num_threads;
}

int NumThreads() { return num_threads_here; }

bool RunInPool(int64_t num_tasks, Dealing dealing, const std::function<void(int64_t)>& task) {
  return NumThreads() > 1 && SharedPool().Run(NumThreads() - 1, num_tasks, dealing, task);
}

}  // namespace tfbt
