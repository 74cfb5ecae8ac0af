#include "core/statistics.h"

#include <atomic>
#include <cfloat>
#include <cmath>
#include <mutex>

#include "core/fast_math.h"
#include "core/simd.h"
#include "core/threads.h"

namespace tfbt {
namespace {

// Below this, rounding errors have too few rows to average out, and there is little time to save.
constexpr double kFewestNarrowRows = 1 << 15;
// A row is faint if its gradient or Hessian spans fewer quanta. Heavy tails and rare classes make
// most rows faint, and then need the wide path.
constexpr int kFaint = 16;
constexpr double kMostFaintShare = 0.25;

// Rows are treated as one flat array, in tiles of whole rows that are long enough to vectorise.
int64_t TileSize(int lanes) { return RoundUp(256, lanes); }
int64_t BlockSize(int lanes) { return 64 * TileSize(lanes); }

template <class T, class OfLane>
std::vector<T> Tile(int lanes, const OfLane& of_lane) {
  std::vector<T> tile(TileSize(lanes));
  for (int64_t i = 0; i < Size(tile); ++i) tile[i] = static_cast<T>(of_lane(i % lanes));
  return tile;
}

// Calls `visit(i, j)` for each index i of a block, with j its position in the tile.
template <class Visit>
void ForEachTiled(int64_t first, int64_t count, int lanes, const Visit& visit) {
  Vectorised([=] {
    for (int64_t at = first, tile = TileSize(lanes); at < first + count; at += tile) {
      const int64_t size = std::min(tile, first + count - at);
      for (int64_t j = 0; j < size; ++j) visit(at + j, j);
    }
  });
}

// The least value of a lane, in quanta.
double Floor(const Layout& layout, int64_t lane) {
  return lane >= layout.hessian() && lane < layout.cross() ? 1 : -FLT_MAX;
}

template <class Outputs, class Lanes>
int64_t CountFaint(const int16_t* rows, int64_t count, Outputs outputs, Lanes lanes) {
  int faint = 0;
  for (int64_t i = 0; i < count; ++i) {
    int gradient = 0, hessian = 0;
    for (int k = 0; k < outputs; ++k) {
      gradient |= std::abs(rows[i * lanes + k]);
      hessian |= rows[i * lanes + outputs + k];
    }
    faint += (gradient < kFaint) | (hessian < kFaint);
  }
  return faint;
}

}  // namespace

void Statistics::Resize(int64_t num_rows) {
  num_rows_ = num_rows;
  values_.Reserve(num_trees_ * num_rows * layout_.lanes());
}

void Statistics::Write(int64_t first, int64_t count, const Derivatives& derivatives,
                       const float* weights) {
  const Layout layout = layout_;
  const int64_t outputs = layout.outputs, stride = outputs * num_trees_, lanes = layout.lanes();
  for (int tree = 0; tree < num_trees_; ++tree) {
    float* out = Values(tree) + first * lanes;
    const float* g = derivatives.gradients + tree * outputs;
    const float* h = derivatives.hessians + tree * outputs;
    const float* cross = derivatives.cross;
    Vectorised([=] {
      if (stride == 1 && lanes == 2) {
        for (int64_t i = 0; i < count; ++i) {
          const float weight = weights ? weights[i] : 1;
          out[2 * i] = weight * g[i];
          out[2 * i + 1] = weight * h[i];
        }
        return;
      }
      std::fill_n(out, count * lanes, 0.f);
      for (int64_t i = 0, num_cross = cross ? layout.num_cross() : 0; i < count; ++i) {
        const float weight = weights ? weights[i] : 1;
        float* row = out + i * lanes;
        for (int64_t k = 0; k < outputs; ++k) row[k] = weight * g[i * stride + k];
        for (int64_t k = 0; k < outputs; ++k) row[outputs + k] = weight * h[i * stride + k];
        for (int64_t k = 0; k < num_cross; ++k) {
          row[2 * outputs + k] = weight * cross[i * num_cross + k];
        }
        if (layout.counted) row[layout.count()] = 1;
      }
    });
  }
}

std::vector<double> Statistics::Maxima() const {
  const int lanes = layout_.lanes();
  std::vector<double> maxima(lanes);
  std::mutex mutex;
  ParallelBlocks(num_rows_ * lanes, BlockSize(lanes), [&](int64_t first, int64_t count) {
    // Magnitudes order as their bits do, and NaN comes out on top.
    std::vector<int32_t> tile(TileSize(lanes));
    ForEachTiled(first, count, lanes, [in = wide(), top = tile.data()](int64_t i, int64_t j) {
      int32_t bits;
      std::memcpy(&bits, in + i, sizeof bits);
      top[j] = std::max(top[j], bits & INT32_MAX);
    });
    for (int64_t j = Size(tile) - 1; j >= lanes; --j)
      tile[j - lanes] = std::max(tile[j - lanes], tile[j]);
    std::lock_guard<std::mutex> lock(mutex);
    for (int lane = 0; lane < lanes; ++lane) {
      float value;
      std::memcpy(&value, &tile[lane], sizeof value);
      maxima[lane] = std::max<double>(maxima[lane], std::isnan(value) ? kInfinity : value);
    }
  });
  return maxima;
}

// Powers of two, so that scaling is exact; no smaller than the least normal float.
void Statistics::SetQuanta(const std::vector<double>& maxima, int bits) {
  quanta_.clear();
  for (double maximum : maxima) {
    const int exponent = std::ilogb(std::max<double>(maximum, FLT_MIN)) + 1;
    quanta_.push_back(std::max<double>(std::ldexp(1.0, exponent - bits), FLT_MIN));
  }
}

int64_t Statistics::RoundNarrow() {
  const int lanes = layout_.lanes();
  const auto scales = Tile<float>(lanes, [&](int64_t lane) { return 1 / quanta_[lane]; });
  const auto floors = Tile<float>(lanes, [&](int64_t lane) { return Floor(layout_, lane); });
  int16_t* out = narrow_.Reserve(num_rows_ * lanes);
  std::atomic<int64_t> faint{0};
  ParallelBlocks(num_rows_ * lanes, BlockSize(lanes), [&](int64_t first, int64_t count) {
    ForEachTiled(
        first, count, lanes,
        [in = wide(), out, scale = scales.data(), floor = floors.data()](int64_t i, int64_t j) {
          const float steps = std::max(RoundToInteger(in[i] * scale[j]), floor[j]);
          out[i] = static_cast<int16_t>(std::clamp(static_cast<int>(steps), -32767, 32767));
        });
    Vectorised([&] {
      faint += lanes == 2 ? CountFaint(out + first, count / 2, Constant<1>(), Constant<2>())
                          : CountFaint(out + first, count / lanes, layout_.outputs, lanes);
    });
  });
  return faint;
}

void Statistics::RoundWide() {
  const int lanes = layout_.lanes();
  const auto quanta = Tile<double>(lanes, [&](int64_t lane) { return quanta_[lane]; });
  const auto scales = Tile<double>(lanes, [&](int64_t lane) { return 1 / quanta_[lane]; });
  const auto floors = Tile<double>(lanes, [&](int64_t lane) { return Floor(layout_, lane); });
  ParallelBlocks(num_rows_ * lanes, BlockSize(lanes), [&](int64_t first, int64_t count) {
    ForEachTiled(first, count, lanes,
                 [values = Values(tree_), quantum = quanta.data(), scale = scales.data(),
                  floor = floors.data()](int64_t i, int64_t j) {
                   const double steps = std::max(RoundToInteger(values[i] * scale[j]), floor[j]);
                   values[i] = static_cast<float>(steps * quantum[j]);
                 });
  });
}

void Statistics::Round(int tree, bool allow_narrow, Reducer& reducer) {
  tree_ = tree;
  std::vector<double> maxima = Maxima();
  reducer.Max(maxima);
  for (double maximum : maxima) {
    Require(std::isfinite(maximum),
            "A gradient or Hessian is NaN or beyond float32's range. Check the loss and the scale "
            "of the labels, or lower the learning rate.");
  }
  const double total_rows = reducer.Total(static_cast<double>(num_rows_));
  is_narrow_ = allow_narrow && total_rows >= kFewestNarrowRows;
  if (is_narrow_) {
    SetQuanta(maxima, 15);
    is_narrow_ = reducer.Total(static_cast<double>(RoundNarrow())) <= kMostFaintShare * total_rows;
  }
  if (is_narrow_) return;
  SetQuanta(maxima, 51 - std::ilogb(total_rows + 2));
  RoundWide();
}

}  // namespace tfbt
