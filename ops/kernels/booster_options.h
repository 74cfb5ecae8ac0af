// The inputs and attributes of TfbtBoosterCreate that make up BoosterOptions. Python's class of
// that name has a field for each.
#pragma once

#include "core/boost/options.h"
#include "kernels/framework/op.h"

namespace tfbt {

Specs BoosterOptionsSpec();
Specs BoosterChoicesSpec();
BoosterOptions ReadBoosterOptions(Call& call, int64_t num_outputs);

}  // namespace tfbt
