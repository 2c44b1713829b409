// Our declaration of ONNX Runtime's C interface, against the real one. Compiling is the test.
#include <onnxruntime_c_api.h>

#include "kernels/onnx/c_api.h"

namespace ssdc::kernels::ort {

#define SAME_PLACE(name) static_assert(offsetof(OrtApi, name) == name.kPlace * sizeof(void*))
SAME_PLACE(CreateStatus);
SAME_PLACE(GetErrorMessage);
SAME_PLACE(CreateCustomOpDomain);
SAME_PLACE(CustomOpDomain_Add);
SAME_PLACE(AddCustomOpDomain);
SAME_PLACE(GetTensorMutableData);
SAME_PLACE(GetTensorElementType);
SAME_PLACE(GetDimensionsCount);
SAME_PLACE(GetDimensions);
SAME_PLACE(GetTensorTypeAndShape);
SAME_PLACE(KernelInfoGetAttribute_float);
SAME_PLACE(KernelInfoGetAttribute_int64);
SAME_PLACE(KernelContext_GetInputCount);
SAME_PLACE(KernelContext_GetInput);
SAME_PLACE(KernelContext_GetOutput);
SAME_PLACE(ReleaseStatus);
SAME_PLACE(ReleaseTensorTypeAndShapeInfo);

#define SAME_FIELD(ours, theirs) \
  static_assert(offsetof(Operator, ours) == offsetof(OrtCustomOp, theirs))
SAME_FIELD(version, version);
SAME_FIELD(name, GetName);
SAME_FIELD(provider, GetExecutionProviderType);
SAME_FIELD(input_type, GetInputType);
SAME_FIELD(input_count, GetInputTypeCount);
SAME_FIELD(output_type, GetOutputType);
SAME_FIELD(output_count, GetOutputTypeCount);
SAME_FIELD(destroy, KernelDestroy);
SAME_FIELD(input_presence, GetInputCharacteristic);
SAME_FIELD(output_presence, GetOutputCharacteristic);
SAME_FIELD(input_memory, GetInputMemoryType);
SAME_FIELD(least_variadic_inputs, GetVariadicInputMinArity);
SAME_FIELD(variadic_inputs_are_alike, GetVariadicInputHomogeneity);
SAME_FIELD(least_variadic_outputs, GetVariadicOutputMinArity);
SAME_FIELD(variadic_outputs_are_alike, GetVariadicOutputHomogeneity);
SAME_FIELD(create, CreateKernelV2);
SAME_FIELD(compute, KernelComputeV2);
static_assert(offsetof(Base, table) == offsetof(OrtApiBase, GetApi));

#define SAME_VALUE(ours, theirs) static_assert(int{ours} == int{theirs})
SAME_VALUE(any, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
SAME_VALUE(fp32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
SAME_VALUE(uint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
SAME_VALUE(int8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
SAME_VALUE(int32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
SAME_VALUE(bf16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16);
SAME_VALUE(required, INPUT_OUTPUT_REQUIRED);
SAME_VALUE(variadic, INPUT_OUTPUT_VARIADIC);
SAME_VALUE(kInvalidArgument, ORT_INVALID_ARGUMENT);

}  // namespace ssdc::kernels::ort
