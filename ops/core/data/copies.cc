#include "core/data/copies.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/buffer.h"
#include "core/base/random.h"

namespace tfbt {
namespace {

// Two bits for each class of hashes: whether it has one, and whether it has more.
class HashMarks {
 public:
  explicit HashMarks(Span<int64_t> hashes) : hashes_(hashes), num_words_(hashes.size() / 4 + 1) {
    std::fill_n(words_.Reserve(num_words_), num_words_, Marks{});
    for (int64_t row = 0; row < hashes.size(); ++row) {
      Marks& marks = MarksOf(row);
      marks.shared |= marks.seen & Bit(row);
      marks.seen |= Bit(row);
    }
  }

  bool IsShared(int64_t row) const { return MarksOf(row).shared & Bit(row); }

 private:
  struct Marks {
    uint64_t seen, shared;
  };
  static constexpr int64_t kRowsAhead = 32;

  uint64_t Mixed(int64_t row) const { return Hash(0, hashes_[row]); }
  uint64_t Word(int64_t row) const { return (Mixed(row) >> 32) * num_words_ >> 32; }
  uint64_t Bit(int64_t row) const { return uint64_t{1} << (Mixed(row) & 63); }
  // Rows are taken in order, and a large table's marks are in no cache.
  Marks& MarksOf(int64_t row) const {
    if (row + kRowsAhead < hashes_.size()) __builtin_prefetch(&words_[Word(row + kRowsAhead)]);
    return words_[Word(row)];
  }

  Span<int64_t> hashes_;
  uint64_t num_words_;
  Buffer<Marks> words_;
};

}  // namespace

// Only the rows that share a mark with another are sorted: if they are many, an eighth at a time.
void NumberCopies(Span<int64_t> hashes, int32_t* numbers) {
  constexpr int kParts = 8;
  int64_t sizes[kParts] = {};
  {
    const HashMarks marks(hashes);
    for (int32_t row = 0; row < hashes.size(); ++row) {
      const int part = Hash(1, hashes[row]) % kParts, is_suspect = marks.IsShared(row);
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
