// Prediction. An ensemble is checked and prepared once, and then shared by any number of callers.
#include <list>
#include <mutex>

#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/predict/forest.h"
#include "kernels/arguments.h"
#include "kernels/framework/handles.h"

namespace tfbt {
namespace {

struct Predictor : Resource {
  Predictor(Forest forest, std::vector<double> bias)
      : forest(std::move(forest)), bias(std::move(bias)) {}
  const Forest forest;
  const std::vector<double> bias;
};

std::shared_ptr<Predictor> Prepare(Call& call) {
  const std::vector<Kind> kinds = ReadKinds(call);
  const std::vector<double> bias = call.Copy<double>("bias");
  Forest forest(ReadEnsemble(call, kinds, Size(bias)), kinds, Size(bias));
  return std::make_shared<Predictor>(std::move(forest), bias);
}

void Create(Call& call) { OutputHandle(call, Prepare(call)); }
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

// Uses as many trees as there are weights.
void WriteLogits(Call& call, const Predictor& predictor, Span<float> weights) {
  const Forest& forest = predictor.forest;
  const Batch batch = ReadRows(call, forest, weights.size());
  forest.Predict(batch, predictor.bias, weights,
                 call.Output<double>("logits", {batch.num_rows, forest.num_outputs()}));
}

void Predict(Call& call) {
  WriteLogits(call, *InputHandle<Predictor>(call), call.Vector<float>("tree_weights"));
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

// A SavedModel cannot hold a handle, so it passes its ensemble with every call, and a digest by
// which the prepared form is found again. Those used least recently make way for new ones.
std::shared_ptr<Predictor> FindOrPrepare(Call& call) {
  constexpr size_t kMostKept = 32;
  struct Cache {
    std::mutex mutex;
    std::list<std::pair<int64_t, std::shared_ptr<Predictor>>> entries;
  };
  static Cache* cache = new Cache;  // Never destroyed: calls may run while the process exits.
  auto& entries = cache->entries;
  const int64_t digest = call.Scalar<int64_t>("digest");
  {
    std::lock_guard<std::mutex> lock(cache->mutex);
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      if (entry->first != digest) continue;
      entries.splice(entries.begin(), entries, entry);
      return entry->second;
    }
  }
  const auto predictor = Prepare(call);  // Outside the lock, so that other models go on serving.
  std::lock_guard<std::mutex> lock(cache->mutex);
  entries.emplace_front(digest, predictor);
  if (entries.size() > kMostKept) entries.pop_back();
  return predictor;
}

void Serve(Call& call) { WriteLogits(call, *FindOrPrepare(call), call.Vector<float>("weights")); }
const Op<Serve> serve({"TfbtServe",
                       Specs{"digest: int64", "kinds: int32", "bias: double"} + EnsembleSpec() +
                           BatchSpec() + ThreadsSpec(),
                       {"logits: double"}});

}  // namespace
}  // namespace tfbt
