#include "kernels/framework/relay.h"

#include <algorithm>
#include <cfenv>
#include <utility>

#include "core/base/errors.h"
#include "core/base/threads.h"

namespace tfbt {

void Relay::Start(std::function<void()> step) {
  // TensorFlow flushes denormals in kernels; the step must round as it would on this thread.
  std::fenv_t environment;
  std::fegetenv(&environment);
  thread_ = std::thread([this, step = std::move(step), environment, threads = NumThreads()] {
    std::unique_lock<std::mutex> lock(mutex_);
    turn_changed_.wait(lock, [&] { return steps_turn_; });
    running_ = true;
    lock.unlock();
    try {
      std::fesetenv(&environment);
      SetNumThreads(threads);
      step();
    } catch (...) {
      error_ = std::current_exception();
    }
    lock.lock();
    arrays_.clear();
    running_ = steps_turn_ = false;
    turn_changed_.notify_all();
  });
  RunStep();
}

void Relay::RunStep() {
  std::unique_lock<std::mutex> lock(mutex_);
  steps_turn_ = true;
  turn_changed_.notify_all();
  turn_changed_.wait(lock, [&] { return !steps_turn_; });
  lock.unlock();
  if (running_) return;
  thread_.join();
  const std::exception_ptr error = std::exchange(error_, nullptr);
  if (error && !abandoned_) std::rethrow_exception(error);
}

void Relay::Resume(Span<double> combined) {
  Require(combined.size() == size(), "combined must have ", size(), " values; received ",
          combined.size(), ".");
  for (int64_t i = 0; i < Size(arrays_); ++i) {
    std::copy_n(&combined[i * array_size_], array_size_, arrays_[i]);
  }
  RunStep();
}

void Relay::Abandon() {
  abandoned_ = true;
  while (paused()) RunStep();
}

void Relay::Read(double* values) const {
  for (const double* array : arrays_) values = std::copy_n(array, array_size_, values);
}

void Relay::Sum(const std::vector<double*>& arrays, int64_t size) { Pause(arrays, size, 0); }

void Relay::Combine(std::vector<double>& values, int64_t num_maxima) {
  Pause({values.data()}, Size(values), num_maxima);
}

void Relay::Pause(const std::vector<double*>& arrays, int64_t size, int64_t num_maxima) {
  if (!running_ || arrays.empty() || size == 0) return;
  std::unique_lock<std::mutex> lock(mutex_);
  arrays_ = arrays, array_size_ = size, num_maxima_ = num_maxima;
  steps_turn_ = false;
  turn_changed_.notify_all();
  turn_changed_.wait(lock, [&] { return steps_turn_; });
  Require(!abandoned_, "The step was abandoned.");
}

}  // namespace tfbt
