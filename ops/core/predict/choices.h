// One step of routing from the leaves up, as a loop over bytes that the compiler vectorises.
#pragma once

#include "core/base/arithmetic.h"
#include "core/base/simd.h"
#include "core/data/bin_map.h"

namespace tfbt {

// Bytes are shifted so that a signed comparison orders them, with the missing bin at either end.
class Threshold {
 public:
  Threshold(const uint8_t* bins, const BinTest& test)
      : bins_(bins),
        shift_(128 - !test.missing_left),
        last_(static_cast<int8_t>(test.last_left + shift_)) {}
  // For bytes that are 0 on the left.
  explicit Threshold(const uint8_t* sides) : bins_(sides), shift_(128), last_(-128) {}

  bool GoesRight(int64_t row) const { return static_cast<int8_t>(bins_[row] + shift_) > last_; }

 private:
  const uint8_t* bins_;
  uint8_t shift_;
  int8_t last_;
};

// Each of these gives the slot that a row has under one child. `own` is what the output holds.
struct Leaf {
  uint8_t slot;
  uint8_t operator()(int64_t, uint8_t) const { return slot; }
};

struct Twig {  // A split of two leaves.
  Threshold test;
  uint8_t left, right;
  uint8_t operator()(int64_t row, uint8_t) const { return test.GoesRight(row) ? right : left; }
};

struct Stored {
  const uint8_t* slots;
  uint8_t operator()(int64_t row, uint8_t) const { return slots[row]; }
};

struct InPlace {
  uint8_t operator()(int64_t, uint8_t own) const { return own; }
};

template <class Left, class Right>
inline void ChooseLines(const Threshold test, const Left left, const Right right, int64_t num_lines,
                        uint8_t* __restrict slots) {
  for (int64_t line = 0; line < num_lines; ++line) {
    for (int64_t row = 64 * line; row < 64 * line + 64; ++row) {
      const uint8_t one = left(row, slots[row]), other = right(row, slots[row]);
      slots[row] = test.GoesRight(row) ? other : one;
    }
  }
}

// All bytes are padded to 64 rows.
template <class Left, class Right>
void Choose(Threshold test, Left left, Right right, int64_t count, uint8_t* slots) {
  WidelyVectorised([&] { ChooseLines(test, left, right, CeilDiv(count, 64), slots); });
}

}  // namespace tfbt
