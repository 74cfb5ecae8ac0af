// Binned data sets, and the maps that they are binned by.
#include "kernels/dataset_ops.h"

#include <mutex>

#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/data/copies.h"
#include "kernels/arguments.h"
#include "kernels/framework/handles.h"

namespace tfbt {
namespace {

constexpr int64_t kAny = Call::kAny;

struct MapsResource : Resource {
  explicit MapsResource(BinMaps maps) : maps(std::move(maps)) {}
  const BinMaps maps;
};

struct DatasetResource : Resource {
  std::mutex mutex;
  std::optional<BinnedDataset::Builder> builder;  // Until it has all of the rows.
  std::shared_ptr<const BinnedDataset> dataset;   // From then on.
};

// offsets: where each feature's bins begin in a histogram, and where the last one's end.
void CreateMaps(Call& call) {
  Binning binning = ReadBinning(call);
  // A booster checks the trees against its own outputs.
  std::vector<Tree> trees = ReadEnsemble(call, binning.kinds, kMaxOutputs);
  const std::optional<Tree> pattern = ReadPattern(call, binning.kinds);
  const auto made =
      std::make_shared<MapsResource>(CoveringMaps(std::move(binning), std::move(trees), pattern));
  const std::vector<int64_t>& offsets = made->maps.current.offsets();
  call.Output("offsets", {Size(offsets)}, offsets);
  OutputHandle(call, made);
}
const Op<CreateMaps> create_maps({"TfbtBinMapsCreate",
                                  BinningSpec() + EnsembleSpec() + PatternSpec(),
                                  {"handle: int64", "offsets: int64"},
                                  {},
                                  true});

Specs RowsSpec() {
  return Specs{"labels: double", "example_weights: float", "logit_offsets: double"} + BatchSpec() +
         ThreadsSpec();
}

void AddRows(Call& call, DatasetResource& resource) {
  Require(resource.builder.has_value(), "This data set has all of its rows.");
  const Batch batch = ReadBatch(call);
  Targets targets;
  targets.labels = call.Input<double>("labels", {batch.num_rows, kAny});
  targets.label_width = call.Dim("labels", 1);
  targets.weights = ReadWeights(call, batch.num_rows);
  targets.offsets = call.Input<double>("logit_offsets", {kAny, kAny});
  targets.offset_width = call.Dim("logit_offsets", 1);
  resource.builder->Add(batch, targets);
  if ((resource.dataset = resource.builder->dataset())) resource.builder.reset();
}

// It takes the first rows too, so a small data set costs one call. Unless `file` is negative, it is
// the descriptor of a file for the bins, as in FileOptions.
void Create(Call& call) {
  const auto resource = std::make_shared<DatasetResource>();
  std::optional<FileOptions> file{
      {call.Scalar<int64_t>("file"), call.Scalar<int64_t>("window_bytes")}};
  if (file->descriptor < 0) file.reset();
  resource->builder.emplace(InputBinMaps(call), call.Scalar<int64_t>("num_rows"),
                            call.Scalar<bool>("trainable"), file);
  AddRows(call, *resource);
  OutputHandle(call, resource);
}
const Op<Create> create({"TfbtDatasetCreate",
                         Specs{"bin_maps: int64", "num_rows: int64", "trainable: bool",
                               "file: int64", "window_bytes: int64"} +
                             RowsSpec(),
                         {"handle: int64"},
                         {},
                         true});

void Add(Call& call) {
  const auto resource = InputHandle<DatasetResource>(call, "dataset");
  std::lock_guard<std::mutex> lock(resource->mutex);
  AddRows(call, *resource);
}
const Op<Add> add({"TfbtDatasetAdd", Specs{"dataset: int64"} + RowsSpec(), {}, {}, true});

void HashRows(Call& call) {
  const auto dataset = InputDataset(call);
  dataset->HashRows(
      reinterpret_cast<uint64_t*>(call.Output<int64_t>("hashes", {dataset->num_rows()})));
}
const Op<HashRows> hash_rows(
    {"TfbtDatasetHashRows", Specs{"dataset: int64"} + ThreadsSpec(), {"hashes: int64"}, {}, true});

void CopyNumbers(Call& call) {
  const Span<int64_t> hashes = call.Vector<int64_t>("hashes");
  Require(hashes.size() <= INT32_MAX, "There must be fewer than 2^31 hashes.");
  NumberCopies(hashes, call.Output<int32_t>("numbers", {hashes.size()}));
}
const Op<CopyNumbers> copy_numbers({"TfbtCopyNumbers", {"hashes: int64"}, {"numbers: int32"}});

void WithKeys(Call& call) {
  const auto keyed = std::make_shared<DatasetResource>();
  keyed->dataset = InputDataset(call)->WithKeys(call.Vector<int64_t>("keys"));
  OutputHandle(call, keyed);
}
const Op<WithKeys> with_keys(
    {"TfbtDatasetWithKeys", {"dataset: int64", "keys: int64"}, {"handle: int64"}, {}, true});

}  // namespace

std::shared_ptr<const BinMaps> InputBinMaps(Call& call) {
  const auto resource = InputHandle<MapsResource>(call, "bin_maps");
  return {resource, &resource->maps};
}

std::shared_ptr<const BinnedDataset> InputDataset(Call& call) {
  return FindDataset(call.Scalar<int64_t>("dataset"));
}

std::shared_ptr<const BinnedDataset> FindDataset(int64_t handle) {
  const auto resource = FindHandle<DatasetResource>(handle, "dataset");
  std::lock_guard<std::mutex> lock(resource->mutex);
  Require(resource->dataset != nullptr, "This data set's rows have not all been added.");
  return resource->dataset;
}

}  // namespace tfbt
