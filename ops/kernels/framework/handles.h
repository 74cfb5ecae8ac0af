// Native objects behind checked integer handles: TensorFlow's C API has no resource type.
#pragma once

#include <memory>

#include "core/base/errors.h"
#include "kernels/framework/op.h"

namespace tfbt {

struct Resource {
  virtual ~Resource() = default;
};

// Writes the output "handle". A handle is never reused, so a stale one is always an error.
void OutputHandle(Call& call, std::shared_ptr<Resource> resource);
std::shared_ptr<Resource> FindResource(int64_t handle);
// Releasing twice is harmless.
void ReleaseHandle(int64_t handle);

// Reads a handle. The result keeps the object alive even if it is released meanwhile.
template <class T>
std::shared_ptr<T> InputHandle(Call& call, const char* name = "handle") {
  const int64_t handle = call.Scalar<int64_t>(name);
  std::shared_ptr<T> resource = std::dynamic_pointer_cast<T>(FindResource(handle));
  Require(resource != nullptr, name, " ", handle, " is unknown, released or of another kind.");
  return resource;
}

}  // namespace tfbt
