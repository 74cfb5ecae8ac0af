// The histogram kernel's rate on one thread, beside a bare loop of updates that stays in L1.
//
// Compile it, and ops/core/*/*.cc, with the FLAGS of setup.py.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "core/cpu/histogram_builder.h"

using namespace tfbt;

constexpr int64_t kRows = 64 * kChunkRows, kColumns = 28, kBareRows = 256, kBareColumns = 8;

template <class Body>
double Seconds(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

__attribute__((noinline)) void Bare(const uint8_t* __restrict bins, int64_t* __restrict sums) {
  for (int64_t row = 0; row < kBareRows; ++row) {
#pragma GCC unroll 8
    for (int j = 0; j < kBareColumns; ++j) sums[j * 264 + bins[row * kBareColumns + j]] += row;
  }
}

int main() {
  std::mt19937 random(0);
  std::vector<double> cuts(254);
  for (int i = 0; i < 254; ++i) cuts[i] = i + 0.5;
  const BinMap bins(Binning{std::vector(kColumns, Kind::kNumber), std::vector(kColumns, cuts),
                            std::vector(kColumns, 0)});
  BinnedTable table(bins, kRows, /*by_row=*/true);
  RoundedDerivatives derivatives(HistogramLayout{}, 1, /*allow_narrow=*/true);
  std::vector<float> values(kChunkRows * kColumns), halves(kChunkRows, 0.5f);
  derivatives.StartPass(kRows);
  for (int64_t chunk = 0; chunk < table.num_chunks(); ++chunk) {
    for (float& value : values) value = random() % 255;
    table.Fill(chunk, {kChunkRows, kColumns, false, values.data(), {}, {}, {}}, 0);
  }
  const auto write = [&] {
    for (int64_t first = 0; first < kRows; first += kChunkRows) {
      derivatives.Write(first, kChunkRows, {halves.data(), halves.data(), nullptr}, nullptr);
    }
  };
  Reducer alone;
  write();
  derivatives.Round(0, kRows, alone, write);

  std::vector<uint8_t> bare_bins(kBareRows * kBareColumns), drawn(kRows);
  for (uint8_t& bin : bare_bins) bin = random() % 255;
  std::vector<int64_t> sums(kBareColumns * 264);
  std::vector<double> histogram(HistogramSize(bins, derivatives.layout()));
  const std::vector<int> root{0};
  const std::vector<double*> sums_of_root{histogram.data()};
  for (int share : {1, 2, 32}) {
    for (uint8_t& flag : drawn) flag = random() % share == 0;
    RowPartition partition;
    partition.Reset(table, drawn.data());
    const int64_t updates = partition.Count(0) * kColumns;
    std::vector<double> kernel, bare;
    for (int turn = 0; turn < 21; ++turn) {
      kernel.push_back(
          Seconds([&] { BuildHistograms(table, derivatives, partition, root, sums_of_root); }));
      bare.push_back(Seconds([&] {
        for (int64_t i = 0; i < updates / Size(bare_bins); ++i) Bare(bare_bins.data(), sums.data());
      }));
    }
    for (auto* times : {&kernel, &bare}) std::sort(times->begin(), times->end());
    std::printf("1/%d of the rows: %.2f ns an update, bare %.2f ns, so %.0f%% of its rate\n", share,
                kernel[10] / updates * 1e9, bare[10] / updates * 1e9, 100 * bare[10] / kernel[10]);
  }
  return sums[0] < 0;
}
