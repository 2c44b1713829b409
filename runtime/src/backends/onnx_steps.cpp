#include "backends/onnx_steps.h"

#include "manifest.h"

namespace ssdc {
namespace {

ONNXTensorElementDataType onnx_type(DType dtype) {
  switch (dtype) {
    case DType::fp32:
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    case DType::fp16:
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
    case DType::bf16:
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
    case DType::int32:
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
  }
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

Ort::Env open_environment() {
  // The C++ wrappers would call through a null table.
  if (!OrtGetApiBase()->GetApi(ORT_API_VERSION))
    throw DeviceError("ssdc was compiled for ONNX Runtime 1." + std::to_string(ORT_API_VERSION) +
                      " or later, and the process has loaded " + Ort::GetVersionString());
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "ssdc");
  environment.DisableTelemetryEvents();
  return environment;
}

}  // namespace

OnnxSteps::OnnxSteps(const char* memory, int device, int threads)
    : threads_(threads),
      environment_(open_environment()),
      memory_(memory, OrtDeviceAllocator, device, OrtMemTypeDefault) {
  // Errors reach the caller as exceptions, so they need no printing.
  session_options_.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  run_options_.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // ONNX Runtime's threads are a graph's own, and must not go on spinning while the next graph
  // needs the cores.
  session_options_.AddConfigEntry("session.force_spinning_stop", "1");
}

int OnnxSteps::prepare(const std::vector<Call>& calls, const Locate& locate) {
  std::vector<BoundCall> step;
  for (const Call& call : calls) {
    try {
      step.push_back(
          {call.graph, &load(call), bind(call.inputs, locate), bind(call.outputs, locate)});
    } catch (const Ort::Exception& error) {
      const bool is_old = error.GetOrtErrorCode() == ORT_NOT_IMPLEMENTED;
      throw BundleError("ONNX Runtime " + Ort::GetVersionString() + " cannot load " +
                        call.onnx.string() + ": " + error.what() +
                        (is_old ? "; link a newer ONNX Runtime" : ""));
    }
  }
  steps_.push_back(std::move(step));
  return static_cast<int>(steps_.size()) - 1;
}

void OnnxSteps::run(int step) {
  for (auto& [graph, session, inputs, outputs] : steps_.at(step)) {
    try {
      session->Run(run_options_, inputs.names.data(), inputs.values.data(), inputs.names.size(),
                   outputs.names.data(), outputs.values.data(), outputs.names.size());
    } catch (const Ort::Exception& error) {
      throw DeviceError("ONNX Runtime cannot run " + graph + ": " + error.what());
    }
  }
}

Ort::Session& OnnxSteps::load(const Call& call) {
  // Our kernels bring their threads, and the graphs that only move rows need none.
  const bool is_stock = !call.own_kernels && call.graph.rfind("compact.", 0) != 0;
  session_options_.SetIntraOpNumThreads(is_stock ? threads_ : 1);
  return sessions_.try_emplace(call.onnx, environment_, call.onnx.c_str(), session_options_)
      .first->second;
}

OnnxSteps::Ports OnnxSteps::bind(const std::vector<Binding>& bindings, const Locate& locate) {
  Ports ports;
  for (const auto& [tensor, buffer, dtype, shape] : bindings) {
    ports.names.push_back(names_.insert(tensor).first->c_str());
    ports.values.push_back(Ort::Value::CreateTensor(memory_, locate(buffer),
                                                    tensor_size(dtype, shape), shape.data(),
                                                    shape.size(), onnx_type(dtype)));
  }
  return ports;
}

}  // namespace ssdc
