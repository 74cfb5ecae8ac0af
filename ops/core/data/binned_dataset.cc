#include "core/data/binned_dataset.h"

#include <cmath>
#include <cstring>

#include "core/base/errors.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

int64_t CheckedRows(int64_t num_rows) {
  Require(num_rows >= 0 && num_rows <= INT32_MAX, "num_rows must be from 0 to 2^31 - 1; received ",
          num_rows, ".");
  return num_rows;
}

}  // namespace

BinnedDataset::Storage::Storage(std::shared_ptr<const BinMaps> given, int64_t num_rows,
                                bool trainable, const std::optional<FileOptions>& options)
    : maps(std::move(given)),
      file(options ? std::make_unique<BinFile>(*options, *maps, num_rows, trainable) : nullptr),
      table(maps->current, num_rows, /*by_row=*/trainable, file.get()) {
  if (maps->earlier) earlier_table.emplace(*maps->earlier, num_rows, /*by_row=*/false, file.get());
}

Targets BinnedDataset::targets() const {
  const Storage& rows = *rows_;
  return {{rows.labels.data(), num_rows() * rows.label_width},
          rows.label_width,
          {rows.weights.data(), num_rows() * rows.weighted},
          {rows.offsets.data(), num_rows() * rows.offset_width},
          rows.offset_width};
}

RowBlock BinnedDataset::Block(int64_t first, int64_t count) const {
  const Storage& rows = *rows_;
  RowBlock block{};
  block.first = first;
  block.count = count;
  block.bins = &rows.table.chunk(first / kChunkRows);
  if (rows.earlier_table) block.earlier_bins = &rows.earlier_table->chunk(first / kChunkRows);
  block.labels = &rows.labels[first * rows.label_width];
  if (rows.offset_width > 0) block.offsets = &rows.offsets[first * rows.offset_width];
  if (rows.weighted) block.weights = &rows.weights[first];
  if (keys_.data() != nullptr) block.keys = &keys_[first];
  return block;
}

void BinnedDataset::HashRows(uint64_t* hashes) const {
  const int64_t num_labels = label_width(), num_offsets = offset_width();
  const auto hash_chunk = [&](int64_t chunk) {
    const int64_t first = chunk * kChunkRows, count = table().chunk(chunk).num_rows;
    const RowBlock block = Block(first, count);
    block.bins->HashRows(hashes + first);
    for (int64_t i = 0; i < count; ++i) {
      const auto mix = [&hash = hashes[first + i]](double value) {
        uint64_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        hash = Hash(Hash(hash, 0), bits);
      };
      for (int64_t k = 0; k < num_labels; ++k) mix(block.labels[i * num_labels + k]);
      for (int64_t k = 0; k < num_offsets; ++k) mix(block.offsets[i * num_offsets + k]);
      mix(block.weights ? block.weights[i] : 1);
    }
  };
  table().Scan(Pager::kChunks, [&](int64_t first, int64_t end) {
    ParallelFor(end - first, [&](int64_t i) { hash_chunk(first + i); }, Dealing::kInRuns);
  });
}

std::shared_ptr<const BinnedDataset> BinnedDataset::WithKeys(Span<int64_t> keys) const {
  Require(keys.size() == num_rows(), "There are ", keys.size(), " keys for ", num_rows(), " rows.");
  const std::shared_ptr<BinnedDataset> keyed(new BinnedDataset(rows_));
  std::transform(keys.begin(), keys.end(), keyed->keys_.Reserve(keys.size()), RowKey);
  return keyed;
}

BinnedDataset::Builder::Builder(std::shared_ptr<const BinMaps> maps, int64_t num_rows,
                                bool trainable, const std::optional<FileOptions>& file)
    : rows_(std::make_shared<Storage>(std::move(maps), CheckedRows(num_rows), trainable, file)) {}

void BinnedDataset::Builder::Add(const Batch& batch, const Targets& targets) {
  Require(dataset_ == nullptr, "This data set has all of its rows.");
  Require(num_added_ >= 0, "Adding to this data set has failed; create another.");
  Storage& rows = *rows_;
  const int64_t first = num_added_, count = batch.num_rows, num_rows = rows.table.num_rows();
  batch.Check(rows.table.bins().kinds());
  Require(count == num_rows - first ||
              (count > 0 && count < num_rows - first && count % kChunkRows == 0),
          "Rows must be added in multiples of ", kChunkRows, ", or the ", num_rows - first,
          " that remain; received ", count, ".");
  if (first == 0) {
    rows.label_width = targets.label_width;
    rows.offset_width = targets.offsets.empty() ? 0 : targets.offset_width;
    rows.weighted = !targets.weights.empty();
  }
  Require(targets.labels.size() == count * rows.label_width &&
              targets.weights.size() == count * rows.weighted &&
              targets.offsets.size() == count * rows.offset_width,
          "labels, weights and offsets must have a row for each of the ", count,
          " rows, and be alike in all parts.");
  for (float weight : targets.weights) {
    Require(weight >= 0 && std::isfinite(weight), "weights must be finite and not negative.");
  }
  const auto store = [&](auto values, auto& buffer, int64_t width) {
    std::copy(values.begin(), values.end(), buffer.Reserve(num_rows * width) + first * width);
  };
  store(targets.labels, rows.labels, rows.label_width);
  store(targets.offsets, rows.offsets, rows.offset_width);
  store(targets.weights, rows.weights, rows.weighted);
  // Should the file fail, it is part written, and no more may be added.
  num_added_ = -1;
  if (rows.file) rows.file->Add(batch);
  for (int64_t row = 0; !rows.file && row < count; row += kChunkRows) {
    rows.table.Fill((first + row) / kChunkRows, batch, row);
    if (rows.earlier_table) rows.earlier_table->Fill((first + row) / kChunkRows, batch, row);
  }
  NoteLabels(targets.labels);
  if (first + count == num_rows) {
    if (rows.file) rows.file->Lend(rows.table, rows.earlier_table ? &*rows.earlier_table : nullptr);
    dataset_.reset(new BinnedDataset(rows_));
  }
  num_added_ = first + count;
}

void BinnedDataset::Builder::NoteLabels(Span<double> labels) {
  if (labels.empty()) return;
  std::vector<double>& range = rows_->label_range;
  range.resize(2, labels[0]);
  double least = range[0], greatest = range[1];
  bool has_nan = std::isnan(least);
  for (double label : labels) {
    least = std::min(least, label);
    greatest = std::max(greatest, label);
    has_nan |= std::isnan(label);
  }
  range = {has_nan ? NAN : least, greatest};
}

}  // namespace tfbt
