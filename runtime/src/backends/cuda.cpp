#include "backends/cuda.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace ssdc {
namespace {

constexpr std::size_t kStagingBytes = 4 << 20;

}  // namespace

CudaDriver::CudaDriver(Library library) : library_(std::move(library)) { init(0); }

void CudaDriver::check(int status, const char* function) const {
  if (status == 0) return;
  if (status == kOutOfMemory)
    throw DeviceFullError("the GPU is out of memory; `ssdc inspect` shows what a bundle needs");
  const char* name = nullptr;
  get_error_name.unchecked(status, &name);
  throw DeviceError(std::string(function) + " failed with " +
                    (name ? name : std::to_string(status)));
}

Gpu CudaDriver::gpu(int ordinal) const {
  int count = 0, device = 0, major = 0, minor = 0;
  device_get_count(&count);
  if (ordinal < 0 || ordinal >= count)
    throw DeviceError("there is no GPU " + std::to_string(ordinal) + "; this machine has " +
                      std::to_string(count));
  char name[128] = {};
  std::size_t memory = 0;
  device_get(&device, ordinal);
  device_get_name(name, sizeof(name) - 1, device);
  device_get_attribute(&major, kCapabilityMajor, device);
  device_get_attribute(&minor, kCapabilityMinor, device);
  device_total_mem(&memory, device);
  return {name, 10 * major + minor, memory};
}

Driver open_cuda_driver() {
  Library library;
  try {
    library = open_library("libcuda.so.1");
  } catch (const DeviceError& error) {
    throw DeviceError(std::string("no NVIDIA driver is installed (") + error.what() + ")");
  }
  return std::make_shared<CudaDriver>(library);
}

void check_precision(const std::string& precision, const Gpu& gpu) {
  const int least = precision == "nvfp4"  ? 100
                    : precision == "fp8"  ? 89
                    : precision == "bf16" ? 80
                                          : 0;
  if (gpu.capability < least)
    throw DeviceError(precision + " needs " + describe_capability(least) + ", and " + gpu.name +
                      " has " + describe_capability(gpu.capability) +
                      "; choose fp16, int8 or int4");
}

CudaBackend::CudaBackend(Driver driver, int ordinal)
    : gpu(driver->gpu(ordinal)), driver_(std::move(driver)), process_(getpid()) {
  driver_->device_get(&device_, ordinal);
  driver_->primary_ctx_retain(&context_, device_);  // the one that TensorRT and ONNX Runtime use
  try {
    const Scope scope(*this);
    driver_->stream_create(&stream_, CudaDriver::kNonBlocking);
    on_release([this] { driver_->stream_destroy(stream_); });
    driver_->mem_host_alloc(&staging_, kStagingBytes, 0);
    on_release([this] { driver_->mem_free_host(staging_); });
  } catch (...) {
    release();
    throw;
  }
}

void CudaBackend::release() noexcept {
  if (process_ != getpid()) return;
  const bool is_current = driver_->ctx_push_current.unchecked(context_) == 0;
  if (stream_) driver_->stream_synchronize.unchecked(stream_);
  for (; !owned_.empty(); owned_.pop_back()) {
    try {
      owned_.back()();
    } catch (const std::exception&) {  // after a fault on the GPU every call fails
    }
  }
  if (is_current) pop_context();
  driver_->primary_ctx_release.unchecked(device_);
}

void CudaBackend::push_context() {
  if (process_ != getpid())
    throw DeviceError("CUDA cannot be used after a fork; load the model in the child process");
  driver_->ctx_push_current(context_);
}

void CudaBackend::pop_context() {
  Handle popped = 0;
  driver_->ctx_pop_current.unchecked(&popped);
}

CudaBackend::Address CudaBackend::reserve(std::size_t size) {
  const Scope scope(*this);
  Address memory = 0;
  driver_->mem_alloc(&memory, size);
  on_release([this, memory] { driver_->mem_free(memory); });
  return memory;
}

void CudaBackend::allocate(const std::string& buffer, std::size_t size) {
  buffers_[buffer] = {size};
  if (size > PackedBuffers::kBytes) find(buffer);
}

CudaBackend::Address CudaBackend::address(const std::string& buffer) {
  return find(buffer).address;
}

CudaBackend::Buffer& CudaBackend::find(const std::string& name, std::size_t offset,
                                       std::size_t size) {
  Buffer& buffer = buffers_.at(name);
  if (size > buffer.size || offset > buffer.size - size)
    throw std::out_of_range(name + " is too small");
  if (!buffer.address) buffer.address = reserve(buffer.size), zero(name);
  return buffer;
}

int CudaBackend::prepare(const std::vector<Call>& calls) {
  const Scope scope(*this);
  pack(calls, &Call::outputs, outputs_);
  pack(calls, &Call::inputs, inputs_);
  for (const Call& call : calls)
    for (const Binding& output : call.outputs)
      if (buffers_.count(output.buffer)) flush(&find(output.buffer));  // `bind` refuses any other
  bind(calls);
  return steps_++;
}

void CudaBackend::pack(const std::vector<Call>& calls, std::vector<Binding> Call::* ports,
                       PackedBuffers& pack) {
  // The largest go last, since a transfer ends with the last byte that has changed.
  std::multimap<std::size_t, Buffer*> by_size;
  for (const Call& call : calls)
    for (const Binding& port : call.*ports)
      if (const auto found = buffers_.find(port.buffer); found != buffers_.end())
        by_size.emplace(found->second.size, &found->second);
  if (!pack.address) driver_->fill(pack.address = reserve(pack.kBytes), 0, pack.kBytes, stream_);
  for (const auto& [size, buffer] : by_size)
    if (const auto start = buffer->address ? std::nullopt : pack.add(size))
      *buffer = {size, pack.address + *start, &pack};
}

std::vector<std::string> CudaBackend::finish_loading() {
  const Scope scope(*this);
  // Zeros are sound inputs for any step, and are easily put back.
  for (const auto& buffer : buffers_) find(buffer.first);  // so that no round allocates
  if (all_zero_ && steps_ > 0) {
    flush();
    for (int run = 0; run < 2 * steps_; ++run) enqueue(run / 2);
    for (const auto& buffer : buffers_) zero(buffer.first);
    flush();
    wait();
  }
  return after_warm_up();
}

void CudaBackend::write(const std::string& name, std::size_t offset, const void* data,
                        std::size_t size) {
  const Buffer& buffer = find(name, offset, size);
  all_zero_ = has_outputs_ = false;
  if (buffer.pack != &inputs_ || !inputs_.write(buffer.start(), offset, data, size))
    upload(buffer.address + offset, data, size);
}

void CudaBackend::read(const std::string& name, std::size_t offset, void* data, std::size_t size) {
  const Buffer& buffer = find(name, offset, size);
  if (buffer.pack != &outputs_ && !is_on_host(buffer))
    return download(data, buffer.address + offset, size);
  if (buffer.pack == &outputs_ && !has_outputs_) {
    download(outputs_.host.data(), outputs_.address, outputs_.host.size());
    has_outputs_ = true;
  }
  std::copy_n(buffer.pack->host.data() + buffer.start() + offset, size,
              static_cast<std::byte*>(data));
}

void CudaBackend::copy(const std::string& to, std::size_t to_offset, const std::string& from,
                       std::size_t from_offset, std::size_t size) {
  const Scope scope(*this);
  const Buffer &receiver = find(to, to_offset, size), &sender = find(from, from_offset, size);
  flush(&receiver, to_offset + size);
  driver_->copy(receiver.address + to_offset, sender.address + from_offset, size, stream_);
}

void CudaBackend::zero(const std::string& name) {
  const Scope scope(*this);
  const Buffer& buffer = find(name);
  has_outputs_ = false;
  if (buffer.pack != &inputs_ || !inputs_.write(buffer.start(), 0, nullptr, buffer.size))
    driver_->fill(buffer.address, 0, buffer.size, stream_);
}

void CudaBackend::run(int step) {
  const Scope scope(*this);
  all_zero_ = false;
  flush();
  enqueue(step);
}

void CudaBackend::flush(const Buffer* changed, std::size_t size) {
  has_outputs_ = false;
  for (const auto& [start, end] : inputs_.take_changes())
    upload(inputs_.address + start, inputs_.host.data() + start, end - start);
  if (changed && changed->pack == &inputs_) inputs_.give_up(changed->start(), size);
}

void CudaBackend::upload(Address to, const void* data, std::size_t size) {
  const Scope scope(*this);
  for (std::size_t done = 0, part = 0; done < size; done += part, staged_ += part) {
    if (staged_ == kStagingBytes) wait();
    part = std::min(size - done, kStagingBytes - staged_);
    std::byte* pinned = static_cast<std::byte*>(staging_) + staged_;
    std::memcpy(pinned, static_cast<const std::byte*>(data) + done, part);
    driver_->upload(to + done, pinned, part, stream_);
  }
}

void CudaBackend::download(void* data, Address from, std::size_t size) {
  const Scope scope(*this);
  // Queued uploads are ahead in the stream, so they are done with the staging before it is filled.
  for (std::size_t done = 0, part = 0; done < size; done += part) {
    part = std::min(size - done, kStagingBytes);
    driver_->download(staging_, from + done, part, stream_);
    wait();
    std::memcpy(static_cast<std::byte*>(data) + done, staging_, part);
  }
}

CudaBackend::Handle CudaBackend::capture(const std::function<void()>& work) {
  Handle graph = 0, executable = 0;
  driver_->stream_begin_capture(stream_, CudaDriver::kCaptureThreadLocal);
  try {
    work();
  } catch (...) {
    driver_->stream_end_capture.unchecked(stream_, &graph);
    if (graph) driver_->graph_destroy.unchecked(graph);
    throw;
  }
  driver_->stream_end_capture(stream_, &graph);
  on_release([this, graph] { driver_->graph_destroy(graph); });
  driver_->graph_instantiate(&executable, graph, 0);
  on_release([this, executable] { driver_->graph_exec_destroy(executable); });
  return executable;
}

void CudaBackend::wait() {
  driver_->stream_synchronize(stream_);
  staged_ = 0;
}

}  // namespace ssdc
