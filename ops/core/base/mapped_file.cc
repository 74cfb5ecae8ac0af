#include "core/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <future>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"

namespace tfbt {
namespace {

constexpr int kPopulateRead = 22;          // MADV_POPULATE_READ, which older headers lack.
constexpr int64_t kLargestPage = 2 << 20;  // A fault may map all of one.

int64_t PageOf(int64_t offset) { return offset - offset % sysconf(_SC_PAGESIZE); }

}  // namespace

MappedFile::MappedFile(int64_t descriptor) {
  struct stat status;
  Require(descriptor == static_cast<int>(descriptor) && fstat(descriptor, &status) == 0 &&
              S_ISREG(status.st_mode),
          "file must be the descriptor of a regular file; received ", descriptor, ".");
  if ((descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0) throw FileError(errno);
}

MappedFile::~MappedFile() {
  if (bytes_ != nullptr) munmap(bytes_, num_mapped_);
  close(descriptor_);
}

int64_t MappedFile::size() const {
  struct stat status;
  if (fstat(descriptor_, &status) != 0) throw FileError(errno);
  return status.st_size;
}

void MappedFile::Write(int64_t offset, const void* data, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const ssize_t count =
        pwrite(descriptor_, static_cast<const char*>(data) + done, size - done, offset + done);
    if (count < 0 && errno != EINTR) throw FileError(errno);
    done += std::max<ssize_t>(count, 0);
  }
}

void MappedFile::Claim(Range range) {
  static const std::vector<char> zeros(kLargestPage);
  is_claimed_.resize(std::max<size_t>(is_claimed_.size(), CeilDiv(range.end, kLargestPage)));
  for (int64_t page = range.begin / kLargestPage; page * kLargestPage < range.end; ++page) {
    if (!is_claimed_[page]) Write(page * kLargestPage, zeros.data(), kLargestPage);
    is_claimed_[page] = true;
  }
}

bool MappedFile::Read(int64_t offset, void* data, int64_t size) const {
  return pread(descriptor_, data, size, offset) == size;
}

const uint8_t* MappedFile::Map() {
  void* mapped = mmap(nullptr, num_mapped_ = size(), PROT_READ, MAP_SHARED, descriptor_, 0);
  if (mapped == MAP_FAILED) throw FileError(errno);
#ifdef MADV_HUGEPAGE
  // The disk is then read in large pages too.
  madvise(mapped, num_mapped_, MADV_HUGEPAGE);
#endif
  return bytes_ = static_cast<uint8_t*>(mapped);
}

bool MappedFile::IsCached([[maybe_unused]] Range range) const {
  unsigned char flags = 1;
#ifdef __linux__
  mincore(bytes_ + PageOf((range.begin + range.end) / 2), 1, &flags);
#endif
  return flags & 1;
}

// Where the kernel can do this, a failing disk gives an error here and not a signal later.
void MappedFile::Fetch(Range range) const {
  const int64_t begin = PageOf(range.begin);
  if (madvise(bytes_ + begin, range.end - begin, kPopulateRead) != 0 && errno == EFAULT) {
    throw FileError(EIO);
  }
}

void MappedFile::Release(Range range) const {
  const auto past_edge = [this](int64_t at) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes_ + at) % kLargestPage);
  };
  const int64_t begin = std::max<int64_t>(range.begin - past_edge(range.begin), 0);
  const int64_t end = std::min(range.end - past_edge(range.end) + kLargestPage, num_mapped_);
  madvise(bytes_ + begin, end - begin, MADV_DONTNEED);
}

void MappedFile::Scan(int64_t count, const std::function<Range(int64_t)>& range_of,
                      const std::function<void(int64_t)>& visit) const {
  std::future<void> ahead;
  for (int64_t i = 0; i < count; ++i) {
    if (ahead.valid()) ahead.get();
    Fetch(range_of(i));
    if (i + 1 < count && !IsCached(range_of(i + 1))) {
      ahead = std::async(&MappedFile::Fetch, this, range_of(i + 1));
    }
    visit(i);
    Release(range_of(i));
  }
}

}  // namespace tfbt
