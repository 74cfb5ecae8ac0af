#include "core/data/copies.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/random.h"

namespace tfbt {
namespace {

// A bit for each class of hashes. Unlike a table of the hashes, it is small enough to stay cached.
class HashMarks {
 public:
  explicit HashMarks(int64_t num_hashes) : words_(num_hashes / 4 + 1) {}

  bool Has(int64_t hash) const { return words_[Word(hash)] & Bit(hash); }
  void Add(int64_t hash) { words_[Word(hash)] |= Bit(hash); }

 private:
  static uint64_t Mixed(int64_t hash) { return Hash(0, hash); }
  size_t Word(int64_t hash) const { return (Mixed(hash) >> 32) * words_.size() >> 32; }
  static uint64_t Bit(int64_t hash) { return uint64_t{1} << (Mixed(hash) & 63); }

  std::vector<uint64_t> words_;
};

}  // namespace

// Only the rows that share a mark with another are sorted.
void NumberCopies(Span<int64_t> hashes, int32_t* numbers) {
  HashMarks seen(hashes.size()), shared(hashes.size());
  for (int64_t hash : hashes) seen.Has(hash) ? shared.Add(hash) : seen.Add(hash);
  std::vector<std::pair<int64_t, int32_t>> suspects;
  for (int32_t row = 0; row < hashes.size(); ++row) {
    if (shared.Has(hashes[row])) suspects.emplace_back(hashes[row], row);
  }
  std::sort(suspects.begin(), suspects.end());
  std::fill_n(numbers, hashes.size(), 0);
  for (int64_t i = 1; i < Size(suspects); ++i) {
    const auto [hash, row] = suspects[i];
    const auto [earlier_hash, earlier_row] = suspects[i - 1];
    if (hash == earlier_hash) numbers[row] = numbers[earlier_row] + 1;
  }
}

}  // namespace tfbt
