// Shapley values.
#include "core/base/span.h"
#include "core/predict/shap.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

// Uses as many trees as there are tree_weights.
void Explain(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const Span<double> bias = call.Vector<double>("bias");
  const Batch batch = ReadBatch(call);
  batch.Check(kinds);
  const Explainer explainer(ReadEnsemble(call, kinds, bias.size()),
                            call.Vector<float>("tree_weights"), kinds,
                            call.Vector<int32_t>("players"), bias.size());
  double* base = call.Output<double>("base", {bias.size()});
  for (int64_t k = 0; k < bias.size(); ++k) base[k] = bias[k] + explainer.expected()[k];
  explainer.Explain(
      batch,
      call.Output<double>("contributions", {batch.num_rows, explainer.num_players(), bias.size()}));
}
const Op<Explain> explain({"TfbtExplain",
                           Specs{"kinds: int32", "players: int32", "bias: double",
                                 "tree_weights: float"} +
                               EnsembleSpec() + BatchSpec() + ThreadsSpec(),
                           {"contributions: double", "base: double"}});

}  // namespace
}  // namespace tfbt
