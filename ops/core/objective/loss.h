// The common losses with their first and second derivatives, fused.
#pragma once

#include <string>

#include "core/base/span.h"

namespace tfbt {

// For a block of rows, before weighting.
struct Derivatives {
  const float* gradients;  // [rows, outputs]
  const float* hessians;   // [rows, outputs]: the diagonal.
  const float* cross;      // [rows, outputs (outputs - 1) / 2]: the upper triangle; null for zeros.
};

// Losses are per example as in Keras: where each output has a label, the mean over the outputs.
class Loss {
 public:
  // The names, with their parameters:
  //   squared, logistic, softmax, gamma
  //   tweedie   the power, 1 for Poisson
  //   pinball   a quantile per output, then for each what is added to residuals in the curvature
  //   normal    the least residual that the derivatives see; the outputs are a mean and a log scale
  //   aft_normal, aft_logistic, aft_extreme   the scale of the logarithm of the time
  Loss(const std::string& name, int num_outputs, Span<double> parameters);

  // A class index for softmax, one label for normal, a time and an event flag for the aft losses,
  // and otherwise a label per output.
  int label_width() const { return is_timed() ? 2 : losses_per_row(); }
  // Whether all rows may have far to go together, even from the best constant: a scale keeps
  // falling long after the splits that it follows.
  bool moves_without_splits() const { return kind_ == Kind::kNormal; }
  void CheckLabels(Span<double> labels) const;  // Any of them, such as the least and the greatest.
  void CheckRows(Span<double> labels) const;

  // Returns the weighted sum of the rows' losses; `weights` may be null. `derivatives` points into
  // storage of the calling thread, valid until its next call.
  double Evaluate(const double* logits, const double* labels, const float* weights, int64_t count,
                  bool full_hessian, Derivatives* derivatives) const;

 private:
  enum class Kind {
    kSquared,
    kLogistic,
    kTweedie,
    kGamma,
    kPinball,
    kSoftmax,  // From here on, a row has one loss.
    kNormal,
    kAftNormal,
    kAftLogistic,
    kAftExtreme
  };
  bool is_timed() const { return kind_ >= Kind::kAftNormal; }
  int losses_per_row() const { return kind_ >= Kind::kSoftmax ? 1 : num_outputs_; }

  Kind kind_;
  int num_outputs_;
  std::vector<double> parameters_;
};

}  // namespace tfbt
