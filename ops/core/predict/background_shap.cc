#include "core/predict/background_shap.h"

#include "core/base/errors.h"
#include "core/base/simd.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

using Mask = uint64_t;  // A bit for each player on the path, in the order of their first edges.
constexpr int kMostPlayers = 64;

// The distinct ones of some masks, in the order in which they first come.
class Patterns {
 public:
  explicit Patterns(int64_t num_rows) : places(num_rows) {
    while (int64_t{1} << bits_ < 2 * num_rows) ++bits_;
    table_.assign(int64_t{1} << bits_, -1);
  }

  void Find(const Mask* by_row) {
    for (int64_t cell : cells_) table_[cell] = -1;
    masks.clear(), counts.clear(), cells_.clear();
    for (int64_t row = 0; row < Size(places); ++row) {
      const Mask mask = by_row[row];
      int64_t cell = mask * 0x9E3779B97F4A7C15 >> (64 - bits_);
      while (table_[cell] >= 0 && masks[table_[cell]] != mask)
        cell = (cell + 1) & (Size(table_) - 1);
      if (table_[cell] < 0) {
        table_[cell] = Size(masks);
        masks.push_back(mask), counts.push_back(0), cells_.push_back(cell);
      }
      ++counts[places[row] = table_[cell]];
    }
  }

  std::vector<Mask> masks;
  std::vector<int64_t> counts;  // By mask.
  std::vector<int64_t> places;  // By row.

 private:
  int bits_ = 1;
  std::vector<int64_t> table_, cells_;
};

// Some rows on their way down a tree.
class Descent {
 public:
  Descent(const Walks& walks, const Batch& batch, int64_t first, int64_t count)
      : count_(count),
        inputs_(walks.num_slots() * count),
        goes_left_((walks.max_depth() + 1) * count),
        failed_((walks.max_depth() + 1) * count),
        patterns_(count) {
    walks.Load(batch, first, count, count, inputs_.data());
  }

  void Take(const Walks::Test& test, const Walks::Edge& edge, Mask bit) {
    double* __restrict left = &goes_left_[edge.depth * count_];
    const Mask* __restrict before = &failed_[(edge.depth - 1) * count_];
    Mask* __restrict after = &failed_[edge.depth * count_];
    const double side = edge.is_left;
    const int64_t count = count_;
    Vectorised([&] {
      if (edge.is_left) test.Route(inputs_.data(), count, left);
      for (int64_t r = 0; r < count; ++r) after[r] = before[r] | (left[r] == side ? 0 : bit);
    });
  }

  const Patterns& PatternsAt(int depth) {
    patterns_.Find(&failed_[depth * count_]);
    return patterns_;
  }

 private:
  int64_t count_;
  std::vector<double> inputs_, goes_left_;
  std::vector<Mask> failed_;  // [depths, rows]
  Patterns patterns_;
};

template <class Visit>
void ForEachBit(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(__builtin_ctzll(mask));
}

class Block {
 public:
  Block(const Walks& walks, const Batch& batch, int64_t num_background, int64_t first,
        int64_t count, Credits out)
      : walks_(walks),
        background_(walks, batch, 0, num_background),
        rows_(walks, batch, num_background + first, count),
        first_(first),
        out_(out) {
    for (int p = 0; p <= kMostPlayers; ++p) {
      weights_[p][0] = 1.0 / (p + 1) / num_background;
      for (int q = 1; q <= kMostPlayers; ++q) weights_[p][q] = weights_[p][q - 1] * q / (p + q + 1);
    }
  }

  void Add(const Walks::Walk& walk) {
    std::vector<int> bits(walks_.max_depth() + 1), sizes(bits);  // By depth.
    for (const Walks::Edge& edge : walk.edges) {
      const Walks::Test& test = walk.tests[edge.test];
      const int bit = bits[edge.depth] = edge.earlier ? bits[edge.earlier] : sizes[edge.depth - 1];
      sizes[edge.depth] = sizes[edge.depth - 1] + !edge.earlier;
      players_[bit] = test.player;
      background_.Take(test, edge, Mask{1} << bit);
      rows_.Take(test, edge, Mask{1} << bit);
      if (edge.leaf >= 0) AddLeaf(walk, edge, sizes[edge.depth]);
    }
  }

 private:
  double W(int p, int q) const { return p < 0 || q < 0 ? 0 : weights_[p][q]; }

  // shares: [size], and then for interactions [size, size]. Returns whether any is not 0.
  bool Share(Mask own, const Patterns& background, int size, double* shares) const {
    const int b = __builtin_popcountll(own);
    double lost = 0, both_lost = 0, *pairs = shares + size;
    bool is_reached = false;
    for (int64_t at = 0; at < Size(background.masks); ++at) {
      const Mask other = background.masks[at];
      if (own & other) continue;
      is_reached = true;
      const int a = __builtin_popcountll(other);
      const double count = background.counts[at], gained = count * W(a - 1, b);
      lost += count * W(a, b - 1);
      ForEachBit(other, [&](int i) { shares[i] += gained; });
      if (!out_.interactions) continue;
      both_lost += count * W(a, b - 2) / 2;
      const double both_gained = count * W(a - 2, b) / 2, mixed = count * W(a - 1, b - 1) / 2;
      ForEachBit(other, [&](int i) {
        ForEachBit(other, [&](int j) { pairs[i * size + j] += i == j ? 0 : both_gained; });
        ForEachBit(own, [&](int j) { pairs[j * size + i] = pairs[i * size + j] -= mixed; });
      });
    }
    ForEachBit(own, [&](int i) {
      shares[i] = -lost;
      if (!out_.interactions) return;
      ForEachBit(own, [&](int j) { pairs[i * size + j] = i == j ? 0 : both_lost; });
    });
    return is_reached;
  }

  void AddLeaf(const Walks::Walk& walk, const Walks::Edge& edge, int size) {
    const Patterns &background = background_.PatternsAt(edge.depth),
                   &rows = rows_.PatternsAt(edge.depth);
    const int64_t stride = out_.interactions ? size + size * size : size;
    shares_.assign(Size(rows.masks) * stride, 0);
    is_reached_.resize(Size(rows.masks));
    for (int64_t at = 0; at < Size(rows.masks); ++at) {
      is_reached_[at] = Share(rows.masks[at], background, size, &shares_[at * stride]);
    }
    const int64_t players = walks_.num_players(), outputs = walks_.num_outputs();
    const auto credit = [&](double* by_player, const double* shares) {
      for (int k = 0; k < walk.width; ++k) {
        const double value = walk.values[edge.leaf + k];
        double* own = by_player + walk.output + k;
        for (int i = 0; i < size; ++i) own[players_[i] * outputs] += shares[i] * value;
      }
    };
    for (int64_t r = 0; r < Size(rows.places); ++r) {
      if (!is_reached_[rows.places[r]]) continue;
      const double* shares = &shares_[rows.places[r] * stride];
      const int64_t row = (first_ + r) * players;
      credit(out_.values + row * outputs, shares);
      for (int i = 0; out_.interactions && i < size; ++i) {
        credit(out_.interactions + (row + players_[i]) * players * outputs,
               shares + (i + 1) * size);
      }
    }
  }

  const Walks& walks_;
  Descent background_, rows_;
  const int64_t first_;
  const Credits out_;
  double weights_[kMostPlayers + 1][kMostPlayers + 1];  // W, over the size of the background.
  int players_[kMostPlayers];                           // By bit.
  std::vector<double> shares_;                          // By the rows' patterns.
  std::vector<char> is_reached_;
};

}  // namespace

void ExplainAgainst(const Walks& walks, const Batch& batch, int64_t num_background, Credits out) {
  for (const Walks::Walk& walk : walks.all()) {
    Require(walk.most_players <= kMostPlayers, "A background serves trees that test at most ",
            kMostPlayers, " columns on one path, but one tests ", walk.most_players, ".");
  }
  const int64_t num_rows = batch.num_rows - num_background;
  const int64_t size = num_rows * walks.num_players() * walks.num_outputs();
  std::fill_n(out.values, size, 0.0);
  if (out.interactions) std::fill_n(out.interactions, size * walks.num_players(), 0.0);
  // Each block takes the whole background down the trees again, so they are few.
  const int64_t block = std::clamp<int64_t>(CeilDiv(num_rows, NumThreads()), 1, 2048);
  ParallelBlocks(num_rows, block, [&](int64_t first, int64_t count) {
    Block rows(walks, batch, num_background, first, count, out);
    for (const Walks::Walk& walk : walks.all()) rows.Add(walk);
  });
}

}  // namespace tfbt
