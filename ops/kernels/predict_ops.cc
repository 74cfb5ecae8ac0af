// Prediction. An ensemble is checked and prepared once, and then shared by any number of callers.
#include "core/forest.h"
#include "kernels/arguments.h"
#include "kernels/handles.h"

namespace tfbt {
namespace {

struct Predictor : Resource {
  Predictor(Forest forest, std::vector<double> bias)
      : forest(std::move(forest)), bias(std::move(bias)) {}
  const Forest forest;
  const std::vector<double> bias;
};

void Create(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const std::vector<double> bias = call.Copy<double>("bias");
  Forest forest(ReadEnsemble(call, kinds, Size(bias)), kinds, Size(bias));
  OutputHandle(call, std::make_shared<Predictor>(std::move(forest), bias));
}
const Op<Create> create({"TfbtPredictorCreate",
                         Specs{"kinds: int32", "bias: double"} + EnsembleSpec(),
                         {"handle: int64"},
                         {},
                         true});

Batch ReadRows(Call& call, const Forest& forest, int64_t num_trees) {
  Require(num_trees >= 0 && num_trees <= forest.num_trees(), "Asked for ", num_trees,
          " trees of an ensemble of ", forest.num_trees(), ".");
  const Batch batch = ReadBatch(call);
  batch.Check(forest.bins().kinds());
  return batch;
}

// Uses as many trees as there are tree_weights.
void Predict(Call& call) {
  const auto predictor = InputHandle<Predictor>(call);
  const Forest& forest = predictor->forest;
  const Span<float> weights = call.Vector<float>("tree_weights");
  const Batch batch = ReadRows(call, forest, weights.size());
  forest.Predict(batch, predictor->bias, weights,
                 call.Output<double>("logits", {batch.num_rows, forest.num_outputs()}));
}
const Op<Predict> predict({"TfbtPredict",
                           Specs{"handle: int64", "tree_weights: float"} + BatchSpec() +
                               ThreadsSpec(),
                           {"logits: double"},
                           {},
                           true});

void PredictLeaves(Call& call) {
  const auto predictor = InputHandle<Predictor>(call);
  const int num_trees = call.Scalar<int32_t>("num_trees");
  const Batch batch = ReadRows(call, predictor->forest, num_trees);
  predictor->forest.FindLeaves(batch, num_trees,
                               call.Output<int32_t>("leaves", {batch.num_rows, num_trees}));
}
const Op<PredictLeaves> predict_leaves({"TfbtPredictLeaves",
                                        Specs{"handle: int64", "num_trees: int32"} + BatchSpec() +
                                            ThreadsSpec(),
                                        {"leaves: int32"},
                                        {},
                                        true});

}  // namespace
}  // namespace tfbt
