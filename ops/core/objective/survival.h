// The loss and the metric that compare each event with the rows that outlast it.
#pragma once

#include "core/objective/metric.h"

namespace tfbt {

// labels: [rows, 2], a time of 0 or more, and 1 for an event or 0 if the row is censored.
void CheckTimesAndEvents(Span<double> labels);

// Minus the log of Cox's partial likelihood, with Efron's rule for ties, as a weighted sum. Risk
// sets are counted in rows of the mean weight.
//
// The rows must be in order of time, and the order of tied ones changes no bit of the result. The
// derivatives are by row, and not weighted. The curvature is a row's expected number of events,
// which bounds the true one. `log_hazards` gets the log of the cumulative hazard of a logit of 0 at
// each row's time. `weights` may be empty.
double Cox(Span<double> logits, Span<double> labels, Span<double> weights, float* gradients,
           float* hessians, double* log_hazards);

// Harrell's C, where a higher logit times `sign` stands for an earlier event; 0 without a pair.
double Concordance(const ScoredRows& rows, double sign);

}  // namespace tfbt
