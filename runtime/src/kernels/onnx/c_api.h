// The few parts of ONNX Runtime's C interface that custom operators need.
//
// No wheel has its headers, and a build by pip must need only a compiler. The interface is a table
// of functions that only ever grows, so these places hold for every release from kVersion on.
// runtime/tests/test_onnx_interface.cpp holds them to the real header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ssdc::kernels::ort {

inline constexpr std::uint32_t kVersion = 16;

struct Status;
struct Value;
struct Shape;
struct Attributes;
struct Context;
struct Domain;
struct SessionOptions;
struct Table;

enum Type : int { any = 0, fp32 = 1, uint8 = 2, int8 = 3, int32 = 6, bf16 = 16 };
enum Presence : int { required = 0, variadic = 2 };
inline constexpr int kInvalidArgument = 2;

struct Base {
  const Table* (*table)(std::uint32_t version);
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

}  // namespace ssdc::kernels::ort
