// Hands a booster's reductions to the op's caller, who alone can run TensorFlow's collectives.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "core/base/span.h"
#include "core/boost/reducer.h"

namespace tfbt {

// Runs a step on a thread of its own, which takes turns with the caller's: the step pauses at each
// reduction until it is resumed with the result. Outside such a step it combines nothing.
class Relay : public Reducer {
 public:
  ~Relay() override { Abandon(); }

  // Both return at the step's next reduction or at its end, and rethrow its exception.
  void Start(std::function<void()> step);
  void Resume(Span<double> combined);
  // Unwinds a paused step.
  void Abandon();

  bool paused() const { return thread_.joinable(); }
  // The reduction that a paused step is waiting for.
  int64_t size() const { return Size(arrays_) * array_size_; }
  int64_t num_maxima() const { return num_maxima_; }
  void Read(double* values) const;

  void Sum(const std::vector<double*>& arrays, int64_t size) override;
  void Combine(std::vector<double>& values, int64_t num_maxima) override;

 private:
  void Pause(const std::vector<double*>& arrays, int64_t size, int64_t num_maxima);
  void RunStep();

  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  bool steps_turn_ = false, running_ = false, abandoned_ = false;
  std::exception_ptr error_;
  std::vector<double*> arrays_;
  int64_t array_size_ = 0, num_maxima_ = 0;
};

}  // namespace tfbt
