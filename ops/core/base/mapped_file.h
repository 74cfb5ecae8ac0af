// A file that is written once, and then read again and again through a window of memory.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace tfbt {

class MappedFile {
 public:
  struct Range {
    int64_t begin, end;
  };

  // Keeps a copy of the descriptor, which must be a regular file's. Failures throw FileError.
  explicit MappedFile(int64_t descriptor);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  int64_t size() const;
  void Write(int64_t offset, const void* data, int64_t size);
  // Before the first write to these bytes: fills with zeros each large page that nothing was yet
  // written to. The system can then cache it as one, which is twenty times as quick to map.
  void Claim(Range range);
  // Returns false if the file ends before.
  bool Read(int64_t offset, void* data, int64_t size) const;

  // Once the file is whole. Any byte may be read at any time, but then stays resident.
  const uint8_t* Map();
  // Calls `visit(i)` for each i below `count`, in order. Only `range_of(i)` is resident then, and
  // the next range, if it has to come from the disk meanwhile.
  void Scan(int64_t count, const std::function<Range(int64_t)>& range_of,
            const std::function<void(int64_t)>& visit) const;

 private:
  bool IsCached(Range range) const;
  void Fetch(Range range) const;
  void Release(Range range) const;

  int descriptor_;
  std::vector<bool> is_claimed_;  // By large page.
  uint8_t* bytes_ = nullptr;
  int64_t num_mapped_ = 0;
};

}  // namespace tfbt
