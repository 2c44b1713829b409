// A native backend behind stdin and stdout, so that Python's conformance cases can drive it.
// A request is a line of JSON, and a reply likewise. The bytes of a write follow its request, and
// those of a read its reply. tests/toys/native.py is the other end.
#include <iostream>
#include <nlohmann/json.hpp>

#include "backends/tensorrt.h"
#include "simulated_gpu.h"

using nlohmann::json;

namespace ssdc {

NLOHMANN_JSON_SERIALIZE_ENUM(DType, {{DType::fp32, "fp32"},
                                     {DType::fp16, "fp16"},
                                     {DType::bf16, "bf16"},
                                     {DType::int32, "int32"},
                                     {DType::int8, "int8"}})

void from_json(const json& fields, Binding& binding) {
  binding = {fields[0], fields[1], fields[2], fields[3]};
}

void from_json(const json& fields, Call& call) {
  call = {fields[0],
          fields[1].get<std::string>(),
          fields[2].get<std::string>(),
          fields[3],
          fields[4],
          fields[5],
          "the test",
          fields[6]};
}

}  // namespace ssdc

namespace {

json serve(ssdc::Backend& backend, const json& request, std::string& data) {
  const std::string operation = request[0];
  if (operation == "prepare") return backend.prepare(request[1]);
  if (operation == "finish_loading") return backend.finish_loading();
  if (operation == "allocate") {
    backend.allocate(request[1], request[2]);
  } else if (operation == "write") {
    std::string bytes(request[3].get<std::size_t>(), '\0');
    std::cin.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    backend.write(request[1], request[2], bytes.data(), bytes.size());
  } else if (operation == "read") {
    std::string bytes(request[3].get<std::size_t>(), '\0');
    backend.read(request[1], request[2], bytes.data(), bytes.size());
    data = std::move(bytes);
  } else if (operation == "copy") {
    backend.copy(request[1], request[2], request[3], request[4], request[5]);
  } else if (operation == "zero") {
    backend.zero(request[1]);
  } else if (operation == "run") {
    backend.run(request[1]);
  } else {
    throw std::invalid_argument("unknown operation " + operation);
  }
  return nullptr;
}

}  // namespace

// The one argument is a platform, or "simulated" for TensorRT's backend on simulated_gpu/.
int main(int, char** argv) {
  const std::string platform = argv[1];
  const auto backend =
      platform == "simulated"
          ? ssdc::open_tensorrt(ssdc::adapt_tensorrt(simulated_tensorrt),
                                std::make_shared<ssdc::CudaDriver>(simulated_driver), 0)
          : ssdc::open_backend(platform, {1});
  for (std::string line; std::getline(std::cin, line);) {
    json reply;
    std::string data;
    try {
      reply["result"] = serve(*backend, json::parse(line), data);
    } catch (const ssdc::BundleError& error) {
      reply = {{"bundle_error", error.what()}};
    }
    std::cout << reply << '\n' << data << std::flush;
  }
}
