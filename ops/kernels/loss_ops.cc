// Stateless ops that give a loss and its derivatives, or metrics.
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/span.h"
#include "core/base/threads.h"
#include "core/objective/lambdarank.h"
#include "core/objective/loss.h"
#include "core/objective/survival.h"
#include "core/tree/histogram.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

// The derivatives are per row and unweighted; total_loss is the weighted sum.
void Derive(Call& call) {
  const Span<double> logits = call.Input<double>("logits", {Call::kAny, Call::kAny});
  const int64_t num_rows = call.Dim("logits", 0), outputs = call.Dim("logits", 1);
  CheckOutputs(outputs);
  const Loss loss(call.Choice("loss"), outputs, call.Vector<double>("loss_parameters"));
  const int64_t width = loss.label_width();
  const Span<double> labels = call.Input<double>("labels", {num_rows, width});
  loss.CheckRows(labels);
  const Span<float> weights = ReadWeights(call, num_rows);
  float* gradients = call.Output<float>("gradients", {num_rows, outputs});
  float* hessians = call.Output<float>("hessians", {num_rows, outputs});
  constexpr int64_t kBlockRows = 1024;
  std::vector<double> sums(CeilDiv(num_rows, kBlockRows));
  ParallelBlocks(num_rows, kBlockRows, [&](int64_t first, int64_t count) {
    Derivatives block;
    sums[first / kBlockRows] =
        loss.Evaluate(&logits[first * outputs], &labels[first * width],
                      weights.empty() ? nullptr : &weights[first], count, false, &block);
    std::copy_n(block.gradients, count * outputs, gradients + first * outputs);
    std::copy_n(block.hessians, count * outputs, hessians + first * outputs);
  });
  *call.Output<double>("total_loss", {}) = std::accumulate(sums.begin(), sums.end(), 0.0);
}
const Op<Derive> derive({"TfbtDerivatives",
                         Specs{"logits: double", "labels: double", "example_weights: float",
                               "loss_parameters: double"} +
                             ThreadsSpec(),
                         {"total_loss: double", "gradients: float", "hessians: float"},
                         {"loss: string"}});

void Rank(Call& call) {
  const Span<double> scores = call.Vector<double>("scores");
  LambdaRank(scores, call.Vector<double>("relevance"), call.Vector<int64_t>("query_splits"),
             call.Scalar<int32_t>("truncation"),
             call.Output<float>("gradients", {scores.size(), 1}),
             call.Output<float>("hessians", {scores.size(), 1}),
             call.Output<double>("losses", {scores.size()}));
}
const Op<Rank> rank({"TfbtLambdaRank",
                     Specs{"scores: double", "relevance: double", "query_splits: int64",
                           "truncation: int32"} +
                         ThreadsSpec(),
                     {"losses: double", "gradients: float", "hessians: float"}});

void DeriveCox(Call& call) {
  const Span<double> logits = call.Vector<double>("logits");
  const int64_t size = logits.size();
  *call.Output<double>("total_loss", {}) =
      Cox(logits, call.Input<double>("labels", {size, 2}), call.Vector<double>("weights"),
          call.Output<float>("gradients", {size, 1}), call.Output<float>("hessians", {size, 1}),
          call.Output<double>("log_hazards", {size}));
}
const Op<DeriveCox> cox(
    {"TfbtCox",
     Specs{"logits: double", "labels: double", "weights: double"} + ThreadsSpec(),
     {"total_loss: double", "gradients: float", "hessians: float", "log_hazards: double"}});

void Measure(Call& call) {
  const std::vector<Metric> metrics = ReadMetrics(call);
  ScoredRows rows;
  rows.logits = call.Input<double>("logits", {Call::kAny, Call::kAny});
  rows.num_rows = call.Dim("logits", 0), rows.num_outputs = call.Dim("logits", 1);
  rows.labels = call.Input<double>("labels", {rows.num_rows, Call::kAny});
  rows.weights = ReadWeights(call, rows.num_rows);
  rows.query_splits = call.Vector<int64_t>("query_splits");
  MeasureAll(metrics, rows, call.Output<double>("sums", {TotalSize(metrics)}));
}
const Op<Measure> measure({"TfbtMetrics",
                           Specs{"metrics: double", "logits: double", "labels: double",
                                 "example_weights: float", "query_splits: int64"} +
                               ThreadsSpec(),
                           {"sums: double"}});

}  // namespace
}  // namespace tfbt
