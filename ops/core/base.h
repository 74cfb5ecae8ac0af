// Errors, views and buffers that the whole core shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace tfbt {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bad input is reported by throwing; kernels turn the exception into a status.
template <class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void Fail(Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
inline void Require(bool condition, Parts... parts) {
  if (!condition) Fail(parts...);
}

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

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
void CheckSplits(Span<int64_t> splits, int64_t parts, int64_t total, const char* name);

// Cache-line aligned; large blocks ask for huge pages. Release with std::free.
void* AllocateAligned(size_t bytes);

// Uninitialised storage that only grows.
template <class T>
class Buffer {
 public:
  // Contents are lost when the buffer has to grow.
  T* Reserve(int64_t size) {
    if (size > capacity_ || !data_) {
      data_.reset();
      data_.reset(static_cast<T*>(AllocateAligned(size * sizeof(T))));
      capacity_ = size;
    }
    return data();
  }
  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace tfbt
