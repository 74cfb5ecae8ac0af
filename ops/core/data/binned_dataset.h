// Binned rows with their labels. It knows of no model and never changes, so any number of boosters
// may share one, on any threads.
#pragma once

#include <memory>
#include <optional>

#include "core/base/buffer.h"
#include "core/base/random.h"
#include "core/base/span.h"
#include "core/data/bin_file.h"

namespace tfbt {

// What rows bring besides their features. Weights and offsets may be empty.
struct Targets {
  Span<double> labels;  // [rows, label_width]
  int64_t label_width = 0;
  Span<float> weights;
  Span<double> offsets;  // [rows, offset_width], added to the logits.
  int64_t offset_width = 0;
};

// Consecutive rows of one chunk. What the data set lacks is null.
struct RowBlock {
  int64_t first, count;  // Among all rows.
  const BinnedChunk *bins, *earlier_bins;
  const double *labels, *offsets;
  const float* weights;
  const uint32_t* keys;

  int64_t first_in_chunk() const { return first % kChunkRows; }
};

// What sampling draws a row by, from the number that the caller gave it or else from its position.
inline uint32_t RowKey(int64_t number) { return static_cast<uint32_t>(Hash(0, number)); }

class BinnedDataset : public std::enable_shared_from_this<BinnedDataset> {
 public:
  class Builder;

  const BinMaps& maps() const { return *rows_->maps; }
  const BinnedTable& table() const { return rows_->table; }
  int64_t num_rows() const { return table().num_rows(); }
  bool is_trainable() const { return table().by_row(); }
  int64_t label_width() const { return rows_->label_width; }
  int64_t offset_width() const { return rows_->offset_width; }  // 0 without offsets.
  // The least and the greatest label, or NaN if any is; empty if there are none.
  Span<double> label_range() const { return rows_->label_range; }

  Targets targets() const;
  // The rows must lie in one chunk.
  RowBlock Block(int64_t first, int64_t count) const;

  // Of each row's bins, labels, weight and offsets: equal for rows that a tree cannot tell apart.
  void HashRows(uint64_t* hashes) const;
  // The same rows, not a copy, which sampling draws by these keys in place of their positions.
  std::shared_ptr<const BinnedDataset> WithKeys(Span<int64_t> keys) const;

 private:
  struct Storage {
    Storage(std::shared_ptr<const BinMaps> maps, int64_t num_rows, bool trainable,
            const std::optional<FileOptions>& file);

    const std::shared_ptr<const BinMaps> maps;
    const std::unique_ptr<BinFile> file;  // Null if the bins are in memory.
    BinnedTable table;
    std::optional<BinnedTable> earlier_table;
    int64_t label_width = 0, offset_width = 0;
    bool weighted = false;
    Buffer<double> labels, offsets;
    Buffer<float> weights;
    std::vector<double> label_range;
  };

  explicit BinnedDataset(std::shared_ptr<const Storage> rows) : rows_(std::move(rows)) {}

  const std::shared_ptr<const Storage> rows_;
  Buffer<uint32_t> keys_;
};

// Takes the rows a part at a time, so that the caller need never hold all of their features.
class BinnedDataset::Builder {
 public:
  // Rows that are only evaluated need not be `trainable`, which saves half of the bins' memory.
  // With a `file`, that holds the bins, and memory only the targets.
  Builder(std::shared_ptr<const BinMaps> maps, int64_t num_rows, bool trainable,
          const std::optional<FileOptions>& file = {});

  // The next rows: whole chunks, or all that remain. The first part sets the targets' shapes.
  void Add(const Batch& batch, const Targets& targets);
  // Null until all rows have been added.
  const std::shared_ptr<const BinnedDataset>& dataset() const { return dataset_; }

 private:
  void NoteLabels(Span<double> labels);

  const std::shared_ptr<Storage> rows_;
  int64_t num_added_ = 0;
  std::shared_ptr<const BinnedDataset> dataset_;
};

}  // namespace tfbt
