#include "core/objective/loss.h"

#include <cmath>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/fast_math.h"
#include "core/base/simd.h"
#include "core/objective/survival.h"

namespace tfbt {
namespace {

constexpr double kLogRootOfTwoPi = 0.9189385332046727;

// Logits, gradients and Hessians are [rows, outputs]. A row has one loss, or one for each output.
struct Block {
  const double* __restrict logits;
  const double* __restrict labels;
  int64_t rows, outputs;
  float* __restrict gradients;
  float* __restrict hessians;
  double* __restrict losses;
};

void Squared(const Block b) {
  const double share = 1.0 / b.outputs;
  for (int64_t i = 0; i < b.rows * b.outputs; ++i) {
    const double residual = b.logits[i] - b.labels[i];
    b.gradients[i] = static_cast<float>(2 * share * residual);
    b.hessians[i] = static_cast<float>(2 * share);
    b.losses[i] = share * residual * residual;
  }
}

void Logistic(const Block b) {
  const float share = 1.f / b.outputs;
  for (int64_t i = 0; i < b.rows * b.outputs; ++i) {
    const float z = static_cast<float>(b.logits[i]), y = static_cast<float>(b.labels[i]);
    // Working from the less likely class keeps the digits of a confident prediction.
    const float odds = ExpOfNegative(-std::abs(z)), unlikely = odds / (1 + odds);
    const float label = z >= 0 ? 1 - y : y;
    b.gradients[i] = (z >= 0 ? share : -share) * (label - unlikely);
    b.hessians[i] = share * unlikely * (1 - unlikely);
    b.losses[i] = share * (Log1pOfFraction(odds) + std::abs(z) * label);
  }
}

void Softmax(const Block b, float* cross) {
  const int64_t width = b.outputs;
  for (int64_t i = 0; i < b.rows; ++i) {
    const double* z = b.logits + i * width;
    double top = z[0];
    for (int64_t k = 1; k < width; ++k) top = std::max(top, z[k]);
    for (int64_t k = 0; k < width; ++k) b.gradients[i * width + k] = static_cast<float>(z[k] - top);
    b.losses[i] = top - z[static_cast<int64_t>(b.labels[i])];
  }
  for (int64_t i = 0; i < b.rows * width; ++i) b.gradients[i] = ExpOfNegative(b.gradients[i]);
  for (int64_t i = 0; i < b.rows; ++i) {
    float *p = b.gradients + i * width, *h = b.hessians + i * width;
    const int64_t label = static_cast<int64_t>(b.labels[i]);
    float others = 0;
    for (int64_t k = 0; k < width; ++k) others += k == label ? 0 : p[k];
    const double sum = double{others} + p[label];
    const float inverse = static_cast<float>(1 / sum);
    b.losses[i] += std::log(sum);
    for (int64_t k = 0; k < width; ++k) {
      p[k] *= inverse;
      h[k] = p[k] * (1 - p[k]);
    }
    for (int64_t k = 0; cross != nullptr && k < width; ++k) {
      for (int64_t j = k + 1; j < width; ++j) *cross++ = -p[k] * p[j];
    }
    // 1 - p, without the cancellation.
    h[label] = p[label] * others * inverse;
    p[label] = -others * inverse;
  }
}

void Tweedie(const Block b, double power) {
  const double share = 1.0 / b.outputs, low = 1 - power, high = 2 - power;
  for (int64_t i = 0; i < b.rows * b.outputs; ++i) {
    const double z = b.logits[i];
    const double seen = b.labels[i] * (low == 0 ? 1 : std::exp(low * z));
    const double expected = std::exp(high * z);
    b.gradients[i] = static_cast<float>(share * (expected - seen));
    b.hessians[i] = static_cast<float>(share * (high * expected - low * seen));
    b.losses[i] = share * (expected / high - seen * (low == 0 ? z : 1 / low));
  }
}

// Half the deviance. The curvature is the mean of the observed one and the expected one, which
// makes a lone row's step nearly the logarithm of its ratio, and never more than 2.
void Gamma(const Block b) {
  const double share = 1.0 / b.outputs;
  for (int64_t i = 0; i < b.rows * b.outputs; ++i) {
    const double log_ratio = std::log(b.labels[i]) - b.logits[i], ratio = std::exp(log_ratio);
    b.gradients[i] = static_cast<float>(share * (1 - ratio));
    b.hessians[i] = static_cast<float>(share * (1 + ratio) / 2);
    b.losses[i] = share * (ratio - log_ratio - 1);
  }
}

// The log scale's curvature is such a mean too, times `kLag`: a scale that kept up with the mean
// would soon trust the rows that happen to be fitted well. Without `least`, the scale of labels
// that are fitted exactly would shrink for ever, and their curvature would drown that of all
// others.
void Normal(const Block b, double least) {
  constexpr double kLag = 2;
  for (int64_t i = 0; i < b.rows; ++i) {
    const double log_scale = b.logits[2 * i + 1], inverse = std::exp(-log_scale);
    const double z = (b.logits[2 * i] - b.labels[i]) * inverse;
    const double square = z * z + (least * inverse) * (least * inverse);
    b.gradients[2 * i] = static_cast<float>(z * inverse);
    b.hessians[2 * i] = static_cast<float>(inverse * inverse);
    b.gradients[2 * i + 1] = static_cast<float>(1 - square);
    b.hessians[2 * i + 1] = static_cast<float>((1 + square) * kLag);
    b.losses[i] = z * z / 2 + log_scale + kLogRootOfTwoPi;
  }
}

// Minus the logarithm of a standard density at z or, without an event, of the mass above z.
struct Surprise {
  double value, slope, curvature;
};

Surprise OfNormal(double z, bool is_event) {
  const double of_density = z * z / 2 + kLogRootOfTwoPi;
  if (is_event) return {of_density, z, 1};
  if (z > 30) {  // The mass underflows soon after, and a continued fraction is exact by now.
    const double excess = 1 / (z + 2 / (z + 3 / (z + 4 / (z + 5 / z))));
    return {of_density + std::log(z + excess), z + excess, (z + excess) * excess};
  }
  const double mass = std::erfc(z * M_SQRT1_2) / 2, hazard = std::exp(-of_density) / mass;
  return {-std::log(mass), hazard, hazard * (hazard - z)};
}

Surprise OfLogistic(double z, bool is_event) {
  const double odds = std::exp(-std::abs(z)), below = (z >= 0 ? 1 : odds) / (1 + odds);
  const double of_mass = std::max(z, 0.0) + std::log1p(odds);
  const double density = odds / (1 + odds) / (1 + odds);
  if (is_event) return {2 * of_mass - z, 2 * below - 1, 2 * density};
  return {of_mass, below, density};
}

Surprise OfExtreme(double z, bool is_event) {
  constexpr double kMost = 40;  // From here the loss goes on as a line, and so stays finite.
  const double hazard = std::exp(std::min(z, kMost));
  return {hazard * (1 + std::max(z - kMost, 0.0)) - is_event * z, hazard - is_event, hazard};
}

// The logarithm of the time is the logit, plus `scale` times a standard variable.
template <Surprise (*kOf)(double, bool)>
void Aft(const Block b, double scale) {
  const double log_scale = std::log(scale);
  for (int64_t i = 0; i < b.rows; ++i) {
    const double time = b.labels[2 * i], log_time = std::log(time);
    const bool is_event = b.labels[2 * i + 1] != 0;
    const Surprise s = time > 0 ? kOf((log_time - b.logits[i]) / scale, is_event) : Surprise{};
    b.gradients[i] = static_cast<float>(-s.slope / scale);
    b.hessians[i] = static_cast<float>(s.curvature / scale / scale);
    b.losses[i] = s.value + (is_event ? log_time + log_scale : 0);
  }
}

// The pinball loss has no curvature. Its stand-in makes a lone row's step equal its residual, as
// in iteratively reweighted least squares; the gradient, and so the fixed point, is the true one.
void Pinball(const Block b, const double* quantiles, const double* smoothing) {
  const double share = 1.0 / b.outputs;
  for (int64_t i = 0, at = 0; i < b.rows; ++i) {
    for (int64_t k = 0; k < b.outputs; ++k, ++at) {
      const double residual = b.logits[at] - b.labels[at];
      const double slope = share * (residual < 0 ? -quantiles[k] : 1 - quantiles[k]);
      b.gradients[at] = static_cast<float>(slope);
      b.hessians[at] = static_cast<float>(std::abs(slope) / (std::abs(residual) + smoothing[k]));
      b.losses[at] = slope * residual;
    }
  }
}

}  // namespace

Loss::Loss(const std::string& name, int num_outputs, Span<double> parameters)
    : num_outputs_(num_outputs), parameters_(parameters.begin(), parameters.end()) {
  int64_t expected = 0;
  if (name == "squared") {
    kind_ = Kind::kSquared;
  } else if (name == "logistic") {
    kind_ = Kind::kLogistic;
  } else if (name == "softmax") {
    kind_ = Kind::kSoftmax;
  } else if (name == "tweedie") {
    kind_ = Kind::kTweedie, expected = 1;
  } else if (name == "pinball") {
    kind_ = Kind::kPinball, expected = 2 * num_outputs;
  } else if (name == "gamma") {
    kind_ = Kind::kGamma;
  } else if (name == "normal") {
    kind_ = Kind::kNormal, expected = 1;
  } else if (name == "aft_normal") {
    kind_ = Kind::kAftNormal, expected = 1;
  } else if (name == "aft_logistic") {
    kind_ = Kind::kAftLogistic, expected = 1;
  } else if (name == "aft_extreme") {
    kind_ = Kind::kAftExtreme, expected = 1;
  } else {
    Fail("There is no native loss named '", name, "'.");
  }
  Require(parameters.size() == expected, "The ", name, " loss takes ", expected,
          " parameters; received ", parameters.size(), ".");
  for (double value : parameters) {
    Require(value > 0 && std::isfinite(value), "Loss parameters must be positive and finite.");
  }
  Require(kind_ != Kind::kTweedie || (parameters[0] >= 1 && parameters[0] < 2),
          "The Tweedie power must be in [1, 2).");
  Require(kind_ < Kind::kNormal || num_outputs == (is_timed() ? 1 : 2), "The ", name,
          " loss cannot have ", num_outputs, " outputs.");
}

void Loss::CheckLabels(Span<double> labels) const {
  for (double label : labels) {
    Require(std::isfinite(label), "labels must be finite; received ", label, ".");
    Require(kind_ != Kind::kSoftmax || (label >= 0 && label < num_outputs_),
            "labels must be class indices below ", num_outputs_, "; received ", label, ".");
    Require(!is_timed() || label >= 0, "labels must not be negative; received ", label, ".");
    Require(kind_ != Kind::kGamma || label > 0, "labels must be positive; received ", label, ".");
  }
}

void Loss::CheckRows(Span<double> labels) const {
  CheckLabels(labels);
  if (!is_timed()) return;
  CheckTimesAndEvents(labels);
  for (int64_t i = 0; i < labels.size(); i += 2) {
    Require(labels[i] > 0 || labels[i + 1] == 0, "The time of an event must be above 0.");
  }
}

double Loss::Evaluate(const double* logits, const double* labels, const float* weights,
                      int64_t count, bool full_hessian, Derivatives* derivatives) const {
  thread_local Buffer<float> gradients, hessians, cross_terms;
  thread_local Buffer<double> losses;
  const int64_t outputs = num_outputs_, width = losses_per_row();
  const Block block{logits,
                    labels,
                    count,
                    outputs,
                    gradients.Reserve(count * outputs),
                    hessians.Reserve(count * outputs),
                    losses.Reserve(count * width)};
  float* cross = nullptr;
  if (full_hessian && kind_ == Kind::kSoftmax) {
    cross = cross_terms.Reserve(count * outputs * (outputs - 1) / 2);
  }
  *derivatives = {block.gradients, block.hessians, cross};
  double total = 0;
  WidelyVectorised([&] {
    switch (kind_) {
      case Kind::kSquared:
        Squared(block);
        break;
      case Kind::kLogistic:
        Logistic(block);
        break;
      case Kind::kSoftmax:
        Softmax(block, cross);
        break;
      case Kind::kTweedie:
        Tweedie(block, parameters_[0]);
        break;
      case Kind::kPinball:
        Pinball(block, parameters_.data(), &parameters_[outputs]);
        break;
      case Kind::kGamma:
        Gamma(block);
        break;
      case Kind::kNormal:
        Normal(block, parameters_[0]);
        break;
      case Kind::kAftNormal:
        Aft<OfNormal>(block, parameters_[0]);
        break;
      case Kind::kAftLogistic:
        Aft<OfLogistic>(block, parameters_[0]);
        break;
      case Kind::kAftExtreme:
        Aft<OfExtreme>(block, parameters_[0]);
        break;
    }
    for (int64_t i = 0; weights != nullptr && i < count; ++i) {
      for (int64_t k = 0; k < width; ++k) block.losses[i * width + k] *= weights[i];
    }
    total = OrderedSum(block.losses, count * width);
  });
  return total;
}

}  // namespace tfbt
