#include "core/cpu/rounded_derivatives.h"

#include <atomic>
#include <cfloat>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/errors.h"
#include "core/base/fast_math.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

// Below this, rounding errors have too few rows to average out, and there is little time to save.
constexpr double kFewestNarrowRows = 1 << 14;
constexpr int kMostOutputsCounted = 2;  // With several outputs there is more to save.
// A row is faint if its gradient or Hessian spans fewer quanta. Where faint rows hold over a
// quarter of the Hessian, as with heavy tails or a rare class, the wide path is needed.
constexpr int kFaint = 16;
constexpr int kNarrowBits = 15, kFewestWideBits = 22;

// Rows are treated as one flat array, in tiles of whole rows that are long enough to vectorise.
int64_t TileSize(int lanes) { return RoundUp(256, lanes); }
int64_t BlockSize(int lanes) { return 64 * TileSize(lanes); }

template <class T, class OfLane>
std::vector<T> Tile(int lanes, const OfLane& of_lane) {
  std::vector<T> tile(TileSize(lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    const T value = static_cast<T>(of_lane(lane));
    for (int64_t i = lane; i < Size(tile); i += lanes) tile[i] = value;
  }
  return tile;
}

// Calls `visit(i, j)` for each index i of a block, with j its position in the tile.
template <class Visit>
void ForEachTiled(int64_t first, int64_t count, int lanes, const Visit& visit) {
  WidelyVectorised([=] {
    for (int64_t at = first, tile = TileSize(lanes); at < first + count; at += tile) {
      const int64_t size = std::min(tile, first + count - at);
      for (int64_t j = 0; j < size; ++j) visit(at + j, j);
    }
  });
}

// The least value of a lane, in quanta.
double Floor(const HistogramLayout& layout, int64_t lane) {
  return lane >= layout.hessian() && lane < layout.cross() ? 1 : -FLT_MAX;
}

// Four times the faint rows' Hessian, less that of all rows. `Sum` must hold a block's.
template <class Sum, class Outputs, class Lanes>
int64_t Blur(const int16_t* rows, int64_t count, Outputs outputs, Lanes lanes) {
  Sum blur = 0;
  for (int64_t i = 0; i < count; ++i) {
    int gradient = 0, hessian = 0;
    Sum weight = 0;
    for (int k = 0; k < outputs; ++k) {
      gradient |= std::abs(rows[i * lanes + k]);
      hessian |= rows[i * lanes + outputs + k];
      weight += rows[i * lanes + outputs + k];
    }
    blur += ((gradient < kFaint) | (hessian < kFaint)) ? 3 * weight : -weight;
  }
  return blur;
}

}  // namespace

bool RoundedDerivatives::MayBeNarrow(double num_rows) const {
  return allow_narrow_ &&
         num_rows * std::min(stored_.outputs, kMostOutputsCounted) >= kFewestNarrowRows;
}

void RoundedDerivatives::StartPass(int64_t num_rows) {
  const int lanes = stored_.lanes();
  // With many lanes, one or another of their grids changes too often.
  if (quanta_.empty() && num_trees_ == 1 && lanes <= 4 && MayBeNarrow(num_rows)) {
    rounds_at_once_ = true;
    SetQuanta(std::vector<double>(lanes, 1), kNarrowBits, kNarrowBits);
  }
  num_rows_ = num_rows;
  maxima_.assign(num_trees_ * lanes, 0);
  blur_ = 0;
  if (rounds_at_once_) {
    narrow_.Reserve(num_rows * lanes);
  } else {
    values_.Reserve(num_trees_ * num_rows * lanes);
  }
}

void RoundedDerivatives::Write(int64_t first, int64_t count, const Derivatives& derivatives,
                               const float* weights) {
  const HistogramLayout layout = stored_;
  const int64_t outputs = layout.outputs, stride = outputs * num_trees_, lanes = layout.lanes();
  for (int tree = 0; tree < num_trees_; ++tree) {
    thread_local Buffer<float> scratch;
    float* out = rounds_at_once_ ? scratch.Reserve(count * lanes) : Values(tree) + first * lanes;
    const float* g = derivatives.gradients + tree * outputs;
    const float* h = derivatives.hessians + tree * outputs;
    const float* cross = derivatives.cross;
    WidelyVectorised([=] {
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
    NoteMaxima(tree, out, count);
    if (rounds_at_once_) RoundNarrow(out, first, count);
  }
}

// Magnitudes order as their bits do, and NaN comes out on top.
void RoundedDerivatives::NoteMaxima(int tree, const float* values, int64_t count) {
  const int lanes = stored_.lanes();
  thread_local std::vector<int32_t> tile;
  tile.assign(TileSize(lanes), 0);
  ForEachTiled(0, count * lanes, lanes, [values, top = tile.data()](int64_t i, int64_t j) {
    int32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    top[j] = std::max(top[j], bits & INT32_MAX);
  });
  WidelyVectorised([lanes, size = Size(tile), top = tile.data()]() {
    for (int64_t rows = size / lanes; rows > 1; rows -= rows / 2) {
      const int32_t* upper = top + (rows - rows / 2) * lanes;
      for (int64_t j = 0; j < rows / 2 * lanes; ++j) top[j] = std::max(top[j], upper[j]);
    }
  });
  std::lock_guard<std::mutex> lock(mutex_);
  int32_t* maxima = &maxima_[tree * lanes];
  for (int lane = 0; lane < lanes; ++lane) maxima[lane] = std::max(maxima[lane], tile[lane]);
}

// Powers of two, so that scaling is exact; no smaller than the least normal float.
bool RoundedDerivatives::SetQuanta(const std::vector<double>& maxima, int bits, int hessian_bits) {
  std::vector<double> quanta;
  for (double maximum : maxima) {
    const int exponent = std::ilogb(std::max<double>(maximum, FLT_MIN)) + 1;
    const int own = Size(quanta) == stored_.hessian() ? hessian_bits : bits;
    quanta.push_back(std::max<double>(std::ldexp(1.0, exponent - own), FLT_MIN));
  }
  if (quanta == quanta_) return false;
  quanta_ = quanta;
  scales_ = Tile<float>(stored_.lanes(), [&](int64_t lane) { return 1 / quanta_[lane]; });
  floors_ = Tile<float>(stored_.lanes(),
                        [&](int64_t lane) { return std::max(Floor(stored_, lane), -32767.0); });
  return true;
}

// `values` are those of `count` rows from `first`: at most 16,384 if there are two lanes.
void RoundedDerivatives::RoundNarrow(const float* values, int64_t first, int64_t count) {
  const int lanes = stored_.lanes();
  int16_t* out = narrow_.data() + first * lanes;
  ForEachTiled(0, count * lanes, lanes,
               [values, out, scale = scales_.data(), floor = floors_.data()](int64_t i, int64_t j) {
                 // In this order NaN becomes the floor.
                 const float steps = std::max(floor[j], RoundToInteger(values[i] * scale[j]));
                 out[i] = static_cast<int16_t>(static_cast<int>(std::min(steps, 32767.f)));
               });
  WidelyVectorised([&] {
    blur_ += lanes == 2 ? Blur<int32_t>(out, count, Constant<1>(), Constant<2>())
                        : Blur<int64_t>(out, count, stored_.outputs, lanes);
  });
}

void RoundedDerivatives::RoundWide() {
  const int lanes = stored_.lanes();
  const auto quanta = Tile<double>(lanes, [&](int64_t lane) { return quanta_[lane]; });
  const auto scales = Tile<double>(lanes, [&](int64_t lane) { return 1 / quanta_[lane]; });
  const auto floors = Tile<double>(lanes, [&](int64_t lane) { return Floor(stored_, lane); });
  ParallelBlocks(num_rows_ * lanes, BlockSize(lanes), [&](int64_t first, int64_t count) {
    ForEachTiled(first, count, lanes,
                 [values = Values(tree_), quantum = quanta.data(), scale = scales.data(),
                  floor = floors.data()](int64_t i, int64_t j) {
                   const double steps = std::max(RoundToInteger(values[i] * scale[j]), floor[j]);
                   values[i] = static_cast<float>(steps * quantum[j]);
                 });
  });
}

void RoundedDerivatives::Round(int tree, double total_rows, Reducer& reducer,
                               const std::function<void()>& repeat_pass) {
  const int lanes = stored_.lanes();
  tree_ = tree;
  std::vector<double> maxima;
  for (int32_t bits : Span<int32_t>(maxima_).Slice(tree * lanes, (tree + 1) * lanes)) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    maxima.push_back(std::isnan(value) ? kInfinity : value);
  }
  // Should the grid stay as it was, the pass has measured the blur already, which spares a
  // reduction.
  maxima.insert(maxima.end(), {static_cast<double>(blur_), rounds_at_once_ ? 0.0 : 1.0});
  reducer.Combine(maxima, lanes);
  const double blur = maxima[lanes];
  const bool all_have_blur = maxima[lanes + 1] == 0;
  maxima.resize(lanes);
  for (double maximum : maxima) {
    Require(std::isfinite(maximum),
            "A gradient or Hessian is NaN or beyond float32's range. Check the loss and the scale "
            "of the labels, or lower the learning rate.");
  }
  is_narrow_ = MayBeNarrow(total_rows);
  if (is_narrow_) {
    const bool has_moved = SetQuanta(maxima, kNarrowBits, kNarrowBits);
    if (has_moved && rounds_at_once_) repeat_pass();
    if (!rounds_at_once_) {
      blur_ = 0;
      narrow_.Reserve(num_rows_ * lanes);
      ParallelBlocks(num_rows_, BlockSize(lanes) / lanes, [&](int64_t first, int64_t count) {
        RoundNarrow(wide() + first * lanes, first, count);
      });
    }
    is_narrow_ =
        (all_have_blur && !has_moved ? blur : reducer.Total(static_cast<double>(blur_))) <= 0;
  }
  // A tag takes as many bits as a count has, and so does the room for a sum to grow.
  const int count_bits = std::ilogb(total_rows + 2) + 1, beside_tag = 52 - 2 * count_bits;
  const bool tagged = counted_ && stored_.outputs == 1 && allow_narrow_ &&
                      beside_tag >= (is_narrow_ ? kNarrowBits : kFewestWideBits);
  if (!is_narrow_) {
    if (std::exchange(rounds_at_once_, false)) repeat_pass();
    SetQuanta(maxima, 52 - count_bits, tagged ? beside_tag : 52 - count_bits);
    RoundWide();
  }
  summed_.counted = counted_ && !tagged;
  summed_.tag = tagged ? CountTag{std::ldexp(quanta_[1], -count_bits), count_bits} : CountTag{};
}

}  // namespace tfbt
