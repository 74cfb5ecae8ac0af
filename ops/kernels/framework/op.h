// Defines ops over the C API: inputs are read by name and checked, and exceptions become statuses.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "core/base/span.h"
#include "kernels/framework/c_api.h"

namespace tfbt {

// Entries of the form "name: type", as TensorFlow writes them.
using Specs = std::vector<std::string>;
Specs operator+(Specs a, const Specs& b);

struct OpSpec {
  std::string name;
  Specs inputs;  // An input named num_threads sets the thread count; the type T is float or double.
  Specs outputs;
  Specs choices = {};  // String attributes.
  bool stateful = false;
};

template <class T>
constexpr TF_DataType kDataType = std::is_same_v<T, float>     ? TF_FLOAT
                                  : std::is_same_v<T, double>  ? TF_DOUBLE
                                  : std::is_same_v<T, int32_t> ? TF_INT32
                                  : std::is_same_v<T, int64_t> ? TF_INT64
                                                               : TF_BOOL;

// One instance of an op in a graph or in the eager cache.
struct Kernel {
  const OpSpec* spec;
  void (*compute)(class Call&);
  std::vector<std::string> choices;
};

// One run of a kernel.
class Call {
 public:
  static constexpr int64_t kAny = -1;

  Call(const Kernel& kernel, TF_OpKernelContext* context);

  // `shape` gives the rank, and each dimension or kAny.
  template <class T>
  Span<T> Input(const std::string& name, std::initializer_list<int64_t> shape) {
    int64_t size;
    const void* data = Fetch(name, kDataType<T>, shape, &size);
    return {static_cast<const T*>(data), size};
  }
  template <class T>
  Span<T> Vector(const std::string& name) {
    return Input<T>(name, {kAny});
  }
  template <class T>
  std::vector<T> Copy(const std::string& name) {
    const Span<T> values = Vector<T>(name);
    return {values.begin(), values.end()};
  }
  template <class T>
  T Scalar(const std::string& name) {
    return Input<T>(name, {})[0];
  }
  // For an input whose rank has been checked.
  int64_t Dim(const std::string& name, int axis) { return TF_Dim(Tensor(name), axis); }
  bool IsDouble(const std::string& name) { return TF_TensorType(Tensor(name)) == TF_DOUBLE; }
  const std::string& Choice(const std::string& name) const;

  template <class T>
  T* Output(const std::string& name, std::initializer_list<int64_t> shape) {
    return static_cast<T*>(Allocate(name, kDataType<T>, sizeof(T), shape));
  }
  template <class T>
  void Output(const std::string& name, std::initializer_list<int64_t> shape,
              const std::vector<T>& values) {
    std::copy(values.begin(), values.end(), Output<T>(name, shape));
  }

 private:
  struct DeleteTensor {
    void operator()(TF_Tensor* tensor) const { TF_DeleteTensor(tensor); }
  };
  using Owned = std::unique_ptr<TF_Tensor, DeleteTensor>;

  TF_Tensor* Tensor(const std::string& name);
  const void* Fetch(const std::string& name, TF_DataType type, std::initializer_list<int64_t> shape,
                    int64_t* size);
  void* Allocate(const std::string& name, TF_DataType type, size_t item_bytes,
                 std::initializer_list<int64_t> shape);

  const Kernel& kernel_;
  TF_OpKernelContext* context_;
  std::vector<Owned> inputs_, outputs_;
};

void* CreateKernel(const OpSpec& spec, void (*compute)(Call&),
                   TF_OpKernelConstruction* construction);
void RegisterOp(const OpSpec& spec, void* (*create)(TF_OpKernelConstruction*));

// Registers an op and its CPU kernel as the library loads.
template <void (*kCompute)(Call&)>
struct Op {
  explicit Op(OpSpec given) {
    // The C API passes no user data, so each op needs a function, and a spec, of its own.
    static const OpSpec* spec = new OpSpec(std::move(given));
    RegisterOp(*spec, [](TF_OpKernelConstruction* c) { return CreateKernel(*spec, kCompute, c); });
  }
};

}  // namespace tfbt
