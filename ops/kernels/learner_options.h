// What a learner is created from: the inputs of TfbtLearnerCreate, and their readers.
#pragma once

#include "core/boost/booster.h"
#include "kernels/framework/op.h"

namespace tfbt {

Specs LearnerInputsSpec();
Specs LearnerChoicesSpec();
LearnerStart ReadStart(Call& call);
LearnerOptions ReadOptions(Call& call, int64_t num_outputs);

}  // namespace tfbt
