// The handles that the data set's ops make, for the ops that use them.
#pragma once

#include "core/data/binned_dataset.h"
#include "kernels/framework/op.h"

namespace tfbt {

// Read the inputs "bin_maps" and "dataset". The results outlive a release of the handle.
std::shared_ptr<const BinMaps> InputBinMaps(Call& call);
std::shared_ptr<const BinnedDataset> InputDataset(Call& call);
std::shared_ptr<const BinnedDataset> FindDataset(int64_t handle);

}  // namespace tfbt
