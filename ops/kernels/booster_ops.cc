// Training. The handle holds only what can be rebuilt from the model and its data.
#include <cmath>
#include <mutex>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/simd.h"
#include "core/base/span.h"
#include "core/base/threads.h"
#include "core/boost/rounds.h"
#include "core/cpu/cpu_backend.h"
#include "kernels/arguments.h"
#include "kernels/booster_options.h"
#include "kernels/dataset_ops.h"
#include "kernels/framework/handles.h"
#include "kernels/framework/relay.h"

namespace tfbt {
namespace {

constexpr int64_t kAny = Call::kAny;

struct Workspace : Resource {
  Workspace(BoosterStart start, const BoosterOptions& options)
      : booster(std::move(start), options, MakeCpuBackend, relay) {}
  ~Workspace() override { relay.Abandon(); }
  std::mutex mutex;
  Relay relay;
  Booster booster;
  RoundUpdate update;  // Of the last boosting step.
  bool broken = false;
};

template <void (*kStep)(Call&, Workspace&)>
void WithWorkspace(Call& call) {
  const auto workspace = InputHandle<Workspace>(call, "booster");
  std::lock_guard<std::mutex> lock(workspace->mutex);
  // A step that fails may leave a tree half grown.
  Require(!workspace->broken, "An earlier step on this booster failed; create another.");
  workspace->broken = true;
  kStep(call, *workspace);
  workspace->broken = false;
}

template <void (*kStep)(Call&, Workspace&)>
struct WorkspaceOp : Op<WithWorkspace<kStep>> {
  WorkspaceOp(const std::string& name, const Specs& inputs, const Specs& outputs)
      : Op<WithWorkspace<kStep>>(
            {name, Specs{"booster: int64"} + inputs + ThreadsSpec(), outputs, {}, true}) {}
};

template <void (*kStep)(Call&, Booster&)>
void WithBooster(Call& call, Workspace& workspace) {
  Require(!workspace.relay.paused(), "This booster is waiting for a reduction.");
  kStep(call, workspace.booster);
}

template <void (*kStep)(Call&, Booster&)>
using BoosterOp = WorkspaceOp<WithBooster<kStep>>;

void Create(Call& call) {
  BoosterStart start;
  start.maps = InputBinMaps(call);
  const std::vector<Kind>& kinds = start.maps->current.kinds();
  start.bias = call.Copy<double>("bias");
  start.trees = ReadEnsemble(call, kinds, Size(start.bias));
  start.pattern = ReadPattern(call, kinds);
  start.attempt = call.Scalar<int64_t>("attempt");
  const BoosterOptions options = ReadBoosterOptions(call, Size(start.bias));
  OutputHandle(call, std::make_shared<Workspace>(std::move(start), options));
}
const Op<Create> create({"TfbtBoosterCreate",
                         Specs{"bin_maps: int64", "bias: double", "attempt: int64"} +
                             EnsembleSpec() + PatternSpec() + BoosterOptionsSpec(),
                         {"handle: int64"},
                         BoosterChoicesSpec(),
                         true});

void Logits(Call& call, Booster& booster) {
  const auto data = InputDataset(call);
  booster.Logits(*data, call.Vector<float>("tree_weights"), call.Scalar<bool>("for_training"),
                 call.Output<double>("logits", {data->num_rows(), booster.num_outputs()}));
}
const BoosterOp<Logits> logits("TfbtBoosterLogits",
                               {"dataset: int64", "tree_weights: float", "for_training: bool"},
                               {"logits: double"});

void TotalLoss(Call& call, Booster& booster) {
  *call.Output<double>("total_loss", {}) =
      booster.TotalLoss(*InputDataset(call), call.Vector<float>("tree_weights"));
}
const BoosterOp<TotalLoss> total_loss("TfbtBoosterLoss", {"dataset: int64", "tree_weights: float"},
                                      {"total_loss: double"});

void SetDerivatives(Call& call, Booster& booster) {
  const auto data = InputDataset(call);
  const auto matrix = [&](const char* name) {
    return call.Input<float>(name, {data->num_rows(), kAny});
  };
  booster.SetDerivatives(*data, matrix("gradients"), matrix("hessians"), matrix("cross"));
}
const BoosterOp<SetDerivatives> set_derivatives("TfbtBoosterSetDerivatives",
                                                {"dataset: int64", "gradients: float",
                                                 "hessians: float", "cross: float"},
                                                {});

Specs UpdateSpec() { return EnsembleSpec() + Specs{"finished: bool", "earlier_weights: float"}; }

void WriteUpdate(Call& call, const Booster& booster, const RoundUpdate& update) {
  WriteEnsemble(call, update.trees, booster.layout().outputs, update.first_node);
  *call.Output<bool>("finished", {}) = update.finished;
  call.Output("earlier_weights", {Size(update.earlier_weights)}, update.earlier_weights);
}

// If others hold part of the rows, `shared` is set. While `pending` has values, the caller then
// takes the maxima of the first `pending_maxima` over all holders, and the sums of the rest, and
// calls again with the result as `combined`.
void Boost(Call& call, Workspace& workspace) {
  Relay& relay = workspace.relay;
  const Span<double> combined = call.Vector<double>("combined");
  const float rate = call.Scalar<float>("learning_rate");
  if (!relay.paused()) {
    Require(combined.empty(), "combined must be empty, as no reduction is pending.");
    workspace.update = {};
    // The step holds the data set, whose handle may be released while it is paused.
    const auto step = [&workspace, data = InputDataset(call), rate] {
      workspace.update = workspace.booster.Boost(*data, rate);
    };
    call.Scalar<bool>("shared") ? relay.Start(step) : step();
  } else {
    // An infinite maximum is the booster's to report.
    for (int64_t i = 0; i < combined.size(); ++i) {
      Require(i < relay.num_maxima() ? combined[i] >= 0 : std::isfinite(combined[i]),
              "combined is not finite.");
    }
    relay.Resume(combined);
  }
  relay.Read(call.Output<double>("pending", {relay.size()}));
  *call.Output<int64_t>("pending_maxima", {}) = relay.num_maxima();
  WriteUpdate(call, workspace.booster, workspace.update);
}
const WorkspaceOp<Boost> boost("TfbtBoosterBoost",
                               {"dataset: int64", "learning_rate: float", "shared: bool",
                                "combined: double"},
                               UpdateSpec() + Specs{"pending: double", "pending_maxima: int64"});

// For the sole holder of the rows. After each round it takes the loss on some data sets, and the
// metrics on some.
void BoostSeveral(Call& call, Booster& booster) {
  Watched watched{{}, {}, ReadMetrics(call)};
  for (int64_t id : call.Vector<int64_t>("for_loss")) watched.for_loss.push_back(FindDataset(id));
  for (int64_t id : call.Vector<int64_t>("for_metrics")) {
    watched.for_metrics.push_back(FindDataset(id));
  }
  const int64_t count = call.Scalar<int64_t>("num_rounds");
  const Rounds rounds = BoostRounds(booster, *InputDataset(call),
                                    call.Scalar<float>("learning_rate"), count, watched);
  WriteEnsemble(call, rounds.trees, booster.layout().outputs, rounds.first_node);
  call.Output("tree_counts", {count}, rounds.tree_counts);
  call.Output("losses", {count, Size(watched.for_loss)}, rounds.losses);
  call.Output("sums", {count, Size(watched.for_metrics), TotalSize(watched.metrics)}, rounds.sums);
}
const BoosterOp<BoostSeveral> rounds("TfbtBoosterRounds",
                                     {"dataset: int64", "learning_rate: float", "num_rounds: int64",
                                      "for_loss: int64", "for_metrics: int64", "metrics: double"},
                                     EnsembleSpec() + Specs{"tree_counts: int64", "losses: double",
                                                            "sums: double"});

// Adds to the `earlier` histograms, unless they are empty. A stream has no further use for a batch,
// so `release` frees it and spares each step a call.
void Accumulate(Call& call, Booster& booster) {
  const auto data = InputDataset(call);
  if (call.Scalar<bool>("release")) ReleaseHandle(call.Scalar<int64_t>("dataset"));
  const int64_t leaves = booster.NumLeaves(), bins = booster.bins().total_bins(),
                lanes = booster.layout().lanes();
  Span<double> earlier = call.Input<double>("earlier", {kAny, kAny, kAny});
  if (!earlier.empty()) earlier = call.Input<double>("earlier", {leaves, bins, lanes});
  double* histograms = call.Output<double>("histograms", {leaves, bins, lanes});
  *call.Output<double>("total_loss", {}) = booster.Accumulate(*data, histograms);
  ParallelBlocks(earlier.size(), 1 << 15, [&](int64_t first, int64_t count) {
    Vectorised([count, in = &earlier[first], out = histograms + first] {
      for (int64_t i = 0; i < count; ++i) out[i] += in[i];
    });
  });
}
const BoosterOp<Accumulate> accumulate("TfbtBoosterAccumulate",
                                       {"dataset: int64", "earlier: double", "release: bool"},
                                       {"histograms: double", "total_loss: double"});

void Grow(Call& call, Booster& booster) {
  const Span<double> given = call.Input<double>(
      "histograms", {booster.NumLeaves(), booster.bins().total_bins(), booster.layout().lanes()});
  Buffer<double> storage;
  double* histograms = CheckedHistograms(given, storage);
  WriteUpdate(call, booster, booster.Grow(histograms, call.Scalar<float>("learning_rate")));
}
const BoosterOp<Grow> grow("TfbtBoosterGrow", {"histograms: double", "learning_rate: float"},
                           UpdateSpec());

void Finish(Call& call, Booster& booster) {
  WriteUpdate(call, booster, booster.Finish(call.Scalar<float>("learning_rate")));
}
const BoosterOp<Finish> finish("TfbtBoosterFinish", {"learning_rate: float"}, UpdateSpec());

}  // namespace
}  // namespace tfbt
