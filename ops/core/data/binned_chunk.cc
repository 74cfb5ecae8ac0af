#include "core/data/binned_chunk.h"

#include <algorithm>

#include "core/base/random.h"
#include "core/base/simd.h"
#include "core/base/span.h"

namespace tfbt {

const uint8_t* BinnedChunk::SpreadColumn(int feature, int64_t first, int64_t count,
                                         uint8_t* scratch) const {
  const FeatureBins& bins = (*map)[feature];
  const uint16_t* rows = sparse.rows.data();
  const uint16_t* end = rows + sparse.splits[map->slot(feature) + 1];
  const uint16_t* row = std::lower_bound(rows + sparse.splits[map->slot(feature)], end, first);
  const auto spread = [&](auto* out) {
    std::fill_n(out, count, bins.absent_bin());
    for (; row < end && *row < first + count; ++row) out[*row - first] = sparse.bins[row - rows];
  };
  bins.bin_bytes() == 1 ? spread(scratch) : spread(reinterpret_cast<uint16_t*>(scratch));
  return scratch;
}

void BinnedChunk::HashRows(uint64_t* hashes) const {
  const auto hash = [](uint32_t cell) { return uint64_t{Hash32(cell)} * Hash32(~cell); };
  std::fill_n(hashes, num_rows, 0);
  std::vector<uint64_t> by_bin;
  for (int feature : map->dense()) {
    const uint32_t first = static_cast<uint32_t>(map->slot(feature) + 1) * kMaxBins;
    by_bin.resize(map->num_bins(feature));
    for (int bin = 0; bin < Size(by_bin); ++bin) by_bin[bin] = hash(first + bin);
    by_bin[map->absent_bin(feature)] = 0;
    VisitBins(DenseColumn(feature, 0), bin_bytes(feature), [&](auto* column) {
      const uint64_t* terms = by_bin.data();
#pragma GCC unroll 4
      for (int64_t i = 0, count = num_rows; i < count; ++i) hashes[i] += terms[Opaque(column[i])];
    });
  }
  for (int64_t slot = 0; slot < Size(map->sparse()); ++slot) {
    const uint32_t first = static_cast<uint32_t>(Size(map->dense()) + slot + 1) * kMaxBins;
    for (int64_t i = sparse.splits[slot]; i < sparse.splits[slot + 1]; ++i) {
      hashes[sparse.rows[i]] += hash(first + sparse.bins[i]);
    }
  }
}

}  // namespace tfbt
