#include "kernels/framework/handles.h"

#include <mutex>
#include <unordered_map>

namespace tfbt {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<int64_t, std::shared_ptr<Resource>> resources;
  int64_t next = 1;
};

// Never destroyed: Python may release handles while the process exits.
Registry& TheRegistry() {
  static Registry* registry = new Registry;
  return *registry;
}

void Release(Call& call) { ReleaseHandle(call.Scalar<int64_t>("handle")); }
const Op<Release> release({"TfbtRelease", {"handle: int64"}, {}, {}, true});

}  // namespace

void OutputHandle(Call& call, std::shared_ptr<Resource> resource) {
  int64_t* handle = call.Output<int64_t>("handle", {});
  std::lock_guard<std::mutex> lock(TheRegistry().mutex);
  *handle = TheRegistry().next++;
  TheRegistry().resources[*handle] = std::move(resource);
}

std::shared_ptr<Resource> FindResource(int64_t handle) {
  std::lock_guard<std::mutex> lock(TheRegistry().mutex);
  const auto found = TheRegistry().resources.find(handle);
  return found == TheRegistry().resources.end() ? nullptr : found->second;
}

void ReleaseHandle(int64_t handle) {
  const std::shared_ptr<Resource> last = FindResource(handle);  // So that it dies unlocked.
  std::lock_guard<std::mutex> lock(TheRegistry().mutex);
  TheRegistry().resources.erase(handle);
}

}  // namespace tfbt
