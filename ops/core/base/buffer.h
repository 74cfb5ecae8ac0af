// Memory for large arrays.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace tfbt {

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
