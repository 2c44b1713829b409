#include "backends/cuda_backend.h"

#include <algorithm>
#include <cstring>

namespace ssdc {
namespace {

constexpr std::size_t kStagingBytes = 1 << 20;

void check_device_exists(int device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess)
    throw DeviceError(std::string("this bundle needs an NVIDIA GPU, and CUDA finds none (") +
                      cudaGetErrorString(status) +
                      "); check the driver with nvidia-smi, or build with `--platform cpu`");
  if (device >= count)
    throw DeviceError("device is " + std::to_string(device) + ", and CUDA finds only " +
                      std::to_string(count) + ", numbered from 0");
}

}  // namespace

void check_cuda(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the application's next check does not find it
  throw DeviceError("CUDA cannot " + std::string(action) + ": " + cudaGetErrorString(status));
}

DeviceMemory allocate_on_device(std::size_t size, const std::string& purpose) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, size),
             "allocate " + std::to_string(size) + " bytes for " + purpose);
  return DeviceMemory(memory);
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check_cuda(cudaGetDevice(&previous_), "find the current GPU");
  check_cuda(cudaSetDevice(device), "select the GPU");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

CudaBackend::CudaBackend(int device) : device_(device) {
  check_device_exists(device);
  const DeviceScope scope(device_);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_.reset(stream);
  void* staging = nullptr;
  check_cuda(cudaMallocHost(&staging, kStagingBytes), "allocate pinned memory");
  staging_.reset(staging);
}

void CudaBackend::allocate(const std::string& buffer, std::size_t size) {
  const DeviceScope scope(device_);
  buffers_.emplace(buffer, Buffer{allocate_on_device(size, buffer), size});
  zero(buffer);
}

int CudaBackend::prepare(const std::vector<Call>& calls) {
  const DeviceScope scope(device_);
  std::map<std::string, std::vector<std::byte>> saved;  // an empty one stands for zeros
  for (const Call& call : calls)
    for (const Binding& output : call.outputs) {
      std::vector<std::byte>& contents = saved[output.buffer];
      if (all_zero_) continue;
      contents.resize(buffers_.at(output.buffer).size);
      read(output.buffer, 0, contents.data(), contents.size());
    }
  const int step = bind_and_warm(calls);
  for (const auto& [buffer, contents] : saved)
    contents.empty() ? zero(buffer) : write(buffer, 0, contents.data(), contents.size());
  wait();
  return step;
}

void CudaBackend::write(const std::string& buffer, std::size_t offset, const void* data,
                        std::size_t size) {
  const DeviceScope scope(device_);
  all_zero_ = false;
  for (std::size_t done = 0; done < size;) {
    if (staged_ == kStagingBytes) wait();
    const std::size_t part = std::min(size - done, kStagingBytes - staged_);
    std::byte* pinned = static_cast<std::byte*>(staging_.get()) + staged_;
    std::memcpy(pinned, static_cast<const std::byte*>(data) + done, part);
    staged_ += part;
    check_cuda(cudaMemcpyAsync(address(buffer) + offset + done, pinned, part,
                               cudaMemcpyHostToDevice, stream()),
               "write to the GPU");
    done += part;
  }
}

void CudaBackend::read(const std::string& buffer, std::size_t offset, void* data,
                       std::size_t size) {
  const DeviceScope scope(device_);
  check_cuda(
      cudaMemcpyAsync(data, address(buffer) + offset, size, cudaMemcpyDeviceToHost, stream()),
      "read from the GPU");
  wait();
}

void CudaBackend::copy(const std::string& to, std::size_t to_offset, const std::string& from,
                       std::size_t from_offset, std::size_t size) {
  const DeviceScope scope(device_);
  check_cuda(cudaMemcpyAsync(address(to) + to_offset, address(from) + from_offset, size,
                             cudaMemcpyDeviceToDevice, stream()),
             "copy between buffers");
}

void CudaBackend::zero(const std::string& buffer) {
  const DeviceScope scope(device_);
  check_cuda(cudaMemsetAsync(address(buffer), 0, buffers_.at(buffer).size, stream()),
             "zero a buffer");
}

void CudaBackend::run(int step) {
  const DeviceScope scope(device_);
  all_zero_ = false;
  enqueue(step);
}

std::byte* CudaBackend::address(const std::string& buffer) const {
  return static_cast<std::byte*>(buffers_.at(buffer).memory.get());
}

void CudaBackend::wait() {
  check_cuda(cudaStreamSynchronize(stream()), "finish its work");
  staged_ = 0;
}

}  // namespace ssdc
