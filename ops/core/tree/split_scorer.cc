#include "core/tree/split_scorer.h"

#include <algorithm>
#include <cmath>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/simd.h"

namespace tfbt {
namespace {

double Shrink(double gradient, double l1) { return std::max(std::abs(gradient) - l1, 0.0); }

// Adds each candidate's squared left and right sums over some lanes, times `factor`.
void AddSquares(const Candidates& left, const double* total, int begin, int end, double factor,
                double* __restrict lefts, double* __restrict rights) {
  for (int lane = begin; lane < end; ++lane) {
    const double *sums = left.lane(lane), whole = total[lane];
    for (int64_t i = 0; i < left.size; ++i) {
      lefts[i] += factor * sums[i] * sums[i];
      rights[i] += factor * (whole - sums[i]) * (whole - sums[i]);
    }
  }
}

}  // namespace

SplitScorer::SplitScorer(const HistogramLayout& layout, const Regularisation& regularisation)
    : layout_(layout), regularisation_(regularisation) {
  const Regularisation& r = regularisation;
  layout.Check();
  for (double value : {r.l1, r.l2, r.tree_complexity, r.min_node_weight, r.dead_node_threshold}) {
    Require(value >= 0 && std::isfinite(value),
            "Regularisation must be finite and not negative; received ", value, ".");
  }
  Require(r.max_step > 0, "max_step must be positive; received ", r.max_step, ".");
  Require(r.min_examples == 1 || (r.min_examples > 1 && (layout.counted || layout.tag)),
          "min_examples_per_leaf must be at least 1; received ", r.min_examples, ".");
  Require(layout.num_cross() == 0 || r.l1 == 0, "l1 cannot be combined with a full Hessian.");
}

// The last terms matter only without l2, to a Hessian that is zero or lost in cancellation.
double SplitScorer::Ridge(double hessian) const {
  return regularisation_.l2 + 1e-14 * std::abs(hessian) + 1e-100;
}

void SplitScorer::Solve(const double* sums, double* values) const {
  if (layout_.num_cross() > 0) {
    SolveFull(sums, values);
  } else {
    for (int k = 0; k < layout_.outputs; ++k) {
      const double hessian = std::max(sums[layout_.hessian() + k], 0.0);
      const double gradient = std::copysign(Shrink(sums[k], regularisation_.l1), sums[k]);
      values[k] = -gradient / (hessian + Ridge(hessian));
    }
  }
  for (int k = 0; k < layout_.outputs; ++k) {
    values[k] = std::clamp(values[k], -regularisation_.max_step, regularisation_.max_step);
  }
}

// Gaussian elimination on the upper triangle. An output that the earlier ones already determine
// (the last class of a softmax, without l2) keeps the value 0. `values` may be null.
double SplitScorer::SolveFull(const double* sums, double* values) const {
  const int64_t size = layout_.outputs, width = size + 1;  // The last column is the gradient.
  thread_local Buffer<double> storage;
  double* matrix = storage.Reserve(size * width);
  const double* cross = sums + layout_.cross();
  for (int64_t k = 0; k < size; ++k) {
    matrix[k * width + k] = sums[layout_.hessian() + k] + regularisation_.l2;
    for (int64_t j = k + 1; j < size; ++j) matrix[k * width + j] = *cross++;
    matrix[k * width + size] = sums[k];
  }
  constexpr double kNoise = 1e-5;  // Of float32 derivatives, after elimination.
  double score = 0;
  for (int64_t k = 0; k < size; ++k) {
    double* __restrict pivot = matrix + k * width;
    if (!(pivot[k] > kNoise * std::abs(sums[layout_.hessian() + k]) + 1e-100)) pivot[k] = kInfinity;
    const double inverse = 1 / pivot[k];
    score += pivot[size] * pivot[size] * inverse;
    for (int64_t i = k + 1; i < size; ++i) {
      double* __restrict row = matrix + i * width;
      const double factor = pivot[i] * inverse;
      for (int64_t j = i; j < width; ++j) row[j] -= factor * pivot[j];
    }
  }
  for (int64_t k = size - 1; values != nullptr && k >= 0; --k) {
    double sum = matrix[k * width + size];
    for (int64_t j = k + 1; j < size; ++j) sum += matrix[k * width + j] * values[j];
    values[k] = -sum / matrix[k * width + k];
  }
  return score;
}

void SplitScorer::DiagonalGains(const Candidates& left, const double* total,
                                double* __restrict gains) const {
  const double l1 = regularisation_.l1;
  std::fill_n(gains, left.size, 0);
  for (int k = 0; k < layout_.outputs; ++k) {
    const double *gradients = left.lane(k), *hessians = left.lane(layout_.hessian() + k);
    const double gradient = total[k], hessian = total[layout_.hessian() + k];
    const double ridge = Ridge(hessian);
    const double parent = Shrink(gradient, l1) * Shrink(gradient, l1) / (hessian + ridge);
    for (int64_t i = 0; i < left.size; ++i) {
      const double gl = Shrink(gradients[i], l1), gr = Shrink(gradient - gradients[i], l1);
      const double hl = std::max(hessians[i], 0.0) + ridge;
      const double hr = std::max(hessian - hessians[i], 0.0) + ridge;
      gains[i] += (gl * gl * hr + gr * gr * hl) / (hl * hr) - parent;
    }
  }
}

void SplitScorer::FullGains(const Candidates& left, const double* total, double* gains) const {
  const int used = layout_.used();
  std::vector<double> lefts(used), rights(used);
  const double parent = SolveFull(total, nullptr);
  for (int64_t i = 0; i < left.size; ++i) {
    for (int lane = 0; lane < used; ++lane) {
      lefts[lane] = left.lane(lane)[i];
      rights[lane] = total[lane] - lefts[lane];
    }
    gains[i] = SolveFull(lefts.data(), nullptr) + SolveFull(rights.data(), nullptr) - parent;
  }
}

void SplitScorer::RuleOut(const Candidates& left, const double* total,
                          double* __restrict gains) const {
  const Regularisation& r = regularisation_;
  const int64_t size = left.size;
  const auto demand = [&](int lane, double above) {
    const double *sums = left.lane(lane), whole = total[lane];
    for (int64_t i = 0; i < size; ++i) {
      gains[i] = std::min(sums[i], whole - sums[i]) > above ? gains[i] : -kInfinity;
    }
  };
  if (layout_.counted) demand(layout_.count(), r.min_examples - 0.5);
  const bool scalar = layout_.outputs == 1;
  if (const CountTag tag = layout_.tag) {
    const double *sums = left.lane(1), whole = tag.Untagged(total[1]), tags = total[1] - whole;
    const double fewest = r.min_examples * tag.unit, lightest = r.min_node_weight;
    for (int64_t i = 0; i < size; ++i) {
      const double weight = tag.Untagged(sums[i]), own = sums[i] - weight;
      const bool has_rows = std::min(own, tags - own) >= fewest;
      gains[i] = (has_rows & (std::min(weight, whole - weight) > lightest)) ? gains[i] : -kInfinity;
    }
  } else {
    demand(scalar ? layout_.hessian() : layout_.occupancy(), scalar ? r.min_node_weight : 0);
  }
  if (r.dead_node_threshold == 0 && (scalar || r.min_node_weight == 0)) return;

  thread_local Buffer<double> storage;
  double *gl = storage.Reserve(4 * size), *gr = gl + size, *hl = gr + size, *hr = hl + size;
  std::fill_n(gl, 4 * size, 0);
  if (r.dead_node_threshold > 0) AddSquares(left, total, 0, layout_.hessian(), 1, gl, gr);
  AddSquares(left, total, layout_.hessian(), layout_.cross(), 1, hl, hr);
  AddSquares(left, total, layout_.cross(), layout_.count(), 2, hl, hr);
  const double light = r.min_node_weight * r.min_node_weight;
  const double dead = r.dead_node_threshold * r.dead_node_threshold;
  for (int64_t i = 0; i < size; ++i) {
    const double weaker = std::min(std::max(gl[i], hl[i]), std::max(gr[i], hr[i]));
    gains[i] = ((std::min(hl[i], hr[i]) > light) & (weaker > dead)) ? gains[i] : -kInfinity;
  }
}

void SplitScorer::Gains(const Candidates& left, const double* total, double* gains) const {
  Vectorised([this, left, total, gains] {
    layout_.num_cross() > 0 ? FullGains(left, total, gains) : DiagonalGains(left, total, gains);
    RuleOut(left, total, gains);
  });
}

void SplitScorer::MonotoneGains(const Candidates& left, const double* total, Span<StepRange> ranges,
                                int direction, double* gains) const {
  Vectorised([this, left, total, ranges, direction, gains] {
    std::fill_n(gains, left.size, 0);
    for (int k = 0; k < layout_.outputs; ++k) {
      const double *gradients = left.lane(k), *hessians = left.lane(layout_.hessian() + k);
      const double gradient = total[k], hessian = total[layout_.hessian() + k];
      const auto fit = [l1 = regularisation_.l1, ridge = Ridge(hessian), range = ranges[k]](
                           double g, double h) {
        g = std::copysign(Shrink(g, l1), g);
        h = std::max(h, 0.0) + ridge;
        const double step = std::min(std::max(-g / h, range.low), range.high);
        return std::pair(step, -step * (2 * g + h * step));
      };
      const double parent = fit(gradient, hessian).second;
      for (int64_t i = 0; i < left.size; ++i) {
        const auto l = fit(gradients[i], hessians[i]);
        const auto r = fit(gradient - gradients[i], hessian - hessians[i]);
        const bool differs =
            direction == 0 ? l.first != r.first : direction * (r.first - l.first) > 0;
        gains[i] += differs ? l.second + r.second - parent : 0;
      }
    }
    for (int64_t i = 0; i < left.size; ++i) gains[i] = gains[i] != 0 ? gains[i] : -kInfinity;
    RuleOut(left, total, gains);
  });
}

bool SplitScorer::IsFeasible(const double* left, const double* total) const {
  std::vector<double> sums(left, left + layout_.used());
  double gain = 0;
  RuleOut({sums.data(), 1, 1}, total, &gain);
  return gain == 0;
}

}  // namespace tfbt
