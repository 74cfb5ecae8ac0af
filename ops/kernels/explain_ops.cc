// Shapley values.
#include "core/base/span.h"
#include "core/predict/background_shap.h"
#include "core/predict/shap.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

// Uses as many trees as there are tree_weights. The first rows may be a background for the rest.
// `base` is the mean by the covers, even then. Unless asked for, there are interactions for no
// rows.
void Explain(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const Span<double> bias = call.Vector<double>("bias");
  const Batch batch = ReadBatch(call);
  batch.Check(kinds);
  const int64_t num_background = call.Scalar<int64_t>("num_background"), outputs = bias.size();
  Require(num_background >= 0 && num_background <= batch.num_rows,
          "num_background must be from 0 to ", batch.num_rows, "; received ", num_background, ".");
  const Walks walks(ReadEnsemble(call, kinds, outputs), call.Vector<float>("tree_weights"), kinds,
                    call.Vector<int32_t>("players"), outputs);
  double* base = call.Output<double>("base", {outputs});
  for (int64_t k = 0; k < outputs; ++k) base[k] = bias[k] + walks.expected()[k];
  const int64_t rows = batch.num_rows - num_background, players = walks.num_players();
  const bool in_pairs = call.Scalar<bool>("with_interactions");
  double* pairs = call.Output<double>("interactions", {rows * in_pairs, players, players, outputs});
  const Credits out{call.Output<double>("contributions", {rows, players, outputs}),
                    in_pairs ? pairs : nullptr};
  num_background ? ExplainAgainst(walks, batch, num_background, out)
                 : ExplainByCovers(walks, batch, out);
}
const Op<Explain> explain({"TfbtExplain",
                           Specs{"kinds: int32", "players: int32", "bias: double",
                                 "tree_weights: float", "num_background: int64",
                                 "with_interactions: bool"} +
                               EnsembleSpec() + BatchSpec() + ThreadsSpec(),
                           {"contributions: double", "interactions: double", "base: double"}});

}  // namespace
}  // namespace tfbt
