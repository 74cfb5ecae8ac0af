// The back end that works on the host's memory and threads.
#pragma once

#include "core/base/span.h"
#include "core/boost/backend.h"

namespace tfbt {

// A BackendFactory.
std::unique_ptr<Backend> MakeCpuBackend(const BinMaps& maps, const BoosterOptions& options,
                                        Span<double> bias);

}  // namespace tfbt
