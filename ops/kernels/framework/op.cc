#include "kernels/framework/op.h"

#include <cstdio>

#include "core/base/errors.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

class Status {
 public:
  Status() : status_(TF_NewStatus()) {}
  Status(const Status&) = delete;
  ~Status() { TF_DeleteStatus(status_); }
  operator TF_Status*() const { return status_; }
  bool ok() const { return TF_GetCode(status_) == TF_OK; }

 private:
  TF_Status* status_;
};

int Find(const Specs& specs, const std::string& name) {
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].compare(0, name.size(), name) == 0 && specs[i][name.size()] == ':') return i;
  }
  return -1;
}

int IndexOf(const Specs& specs, const std::string& name) {
  const int index = Find(specs, name);
  if (index < 0) throw std::logic_error("The op declares nothing named " + name);
  return index;
}

std::string Describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + (size < 0 ? "any" : std::to_string(size));
  return "[" + text + "]";
}

void Compute(void* opaque, TF_OpKernelContext* context) {
  const auto fail = [context](TF_Code code, const char* message) {
    Status status;
    TF_SetStatus(status, code, message);
    TF_OpKernelContext_Failure(context, status);
  };
  try {
    const Kernel& kernel = *static_cast<Kernel*>(opaque);
    Call call(kernel, context);
    const bool threaded = Find(kernel.spec->inputs, "num_threads") >= 0;
    SetNumThreads(threaded ? call.Scalar<int32_t>("num_threads") : 1);
    kernel.compute(call);
  } catch (const std::invalid_argument& error) {
    fail(TF_INVALID_ARGUMENT, error.what());
  } catch (const FileError& error) {
    fail(TF_ABORTED, error.what());
  } catch (const StaleFile& error) {
    fail(TF_DATA_LOSS, error.what());
  } catch (const std::bad_alloc&) {
    fail(TF_RESOURCE_EXHAUSTED, "Out of memory.");
  } catch (const std::exception& error) {
    fail(TF_INTERNAL, error.what());
  }
}

}  // namespace

Specs operator+(Specs a, const Specs& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Call::Call(const Kernel& kernel, TF_OpKernelContext* context)
    : kernel_(kernel), context_(context), inputs_(kernel.spec->inputs.size()) {}

TF_Tensor* Call::Tensor(const std::string& name) {
  const int index = IndexOf(kernel_.spec->inputs, name);
  if (!inputs_[index]) {
    Status status;
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context_, index, &tensor, status);
    inputs_[index].reset(tensor);
    Require(status.ok(), "Cannot read ", name, ": ", TF_Message(status));
  }
  return inputs_[index].get();
}

const void* Call::Fetch(const std::string& name, TF_DataType type,
                        std::initializer_list<int64_t> shape, int64_t* size) {
  TF_Tensor* tensor = Tensor(name);
  Require(TF_TensorType(tensor) == type, name, " has the wrong type.");
  std::vector<int64_t> found(TF_NumDims(tensor));
  bool fits = found.size() == shape.size();
  *size = 1;
  for (int axis = 0; axis < Size(found); ++axis) {
    found[axis] = TF_Dim(tensor, axis);
    fits = fits && (shape.begin()[axis] == kAny || shape.begin()[axis] == found[axis]);
    // An empty tensor can claim any other dimension, which sizes computed from it must survive.
    Require(found[axis] <= INT32_MAX, name, " has a dimension beyond 2^31 - 1.");
    if (fits) *size *= found[axis];
  }
  if (!fits) Fail(name, " must have shape ", Describe(shape), "; received ", Describe(found), ".");
  return TF_TensorData(tensor);
}

const std::string& Call::Choice(const std::string& name) const {
  return kernel_.choices[IndexOf(kernel_.spec->choices, name)];
}

void* Call::Allocate(const std::string& name, TF_DataType type, size_t item_bytes,
                     std::initializer_list<int64_t> shape) {
  double bytes = item_bytes;
  for (int64_t size : shape) bytes *= size;
  if (bytes > 0x1p46) throw std::bad_alloc();
  Status status;
  outputs_.emplace_back(TF_AllocateOutput(context_, IndexOf(kernel_.spec->outputs, name), type,
                                          shape.begin(), shape.size(), bytes, status));
  if (!status.ok() || !outputs_.back()) throw std::bad_alloc();
  return TF_TensorData(outputs_.back().get());
}

void* CreateKernel(const OpSpec& spec, void (*compute)(Call&),
                   TF_OpKernelConstruction* construction) {
  auto* kernel = new Kernel{&spec, compute, {}};
  for (const std::string& choice : spec.choices) {
    Status status;
    char value[64] = {};
    TF_OpKernelConstruction_GetAttrString(construction, choice.substr(0, choice.find(':')).c_str(),
                                          value, sizeof value - 1, status);
    if (!status.ok()) TF_OpKernelConstruction_Failure(construction, status);
    kernel->choices.emplace_back(value);
  }
  return kernel;
}

void RegisterOp(const OpSpec& spec, void* (*create)(TF_OpKernelConstruction*)) {
  const char* name = spec.name.c_str();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const std::string& input : spec.inputs) {
    TF_OpDefinitionBuilderAddInput(op, input.c_str());
    if (input.substr(input.find(':')) == ": T")
      TF_OpDefinitionBuilderAddAttr(op, "T: {float, double}");
  }
  for (const std::string& output : spec.outputs)
    TF_OpDefinitionBuilderAddOutput(op, output.c_str());
  for (const std::string& choice : spec.choices) TF_OpDefinitionBuilderAddAttr(op, choice.c_str());
  TF_OpDefinitionBuilderSetIsStateful(op, spec.stateful);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  Status status;
  TF_RegisterOpDefinition(op, status);
  if (status.ok()) {
    const auto destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
    TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, Compute, destroy),
                             status);
  }
  if (!status.ok()) std::fprintf(stderr, "Cannot register %s: %s\n", name, TF_Message(status));
}

}  // namespace tfbt
