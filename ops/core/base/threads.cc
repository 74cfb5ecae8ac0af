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

// TensorFlow flushes denormals in kernels; helpers must round as the caller does.
struct Rounding {
#ifdef TFBT_X86
  void Read() { mode = _mm_getcsr(); }
  void Apply() const { _mm_setcsr(mode); }
  unsigned mode;
#else
  void Read() { std::fegetenv(&mode); }
  void Apply() const { std::fesetenv(&mode); }
  std::fenv_t mode;
#endif
};

class Pool {
 public:
  // Returns false, having done nothing, if the pool is taken.
  bool Run(int num_helpers, int64_t num_tasks, Dealing dealing,
           const std::function<void(int64_t)>& task) {
    if (taken_.exchange(true)) return false;
    Hire(num_helpers);
    const int num_runs = dealing == Dealing::kInRuns ? std::min(num_helpers + 1, kMostRuns) : 1;
    for (int run = 0; run < num_runs; ++run) {
      // The first task is the caller's.
      runs_[run].next.store(CeilDiv(num_tasks * run, num_runs) + (run == 0),
                            std::memory_order_relaxed);
      runs_[run].end = CeilDiv(num_tasks * (run + 1), num_runs);
    }
    task_ = &task, num_runs_ = num_runs;
    rounding_.Read();
    num_helpers_.store(num_helpers, std::memory_order_relaxed);
    ++turn_;
    if (num_asleep_ > 0) {
      std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_all();
    }
    const int num_threads = std::exchange(num_threads_here, 1);
    Work(0);
    num_threads_here = num_threads;
    // Only helpers that joined are awaited, so threads beyond the cores delay nobody.
    ++turn_;
    while (num_active_ > 0) Spin([this] { return num_active_ == 0; });
    const std::exception_ptr error = std::exchange(error_, nullptr);
    taken_.store(false, std::memory_order_release);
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

  // Thread 0 is the caller.
  void Work(int thread) {
    try {
      if (thread == 0) (*task_)(0);
      for (int other = 0; other < num_runs_; ++other) {
        TaskRun& run = runs_[(thread + other) % num_runs_];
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
      const auto has_begun = [&] { return turn_ > seen + seen % 2; };
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (!has_begun() && std::chrono::steady_clock::now() < deadline) Spin(has_begun);
      if (!has_begun() || id >= num_helpers_) {
        std::unique_lock<std::mutex> lock(mutex_);
        ++num_asleep_;
        wake_.wait(lock, [&] { return has_begun() && id < num_helpers_; });
        --num_asleep_;
      }
      ++num_active_;
      seen = turn_;
      if (seen % 2 == 1 && id < num_helpers_) {
        rounding_.Apply();
        Work(id + 1);
      }
      --num_active_;
    }
  }

  // Passing a cache line to another core takes as long as a small task, so these are grouped by
  // who writes them, and when.
  alignas(64) std::atomic<uint64_t> turn_{0};  // Odd while a loop is open to helpers.
  std::atomic<int> num_helpers_{0};
  int num_runs_ = 0;
  const std::function<void(int64_t)>* task_ = nullptr;
  Rounding rounding_;
  alignas(64) std::atomic<int> num_active_{0};
  TaskRun runs_[kMostRuns];
  std::atomic<bool> taken_{false};
  std::atomic<int> num_asleep_{0};
  int num_hired_ = 0;
  std::exception_ptr error_;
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
