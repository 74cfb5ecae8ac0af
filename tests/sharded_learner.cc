// Grows trees on all the rows, and on two uneven shards joined by a Reducer, with no TensorFlow.
// Exits with 0 if all three learners end with the same bytes.
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "core/learner.h"
#include "core/random.h"

namespace tfbt {
namespace {

constexpr int64_t kRows = 40000, kColumns = 3;

// Where two threads exchange their values.
class Meeting {
 public:
  template <class Combine>
  void Exchange(double* values, int64_t size, Combine combine) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (waiting_ == nullptr) {
      waiting_ = values;
      changed_.wait(lock, [&, round = round_] { return round_ != round; });
      return;
    }
    for (int64_t i = 0; i < size; ++i) values[i] = waiting_[i] = combine(values[i], waiting_[i]);
    waiting_ = nullptr;
    ++round_;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  double* waiting_ = nullptr;
  int64_t round_ = 0;
};

class PairReducer : public Reducer {
 public:
  void Sum(const std::vector<double*>& arrays, int64_t size) override {
    if (size == 0) return;
    for (double* array : arrays) meeting_.Exchange(array, size, std::plus<double>());
  }
  void Max(std::vector<double>& values) override {
    meeting_.Exchange(values.data(), Size(values),
                      [](double a, double b) { return std::max(a, b); });
  }

 private:
  Meeting meeting_;
};

std::vector<float> Train(int64_t begin, int64_t end, bool narrow,
                         std::shared_ptr<Reducer> reducer) {
  LearnerStart start;
  start.kinds.assign(kColumns, Kind::kNumber);
  start.columns = {0, 1, 2};
  start.cuts.assign(kColumns, {10, 20, 30, 40, 50, 60, 70, 80, 90});
  start.num_categories.assign(kColumns, 0);
  start.bias = {0};
  LearnerOptions options;
  options.loss.emplace("logistic", 1, Span<double>());
  options.allow_narrow = narrow;
  options.regularisation.l2 = 1;
  options.sampling.share = 0.8;
  Learner learner(start, options, reducer);
  for (int64_t first = begin; first < end; first += kChunkRows) {
    std::vector<float> values;
    std::vector<double> labels;
    for (int64_t row = first; row < std::min(end, first + kChunkRows); ++row) {
      for (int column = 0; column < kColumns; ++column) values.push_back(Hash(row, column) % 100);
      labels.push_back(values.back() + values[values.size() - 2] > Hash(row, kColumns) % 200);
    }
    Batch batch;
    batch.num_rows = Size(labels);
    batch.num_dense = kColumns;
    batch.dense = values.data();
    learner.Load(0, end - begin, first - begin, batch, {labels, 1, {}, {}});
  }
  std::vector<float> leaves;
  for (int round = 0; round < 5; ++round) {
    for (const Tree& tree : learner.Boost(0.3f).trees) {
      leaves.insert(leaves.end(), tree.values.begin(), tree.values.end());
    }
  }
  return leaves;
}

}  // namespace
}  // namespace tfbt

int main() {
  using namespace tfbt;
  for (bool narrow : {false, true}) {
    const auto shared = std::make_shared<PairReducer>();
    std::vector<float> first;
    std::thread other([&] { first = Train(0, 7001, narrow, shared); });
    const std::vector<float> second = Train(7001, kRows, narrow, shared);
    other.join();
    const std::vector<float> whole = Train(0, kRows, narrow, std::make_shared<Reducer>());
    if (whole.size() < 100 || first != whole || second != whole) return 1;
  }
  std::puts("same");
}
