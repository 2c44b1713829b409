// The few parts of ONNX Runtime's C interface that our operators and backends need.
//
// No wheel has its headers, and a build by pip must need only a compiler. The interface is a table
// of functions that only ever grows, so these places hold for every release from kVersion on.
// runtime/tests/test_interfaces.cpp holds them to the real header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace ssdc::ort {

inline constexpr std::uint32_t kVersion = 16;
inline constexpr std::uint32_t kBackendVersion = 18;
inline constexpr std::uint32_t kAssignmentsVersion = 24;  // for the entries from 407 on

struct Status;
struct Value;
struct Shape;
struct Attributes;
struct Context;
struct Domain;
struct SessionOptions;
struct Table;

enum Type : int { any = 0, fp32 = 1, uint8 = 2, int8 = 3, int32 = 6, fp16 = 10, bf16 = 16 };
enum Presence : int { required = 0, variadic = 2 };
inline constexpr int kInvalidArgument = 2, kNotImplemented = 9;
inline constexpr int kLogErrors = 3, kLogFatal = 4;

struct Base {
  const Table* (*table)(std::uint32_t version);
  const char* (*version)();
};

struct Operator {
  std::uint32_t version;
  void* unused_create;
  const char* (*name)(const Operator*);
  const char* (*provider)(const Operator*);
  Type (*input_type)(const Operator*, std::size_t index);
  std::size_t (*input_count)(const Operator*);
  Type (*output_type)(const Operator*, std::size_t index);
  std::size_t (*output_count)(const Operator*);
  void* unused_compute;
  void (*destroy)(void* kernel);
  Presence (*input_presence)(const Operator*, std::size_t index);
  Presence (*output_presence)(const Operator*, std::size_t index);
  int (*input_memory)(const Operator*, std::size_t index);
  int (*least_variadic_inputs)(const Operator*);
  int (*variadic_inputs_are_alike)(const Operator*);
  int (*least_variadic_outputs)(const Operator*);
  int (*variadic_outputs_are_alike)(const Operator*);
  Status* (*create)(const Operator*, const Table*, const Attributes*, void** kernel);
  Status* (*compute)(void* kernel, Context*);
  void* later_entries[7];
};

template <std::size_t place, class Signature>
struct Entry {
  static constexpr std::size_t kPlace = place;

  template <class... Arguments>
  auto operator()(const Table* table, Arguments... arguments) const {
    return reinterpret_cast<Signature* const*>(table)[place](arguments...);
  }
};

// Under ONNX Runtime's own names.
inline constexpr Entry<0, Status*(int, const char*)> CreateStatus;
inline constexpr Entry<2, const char*(const Status*)> GetErrorMessage;
inline constexpr Entry<26, Status*(const char*, Domain**)> CreateCustomOpDomain;
inline constexpr Entry<27, Status*(Domain*, const Operator*)> CustomOpDomain_Add;
inline constexpr Entry<28, Status*(SessionOptions*, Domain*)> AddCustomOpDomain;
inline constexpr Entry<51, Status*(Value*, void**)> GetTensorMutableData;
inline constexpr Entry<60, Status*(const Shape*, Type*)> GetTensorElementType;
inline constexpr Entry<61, Status*(const Shape*, std::size_t*)> GetDimensionsCount;
inline constexpr Entry<62, Status*(const Shape*, std::int64_t*, std::size_t)> GetDimensions;
inline constexpr Entry<65, Status*(const Value*, Shape**)> GetTensorTypeAndShape;
inline constexpr Entry<85, Status*(const Attributes*, const char*, float*)>
    KernelInfoGetAttribute_float;
inline constexpr Entry<86, Status*(const Attributes*, const char*, std::int64_t*)>
    KernelInfoGetAttribute_int64;
inline constexpr Entry<88, Status*(const Context*, std::size_t*)> KernelContext_GetInputCount;
inline constexpr Entry<90, Status*(const Context*, std::size_t, Value**)> KernelContext_GetInput;
inline constexpr Entry<91,
                       Status*(Context*, std::size_t, const std::int64_t*, std::size_t, Value**)>
    KernelContext_GetOutput;
inline constexpr Entry<93, void(Status*)> ReleaseStatus;
inline constexpr Entry<99, void(Shape*)> ReleaseTensorTypeAndShapeInfo;

// For the backends, to which each object is an untyped handle.
using Text = const char*;
inline constexpr Entry<1, int(const Status*)> GetErrorCode;
inline constexpr Entry<3, Status*(int, Text, void**)> CreateEnv;
inline constexpr Entry<6, Status*(void*)> DisableTelemetryEvents;
inline constexpr Entry<7, Status*(void*, Text, void*, void**)> CreateSession;
inline constexpr Entry<9, Status*(void*, void*, Text*, void**, std::size_t, Text*, std::size_t,
                                  void**)>
    Run;
inline constexpr Entry<10, Status*(void**)> CreateSessionOptions;
inline constexpr Entry<12, Status*(void*, void**)> CloneSessionOptions;
inline constexpr Entry<22, Status*(void*, int)> SetSessionLogSeverityLevel;
inline constexpr Entry<24, Status*(void*, int)> SetIntraOpNumThreads;
inline constexpr Entry<39, Status*(void**)> CreateRunOptions;
inline constexpr Entry<41, Status*(void*, int)> RunOptionsSetRunLogSeverityLevel;
inline constexpr Entry<49, Status*(void*, void*, std::size_t, const std::int64_t*, std::size_t,
                                   Type, void**)>
    CreateTensorWithDataAsOrtValue;
inline constexpr Entry<68, Status*(Text, int, int, int, void**)> CreateMemoryInfo;
inline constexpr Entry<92, void(void*)> ReleaseEnv;
inline constexpr Entry<94, void(void*)> ReleaseMemoryInfo;
inline constexpr Entry<95, void(void*)> ReleaseSession;
inline constexpr Entry<96, void(void*)> ReleaseValue;
inline constexpr Entry<97, void(void*)> ReleaseRunOptions;
inline constexpr Entry<100, void(void*)> ReleaseSessionOptions;
inline constexpr Entry<130, Status*(void*, Text, Text)> AddSessionConfigEntry;
inline constexpr Entry<165, Status*(void*, Text, Text)> AddRunConfigEntry;
inline constexpr Entry<204, Status*(void*, void*)> SessionOptionsAppendExecutionProvider_CUDA_V2;
inline constexpr Entry<205, Status*(void**)> CreateCUDAProviderOptions;
inline constexpr Entry<206, Status*(void*, Text*, Text*, std::size_t)> UpdateCUDAProviderOptions;
inline constexpr Entry<208, void(void*)> ReleaseCUDAProviderOptions;
inline constexpr Entry<263, Status*(void*, Text, void*)> UpdateCUDAProviderOptionsWithValue;
inline constexpr Entry<279, Status*(void*, Text*, void**, std::size_t*, std::size_t)>
    AddExternalInitializersFromFilesInMemory;
inline constexpr Entry<407, Status*(void*, void***, std::size_t*)> Session_GetEpGraphAssignmentInfo;
inline constexpr Entry<408, Status*(void*, Text*)> EpAssignedSubgraph_GetEpName;
inline constexpr Entry<409, Status*(void*, void***, std::size_t*)> EpAssignedSubgraph_GetNodes;
inline constexpr Entry<412, Status*(void*, Text*)> EpAssignedNode_GetOperatorType;

struct Error : std::runtime_error {
  Error(const char* message, int number) : std::runtime_error(message), code(number) {}
  int code;
};

inline void check(const Table* table, Status* status) {
  if (!status) return;
  const Error error(GetErrorMessage(table, status), GetErrorCode(table, status));
  ReleaseStatus(table, status);
  throw error;
}

}  // namespace ssdc::ort
