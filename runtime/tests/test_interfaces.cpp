// Our declarations of ONNX Runtime's and the CUDA driver's C interfaces, against the real headers.
#include <cuda.h>
#include <doctest/doctest.h>
#include <onnxruntime_c_api.h>

#include "backends/cuda_driver.h"
#include "kernels/onnx/c_api.h"

namespace {

template <class... Types>
constexpr unsigned long long sizes() {
  unsigned long long digits = 0;
  ((digits = digits * 16 + sizeof(Types)), ...);
  return digits;
}

// Whether they pass as many values, of the same sizes.
template <class Result, class... Ours, class OtherResult, class... Theirs>
constexpr bool are_alike(Result (*)(Ours...), OtherResult (*)(Theirs...)) {
  return sizes<Ours...>() == sizes<Theirs...>() &&
         std::is_void_v<Result> == std::is_void_v<OtherResult>;
}

template <std::size_t place, class Signature>
constexpr Signature* pointer_to(ssdc::ort::Entry<place, Signature>) {
  return nullptr;
}

}  // namespace

namespace ssdc::ort {

#define SAME_ENTRY(name)                                                 \
  static_assert(offsetof(OrtApi, name) == name.kPlace * sizeof(void*) && \
                are_alike(pointer_to(name), decltype(OrtApi::name){}))
SAME_ENTRY(CreateStatus);
SAME_ENTRY(GetErrorMessage);
SAME_ENTRY(CreateCustomOpDomain);
SAME_ENTRY(CustomOpDomain_Add);
SAME_ENTRY(AddCustomOpDomain);
SAME_ENTRY(GetTensorMutableData);
SAME_ENTRY(GetTensorElementType);
SAME_ENTRY(GetDimensionsCount);
SAME_ENTRY(GetDimensions);
SAME_ENTRY(GetTensorTypeAndShape);
SAME_ENTRY(KernelInfoGetAttribute_float);
SAME_ENTRY(KernelInfoGetAttribute_int64);
SAME_ENTRY(KernelContext_GetInputCount);
SAME_ENTRY(KernelContext_GetInput);
SAME_ENTRY(KernelContext_GetOutput);
SAME_ENTRY(ReleaseStatus);
SAME_ENTRY(ReleaseTensorTypeAndShapeInfo);
SAME_ENTRY(GetErrorCode);
SAME_ENTRY(CreateEnv);
SAME_ENTRY(DisableTelemetryEvents);
SAME_ENTRY(CreateSession);
SAME_ENTRY(Run);
SAME_ENTRY(CloneSessionOptions);
SAME_ENTRY(AddExternalInitializersFromFilesInMemory);
SAME_ENTRY(CreateSessionOptions);
SAME_ENTRY(SetSessionLogSeverityLevel);
SAME_ENTRY(SetIntraOpNumThreads);
SAME_ENTRY(CreateRunOptions);
SAME_ENTRY(RunOptionsSetRunLogSeverityLevel);
SAME_ENTRY(CreateTensorWithDataAsOrtValue);
SAME_ENTRY(CreateMemoryInfo);
SAME_ENTRY(ReleaseEnv);
SAME_ENTRY(ReleaseMemoryInfo);
SAME_ENTRY(ReleaseSession);
SAME_ENTRY(ReleaseValue);
SAME_ENTRY(ReleaseRunOptions);
SAME_ENTRY(ReleaseSessionOptions);
SAME_ENTRY(AddSessionConfigEntry);
SAME_ENTRY(AddRunConfigEntry);
SAME_ENTRY(SessionOptionsAppendExecutionProvider_CUDA_V2);
SAME_ENTRY(CreateCUDAProviderOptions);
SAME_ENTRY(UpdateCUDAProviderOptions);
SAME_ENTRY(ReleaseCUDAProviderOptions);
SAME_ENTRY(UpdateCUDAProviderOptionsWithValue);
SAME_ENTRY(Session_GetEpGraphAssignmentInfo);
SAME_ENTRY(EpAssignedSubgraph_GetEpName);
SAME_ENTRY(EpAssignedSubgraph_GetNodes);
SAME_ENTRY(EpAssignedNode_GetOperatorType);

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
SAME_VALUE(fp16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16);
SAME_VALUE(kNotImplemented, ORT_NOT_IMPLEMENTED);
SAME_VALUE(kLogErrors, ORT_LOGGING_LEVEL_ERROR);
SAME_VALUE(kLogFatal, ORT_LOGGING_LEVEL_FATAL);
SAME_VALUE(0, OrtDeviceAllocator);
SAME_VALUE(0, OrtMemTypeDefault);
static_assert(offsetof(Base, version) == offsetof(OrtApiBase, GetVersionString));

SAME_VALUE(CudaDriver::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(CudaDriver::kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(CudaDriver::kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(CudaDriver::kNonBlocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(CudaDriver::kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);

}  // namespace ssdc::ort

// The header's macros turn a function's name into the symbol of its present version.
#define TEXT(symbol) #symbol
#define SAME_FUNCTION(ours, theirs)                                                           \
  static_assert(                                                                              \
      are_alike(decltype(driver.ours.unchecked){}, static_cast<decltype(theirs)*>(nullptr))); \
  CHECK(std::string(driver.ours.symbol) == TEXT(theirs));                                     \
  --unchecked

TEST_CASE("the CUDA driver's functions have the header's symbols and parameters") {
  int unchecked = 0;
  const ssdc::CudaDriver driver([&](const char*) {
    ++unchecked;
    return reinterpret_cast<void*>(+[](unsigned) { return 0; });
  });
  SAME_FUNCTION(get_error_name, cuGetErrorName);
  SAME_FUNCTION(init, cuInit);
  SAME_FUNCTION(device_get_count, cuDeviceGetCount);
  SAME_FUNCTION(device_get, cuDeviceGet);
  SAME_FUNCTION(device_get_name, cuDeviceGetName);
  SAME_FUNCTION(device_get_attribute, cuDeviceGetAttribute);
  SAME_FUNCTION(device_total_mem, cuDeviceTotalMem);
  SAME_FUNCTION(primary_ctx_retain, cuDevicePrimaryCtxRetain);
  SAME_FUNCTION(primary_ctx_release, cuDevicePrimaryCtxRelease);
  SAME_FUNCTION(ctx_push_current, cuCtxPushCurrent);
  SAME_FUNCTION(ctx_pop_current, cuCtxPopCurrent);
  SAME_FUNCTION(mem_alloc, cuMemAlloc);
  SAME_FUNCTION(mem_free, cuMemFree);
  SAME_FUNCTION(mem_host_alloc, cuMemHostAlloc);
  SAME_FUNCTION(mem_free_host, cuMemFreeHost);
  SAME_FUNCTION(upload, cuMemcpyHtoDAsync);
  SAME_FUNCTION(download, cuMemcpyDtoHAsync);
  SAME_FUNCTION(copy, cuMemcpyDtoDAsync);
  SAME_FUNCTION(fill, cuMemsetD8Async);
  SAME_FUNCTION(stream_create, cuStreamCreate);
  SAME_FUNCTION(stream_destroy, cuStreamDestroy);
  SAME_FUNCTION(stream_synchronize, cuStreamSynchronize);
  SAME_FUNCTION(stream_begin_capture, cuStreamBeginCapture);
  SAME_FUNCTION(stream_end_capture, cuStreamEndCapture);
  SAME_FUNCTION(graph_instantiate, cuGraphInstantiateWithFlags);
  SAME_FUNCTION(graph_launch, cuGraphLaunch);
  SAME_FUNCTION(graph_destroy, cuGraphDestroy);
  SAME_FUNCTION(graph_exec_destroy, cuGraphExecDestroy);
  CHECK(unchecked == 0);
}
