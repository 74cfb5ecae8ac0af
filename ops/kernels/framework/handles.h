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

// The result keeps the object alive even if it is released meanwhile. `name` is for the error.
template <class T>
std::shared_ptr<T> FindHandle(int64_t handle, const char* name) {
  std::shared_ptr<T> resource = std::dynamic_pointer_cast<T>(FindResource(handle));
  Require(resource != nullptr, name, " ", handle, " is unknown, released or of another kind.");
  return resource;
}

template <class T>
std::shared_ptr<T> InputHandle(Call& call, const char* name = "handle") {
  return FindHandle<T>(call.Scalar<int64_t>(name), name);
}

}  // namespace tfbt
