// What the unit tests share: a small harness, made-up rows, and slow answers to compare with.
#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "core/data/binned_dataset.h"
#include "core/tree/histogram.h"
#include "core/tree/tree.h"

#define TEST(name)                                             \
  static void name();                                          \
  static const bool name##_added = tfbt::AddTest(#name, name); \
  static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : tfbt::Abort(__FILE__, __LINE__, #__VA_ARGS__))

namespace tfbt {

bool AddTest(const char* name, void (*test)());
[[noreturn]] void Abort(const char* file, int line, const char* claim);

// Whether `action` is refused with a message that holds `words`.
bool Refuses(const std::function<void()>& action, const std::string& words);

inline bool Near(double a, double b, double tolerance) {
  return std::abs(a - b) <= tolerance * (1 + std::abs(b));
}

// Features of every kind. Numbers are small integers, so float32 holds them.
enum Feature { kNumber, kGappy, kCategory, kFine, kSparseZero, kSparseMissing, kNumFeatures };
constexpr int kNumCategories = 6;

struct Example {
  std::vector<double> values;  // By feature, those that a sparse form leaves out included.
  double label;
  float weight;
};
using Examples = std::vector<Example>;

// Each example depends only on its number. Labels are 0 or 1, and weights from 1 to 3.
Examples MakeExamples(int64_t first, int64_t count);
// `kFine` has so many cuts that its bins take two bytes. `shift` moves all cuts.
Binning MakeBinning(double shift = 0);

// Examples in the form that the core takes.
template <class T>
class PackedRows {
 public:
  PackedRows(const std::vector<Kind>& kinds, Span<Example> examples);
  Batch batch() const;
  Targets targets() const;

 private:
  std::vector<T> dense_;
  int64_t num_dense_ = 0;
  std::vector<int64_t> splits_{0};
  std::vector<int32_t> features_;
  std::vector<double> stored_, labels_;
  std::vector<float> weights_;
};

std::shared_ptr<const BinMaps> MakeMaps(Binning binning, const std::vector<Tree>& trees = {});
// Adds the examples a chunk at a time.
std::shared_ptr<const BinnedDataset> MakeDataset(std::shared_ptr<const BinMaps> maps,
                                                 Span<Example> examples, bool trainable = true,
                                                 const std::optional<FileOptions>& file = {});

// A tree of so many splits, at chance places, that tests the cuts and categories of `binning`.
Tree RandomTree(const Binning& binning, int num_splits, int width, uint64_t key);

// The slow answers. They look at one raw value at a time.
int SlowBin(const Binning& binning, int feature, double value);
bool GoesLeft(const Node& split, const Example& example);
int SlowLeaf(const Tree& tree, const Example& example);
// [rows, outputs]
std::vector<double> SlowLogits(const std::vector<Tree>& trees, Span<double> bias,
                               const Examples& examples);
// `lanes(row)` gives what a row adds to its bins. Sparse features' absent bins are left out.
std::vector<double> SlowHistogram(const Binning& binning, const Examples& examples,
                                  const std::vector<int>& rows, int num_lanes,
                                  const std::function<std::vector<double>(int)>& lanes);

}  // namespace tfbt
