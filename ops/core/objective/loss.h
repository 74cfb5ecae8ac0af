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

// Losses are per example as in Keras: but for softmax, the mean over the outputs.
class Loss {
 public:
  // name: squared, logistic, softmax, tweedie (parameters: the power, 1 for Poisson) or pinball
  // (parameters: a quantile per output, then for each what is added to residuals in the curvature).
  Loss(const std::string& name, int num_outputs, Span<double> parameters);

  // A softmax label is a class index; other losses have a label per output.
  int label_width() const { return kind_ == Kind::kSoftmax ? 1 : num_outputs_; }
  void CheckLabels(Span<double> labels) const;

  // Returns the weighted sum of the rows' losses; `weights` may be null. `derivatives` points into
  // storage of the calling thread, valid until its next call.
  double Evaluate(const double* logits, const double* labels, const float* weights, int64_t count,
                  bool full_hessian, Derivatives* derivatives) const;

 private:
  enum class Kind { kSquared, kLogistic, kSoftmax, kTweedie, kPinball };
  Kind kind_;
  int num_outputs_;
  std::vector<double> parameters_;
};

}  // namespace tfbt
