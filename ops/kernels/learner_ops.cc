// Training. The handle holds only what can be rebuilt from the model and its data.
#include <cmath>
#include <mutex>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/boost/booster.h"
#include "kernels/arguments.h"
#include "kernels/framework/handles.h"
#include "kernels/framework/relay.h"
#include "kernels/learner_options.h"

namespace tfbt {
namespace {

constexpr int64_t kAny = Call::kAny;

struct Workspace : Resource {
  Workspace(LearnerStart start, const LearnerOptions& options)
      : learner(std::move(start), options, relay) {}
  ~Workspace() override { relay->Abandon(); }
  std::mutex mutex;
  const std::shared_ptr<Relay> relay = std::make_shared<Relay>();
  Learner learner;
  RoundUpdate update;  // Of the last boosting step.
  bool broken = false;
};

template <void (*kStep)(Call&, Workspace&)>
void WithWorkspace(Call& call) {
  const auto workspace = InputHandle<Workspace>(call);
  std::lock_guard<std::mutex> lock(workspace->mutex);
  // A step that fails may leave a tree half grown.
  Require(!workspace->broken, "An earlier step on this learner failed; create another.");
  workspace->broken = true;
  kStep(call, *workspace);
  workspace->broken = false;
}

template <void (*kStep)(Call&, Workspace&)>
struct WorkspaceOp : Op<WithWorkspace<kStep>> {
  WorkspaceOp(const std::string& name, const Specs& inputs, const Specs& outputs)
      : Op<WithWorkspace<kStep>>(
            {name, Specs{"handle: int64"} + inputs + ThreadsSpec(), outputs, {}, true}) {}
};

template <void (*kStep)(Call&, Learner&)>
void WithLearner(Call& call, Workspace& workspace) {
  Require(!workspace.relay->paused(), "This learner is waiting for a reduction.");
  kStep(call, workspace.learner);
}

template <void (*kStep)(Call&, Learner&)>
using LearnerOp = WorkspaceOp<WithLearner<kStep>>;

// offsets: where each feature's bins begin in a histogram, and where the last one's end.
void Create(Call& call) {
  LearnerStart start = ReadStart(call);
  const LearnerOptions options = ReadOptions(call, Size(start.bias));
  const auto workspace = std::make_shared<Workspace>(std::move(start), options);
  const std::vector<int64_t>& offsets = workspace->learner.bins().offsets();
  call.Output("offsets", {Size(offsets)}, offsets);
  OutputHandle(call, workspace);
}
const Op<Create> create({"TfbtLearnerCreate",
                         LearnerInputsSpec(),
                         {"handle: int64", "offsets: int64"},
                         LearnerChoicesSpec(),
                         true});

void Load(Call& call, Learner& learner) {
  const Batch batch = ReadBatch(call);
  Targets targets;
  targets.labels = call.Input<double>("labels", {batch.num_rows, kAny});
  targets.label_width = call.Dim("labels", 1);
  targets.weights = ReadWeights(call, batch.num_rows);
  targets.offsets = call.Input<double>("logit_offsets", {kAny, learner.num_outputs()});
  learner.Load(call.Scalar<int32_t>("row_set"), call.Scalar<int64_t>("num_rows"),
               call.Scalar<int64_t>("first_row"), batch, targets);
}
const LearnerOp<Load> load("TfbtLearnerLoad",
                           Specs{"row_set: int32", "num_rows: int64", "first_row: int64",
                                 "labels: double", "example_weights: float",
                                 "logit_offsets: double"} +
                               BatchSpec(),
                           {});

void HashRows(Call& call, Learner& learner) {
  learner.HashRows(
      reinterpret_cast<uint64_t*>(call.Output<int64_t>("hashes", {learner.NumRows(0)})));
}
const LearnerOp<HashRows> hash_rows("TfbtLearnerHashRows", {}, {"hashes: int64"});

void SetRowKeys(Call& call, Learner& learner) { learner.SetRowKeys(call.Vector<int64_t>("keys")); }
const LearnerOp<SetRowKeys> set_row_keys("TfbtLearnerSetRowKeys", {"keys: int64"}, {});

void Logits(Call& call, Learner& learner) {
  const int set = call.Scalar<int32_t>("row_set");
  learner.Logits(set, call.Vector<float>("tree_weights"), call.Scalar<bool>("for_training"),
                 call.Output<double>("logits", {learner.NumRows(set), learner.num_outputs()}));
}
const LearnerOp<Logits> logits("TfbtLearnerLogits",
                               {"row_set: int32", "tree_weights: float", "for_training: bool"},
                               {"logits: double"});

void TotalLoss(Call& call, Learner& learner) {
  *call.Output<double>("total_loss", {}) =
      learner.TotalLoss(call.Scalar<int32_t>("row_set"), call.Vector<float>("tree_weights"));
}
const LearnerOp<TotalLoss> total_loss("TfbtLearnerLoss", {"row_set: int32", "tree_weights: float"},
                                      {"total_loss: double"});

void SetDerivatives(Call& call, Learner& learner) {
  const auto matrix = [&](const char* name) {
    return call.Input<float>(name, {learner.NumRows(0), kAny});
  };
  learner.SetDerivatives(matrix("gradients"), matrix("hessians"), matrix("cross"));
}
const LearnerOp<SetDerivatives> set_derivatives(
    "TfbtLearnerSetDerivatives", {"gradients: float", "hessians: float", "cross: float"}, {});

Specs UpdateSpec() { return EnsembleSpec() + Specs{"finished: bool", "earlier_weights: float"}; }

void WriteUpdate(Call& call, const Learner& learner, const RoundUpdate& update) {
  WriteEnsemble(call, update.trees, learner.layout().outputs, update.first_node);
  *call.Output<bool>("finished", {}) = update.finished;
  call.Output("earlier_weights", {Size(update.earlier_weights)}, update.earlier_weights);
}

// If others hold part of the rows, `shared` is set. While `pending` has values, the caller then
// sums them over all holders, or takes their maxima, and calls again with the result as `combined`.
void Boost(Call& call, Workspace& workspace) {
  Relay& relay = *workspace.relay;
  const Span<double> combined = call.Vector<double>("combined");
  const float rate = call.Scalar<float>("learning_rate");
  if (!relay.paused()) {
    Require(combined.empty(), "combined must be empty, as no reduction is pending.");
    workspace.update = {};
    const auto step = [&workspace, rate] { workspace.update = workspace.learner.Boost(rate); };
    call.Scalar<bool>("shared") ? relay.Start(step) : step();
  } else {
    // An infinite maximum is the learner's to report.
    const auto is_sound = [&](double v) { return relay.is_max() ? v >= 0 : std::isfinite(v); };
    Require(std::all_of(combined.begin(), combined.end(), is_sound), "combined is not finite.");
    relay.Resume(combined);
  }
  relay.Read(call.Output<double>("pending", {relay.size()}));
  *call.Output<bool>("pending_is_max", {}) = relay.is_max();
  WriteUpdate(call, workspace.learner, workspace.update);
}
const WorkspaceOp<Boost> boost("TfbtLearnerBoost",
                               {"learning_rate: float", "shared: bool", "combined: double"},
                               UpdateSpec() + Specs{"pending: double", "pending_is_max: bool"});

void Accumulate(Call& call, Learner& learner) {
  double* histograms = call.Output<double>(
      "histograms", {learner.NumLeaves(), learner.bins().total_bins(), learner.layout().lanes()});
  *call.Output<double>("total_loss", {}) = learner.Accumulate(histograms);
}
const LearnerOp<Accumulate> accumulate("TfbtLearnerAccumulate", {},
                                       {"histograms: double", "total_loss: double"});

void Grow(Call& call, Learner& learner) {
  const Span<double> given = call.Input<double>(
      "histograms", {learner.NumLeaves(), learner.bins().total_bins(), learner.layout().lanes()});
  Buffer<double> storage;
  double* histograms = CheckedHistograms(given, storage);
  WriteUpdate(call, learner, learner.Grow(histograms, call.Scalar<float>("learning_rate")));
}
const LearnerOp<Grow> grow("TfbtLearnerGrow", {"histograms: double", "learning_rate: float"},
                           UpdateSpec());

void Finish(Call& call, Learner& learner) {
  WriteUpdate(call, learner, learner.Finish(call.Scalar<float>("learning_rate")));
}
const LearnerOp<Finish> finish("TfbtLearnerFinish", {"learning_rate: float"}, UpdateSpec());

}  // namespace
}  // namespace tfbt
