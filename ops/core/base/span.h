// Sizes and views of arrays.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/errors.h"

namespace tfbt {

template <class Container>
int64_t Size(const Container& container) {
  return static_cast<int64_t>(container.size());
}

// A read-only view of memory that someone else owns.
template <class T>
class Span {
 public:
  Span() = default;
  Span(const T* data, int64_t size) : data_(data), size_(size) {}
  Span(const std::vector<T>& values) : Span(values.data(), Size(values)) {}

  const T* data() const { return data_; }
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](int64_t i) const { return data_[i]; }
  Span Slice(int64_t begin, int64_t end) const { return {data_ + begin, end - begin}; }

 private:
  const T* data_ = nullptr;
  int64_t size_ = 0;
};

// Checks that `splits` divides `total` items into `parts` consecutive runs.
inline void CheckSplits(Span<int64_t> splits, int64_t parts, int64_t total, const char* name) {
  Require(parts >= 0 && splits.size() == parts + 1, name, " has ", splits.size(),
          " entries; expected ", parts + 1, ".");
  Require(splits[0] == 0 && splits[parts] == total, name, " must run from 0 to ", total,
          "; it runs from ", splits[0], " to ", splits[parts], ".");
  for (int64_t i = 0; i < parts; ++i) {
    Require(splits[i] <= splits[i + 1], name, " must not decrease, but does after entry ", i, ".");
  }
}

}  // namespace tfbt
