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

// Only the rows that share a mark with another are sorted: if they are many, an eighth at a time.
void NumberCopies(Span<int64_t> hashes, int32_t* numbers) {
  constexpr int kParts = 8;
  int64_t sizes[kParts] = {};
  {
    HashMarks seen(hashes.size()), shared(hashes.size());
    for (int64_t hash : hashes) seen.Has(hash) ? shared.Add(hash) : seen.Add(hash);
    for (int32_t row = 0; row < hashes.size(); ++row) {
      const int part = Hash(1, hashes[row]) % kParts, is_suspect = shared.Has(hashes[row]);
      numbers[row] = is_suspect ? -1 - part : 0;
      sizes[part] += is_suspect;
    }
  }
  for (int first = 0, end; first < kParts; first = end) {
    int64_t size = sizes[first];
    for (end = first + 1; end < kParts && size + sizes[end] <= hashes.size() / kParts; ++end) {
      size += sizes[end];
    }
    std::vector<std::pair<int64_t, int32_t>> suspects;
    suspects.reserve(size);
    for (int32_t row = 0; row < hashes.size(); ++row) {
      if (numbers[row] < 0 && -1 - numbers[row] < end) suspects.emplace_back(hashes[row], row);
    }
    std::sort(suspects.begin(), suspects.end());
    for (int64_t i = 0; i < Size(suspects); ++i) {
      const bool is_copy = i > 0 && suspects[i].first == suspects[i - 1].first;
      numbers[suspects[i].second] = is_copy ? numbers[suspects[i - 1].second] + 1 : 0;
    }
  }
}

}  // namespace tfbt
