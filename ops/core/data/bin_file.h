// Keeps a data set's bins in a file, and finds whether a finished file holds the same rows.
//
// After the header come the panels, each with all of its rows. Then come the chunks, each with its
// columns and its lists, and at the end the lengths of those lists. So every pass reads in order.
#pragma once

#include "core/base/mapped_file.h"
#include "core/data/binned_table.h"

namespace tfbt {

struct FileOptions {
  // A file that holds just kBlankBinFile is written. Any other is only read, and StaleFile is
  // thrown unless it is whole and was made from the same rows and maps.
  int64_t descriptor;
  int64_t window_bytes;  // So much of it is resident for each thread.
};

constexpr char kBlankBinFile[] = "tfbtbins";

class BinFile : public Pager {
 public:
  // `maps` must outlive it.
  BinFile(FileOptions options, const BinMaps& maps, int64_t num_rows, bool by_row);

  // The next rows of a checked batch: whole chunks, or all that remain.
  void Add(const Batch& batch);
  // After the last rows. The tables were made with this pager; `earlier` may be null.
  void Lend(BinnedTable& table, BinnedTable* earlier);

  void Scan(int64_t part, const Window& visit) const override;

 private:
  struct Header {
    char blank[8];
    uint64_t maps_digest, rows_digest, checksum;
    int64_t chunks_offset, lengths_offset, size;
  };

  void Write(int64_t offset, const void* data, int64_t size);
  void Append(const void* data, int64_t size);
  void WriteChunk(const Batch& batch, int64_t batch_row);
  void Verify();

  MappedFile file_;
  const int64_t window_bytes_, num_rows_;
  const uint8_t* bytes_ = nullptr;
  Header found_{}, made_{};
  int64_t num_written_ = 0;          // Rows.
  std::vector<BinnedTable> drafts_;  // While writing, one chunk for each map.
  std::vector<int64_t> lengths_;
  // Where each chunk begins and the last ends, and each panel's first row and bytes to a row.
  std::vector<int64_t> chunk_offsets_;
  std::vector<std::pair<int64_t, int64_t>> panels_;
};

}  // namespace tfbt
