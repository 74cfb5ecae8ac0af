#include "core/data/bin_file.h"

#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/checksum.h"

namespace tfbt {
namespace {

constexpr uint64_t kLayoutVersion = 1;  // Raise it when the same rows would give other bytes.
constexpr int64_t kLine = 64, kFirstPanel = kLine, kLeastVerifiedBytes = 1 << 20;
constexpr int64_t kFewestClaimingRows = 2 * kChunkRows;  // Fewer may not fill a large page.
constexpr int kMostWindowThreads = 32;

template <class T>
uint64_t With(uint64_t digest, Span<T> values) {
  return Hash(Hash(digest, values.size()), Checksum(0, values.data(), values.size() * sizeof(T)));
}

uint64_t With(uint64_t digest, const BinMap& bins) {
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    digest = Hash(Hash(digest, static_cast<int>(bins[feature].kind())), bins.num_bins(feature));
    digest = With(digest, bins[feature].cuts());
  }
  return digest;
}

int64_t RowsBytes(const BinnedTable& draft, int64_t num_rows, int64_t num_panels) {
  int64_t stride = 0;
  for (int64_t i = 0; i < num_panels; ++i) stride += draft.panels()[i].stride;
  return BinnedTable::PaddedRows(num_rows) * stride;
}

}  // namespace

BinFile::BinFile(FileOptions options, const BinMaps& maps, int64_t num_rows, bool by_row)
    : file_(options.descriptor), window_bytes_(options.window_bytes), num_rows_(num_rows) {
  Require(num_rows > 0, "A data set in a file must have rows.");
  Require(window_bytes_ >= 1 && window_bytes_ <= INT32_MAX,
          "window_bytes must be from 1 to 2^31 - 1; received ", window_bytes_, ".");
  std::memcpy(made_.blank, kBlankBinFile, sizeof made_.blank);
  made_.maps_digest = With(Hash(Hash(kLayoutVersion, num_rows), by_row), maps.current);
  if (maps.earlier) made_.maps_digest = With(made_.maps_digest, *maps.earlier);

  const bool is_blank = file_.size() == sizeof made_.blank;
  if (!file_.Read(0, &found_, is_blank ? sizeof made_.blank : sizeof found_) ||
      std::memcmp(found_.blank, made_.blank, sizeof made_.blank) != 0 ||
      (!is_blank && (found_.maps_digest != made_.maps_digest || found_.size != file_.size()))) {
    throw StaleFile();
  }
  if (!is_blank) return;
  drafts_.reserve(2);
  drafts_.emplace_back(maps.current, std::min(num_rows, kChunkRows), by_row);
  if (maps.earlier) drafts_.emplace_back(*maps.earlier, std::min(num_rows, kChunkRows), false);
}

void BinFile::Add(const Batch& batch) {
  uint64_t& digest = made_.rows_digest;
  batch.VisitDense([&](const auto* dense) {
    digest = With(Hash(digest, batch.is_double), Span(dense, batch.num_rows * batch.num_dense));
  });
  digest = With(With(With(digest, batch.row_splits), batch.sparse_features), batch.sparse_values);
  for (int64_t row = 0; !drafts_.empty() && row < batch.num_rows; row += kChunkRows) {
    WriteChunk(batch, row);
  }
}

void BinFile::Write(int64_t offset, const void* data, int64_t size) {
  if (num_rows_ >= kFewestClaimingRows && size > 0) file_.Claim({offset, offset + size});
  file_.Write(offset, data, size);
  made_.checksum += Checksum(offset, data, size);
}

void BinFile::Append(const void* data, int64_t size) {
  Write(made_.size, data, size);
  made_.size += RoundUp(size, kLine);
}

void BinFile::WriteChunk(const Batch& batch, int64_t batch_row) {
  const int64_t count = std::min(kChunkRows, batch.num_rows - batch_row);
  for (BinnedTable& draft : drafts_) draft.Refill(batch, batch_row, count);
  const BinnedTable& table = drafts_[0];
  const int64_t num_panels = Size(table.panels());
  if (num_written_ == 0) {
    made_.size = made_.chunks_offset = kFirstPanel + RowsBytes(table, num_rows_, num_panels);
  }
  for (int64_t i = 0; i < num_panels; ++i) {
    const Panel& panel = table.panels()[i];
    Write(kFirstPanel + RowsBytes(table, num_rows_, i) + num_written_ * panel.stride,
          table.PanelRows(panel), count * panel.stride);
  }
  for (const BinnedTable& draft : drafts_) {
    Append(draft.columns().data(), draft.columns().size());
    BinnedChunk::ForEachList(draft.chunk(0), [&](const auto& list) {
      lengths_.push_back(list.size());
      Append(list.data(), list.size() * sizeof list[0]);
    });
  }
  num_written_ += count;
}

void BinFile::Verify() {
  if (found_.rows_digest != made_.rows_digest) throw StaleFile();
  const int64_t step = RoundUp(std::max(window_bytes_, kLeastVerifiedBytes), kLine);
  const auto range_of = [&](int64_t i) {
    return MappedFile::Range{i == 0 ? int64_t{sizeof found_} : i * step,
                             std::min((i + 1) * step, found_.size)};
  };
  uint64_t checksum = Hash(found_.chunks_offset, found_.lengths_offset);
  file_.Scan(CeilDiv(found_.size, step), range_of, [&](int64_t i) {
    const auto [begin, end] = range_of(i);
    checksum += Checksum(begin, bytes_ + begin, end - begin);
  });
  if (checksum != found_.checksum) throw StaleFile();
}

void BinFile::Lend(BinnedTable& table, BinnedTable* earlier) {
  const bool is_new = !drafts_.empty();
  if (is_new) {
    drafts_.clear();
    made_.lengths_offset = made_.size;
    lengths_.resize(RoundUp(Size(lengths_), 8) + 8);  // Vector code reads a line past a column.
    Append(lengths_.data(), Size(lengths_) * sizeof(int64_t));
    made_.size = file_.size();
    made_.checksum += Hash(made_.chunks_offset, made_.lengths_offset);
    file_.Write(0, &(found_ = made_), sizeof found_);  // Last, so no unfinished file has one.
  }
  bytes_ = file_.Map();
  if (!is_new) Verify();

  // Lengths are read from the end, so that no other page is touched.
  const int64_t* length = reinterpret_cast<const int64_t*>(bytes_ + found_.lengths_offset);
  const int64_t columns_rows = BinnedTable::PaddedRows(std::min(num_rows_, kChunkRows));
  int64_t offset = found_.chunks_offset;
  for (int64_t index = 0; index < table.num_chunks(); ++index) {
    chunk_offsets_.push_back(offset);
    for (BinnedTable* each : {&table, earlier}) {
      if (each == nullptr) continue;
      BinnedChunk& chunk = each->Borrow(index, bytes_ + offset, columns_rows);
      offset += columns_rows * each->column_bytes();
      BinnedChunk::ForEachList(chunk, [&](auto& list) {
        list.Borrow(bytes_ + offset, *length++);
        offset += RoundUp(list.size() * sizeof list[0], kLine);
      });
    }
  }
  chunk_offsets_.push_back(offset);
  if (table.by_row()) table.BorrowRows(bytes_ + kFirstPanel);
  for (const Panel& panel : table.panels()) {
    panels_.emplace_back(kFirstPanel + panel.start, panel.stride);
  }
}

void BinFile::Scan(int64_t part, const Window& visit) const {
  const int64_t num_chunks = Size(chunk_offsets_) - 1;
  const auto offset_of = [&](int64_t chunk) {
    if (part < 0 || part >= Size(panels_)) return chunk_offsets_[chunk];
    return panels_[part].first + std::min(chunk * kChunkRows, num_rows_) * panels_[part].second;
  };
  const int64_t chunk_bytes = (offset_of(num_chunks) - offset_of(0)) / num_chunks + 1;
  const int64_t step =
      CeilDiv(window_bytes_, chunk_bytes) * std::min(NumThreads(), kMostWindowThreads);
  const auto first_of = [&](int64_t window) { return std::min(window * step, num_chunks); };
  file_.Scan(
      CeilDiv(num_chunks, step),
      [&](int64_t i) {
        return MappedFile::Range{offset_of(first_of(i)), offset_of(first_of(i + 1))};
      },
      [&](int64_t i) { visit(first_of(i), first_of(i + 1)); });
}

}  // namespace tfbt
