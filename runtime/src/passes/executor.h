// A bundle's buffers and steps, spread over its backends.
#pragma once

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "bundle/manifest.h"
#include "passes/timing.h"

namespace ssdc {

// A buffer lives on the backend of its placement. A graph on another backend that binds it gets
// a mirror there, which is filled through the host before the graph runs and emptied after.
//
// An executor belongs to one thread at a time. A copy shares the buffers and steps, and may serve
// another thread: calls to any one backend then take turns.
class Executor {
 public:
  struct Device {
    std::shared_ptr<Backend> backend;
    std::mutex mutex;
  };

  // The calls of a step that run one after another on one backend.
  struct Leg {
    Device* device;
    int handle;
    std::vector<Binding> imports;
    std::vector<Binding> exports;
  };

  struct Step {
    Sizes sizes;
    std::vector<Leg> legs;
  };

  // Where rows of a matrix of 4-byte values begin.
  struct Rows {
    std::string buffer;
    int first;
    int columns;
  };

  Executor(const Manifest& manifest, const BackendFactory& factory) {
    std::map<std::string, Device*> placed;
    const auto device_of = [&](const std::string& placement) -> Device& {
      Device*& device = placed[placement];
      if (device) return *device;
      std::shared_ptr<Backend> backend = factory(placement);
      if (!backend)
        throw std::invalid_argument("no backend was given for the placement " + placement);
      device = &program_->devices[backend.get()];
      device->backend = std::move(backend);
      return *device;
    };

    for (const auto& [name, spec] : manifest.buffers) {
      Device& owner = device_of(spec.placement);
      owner.backend->allocate(name, spec.size);
      program_->buffers[name] = {spec.size, spec.shape, {&owner}};
    }
    for (const StepSpec& spec : manifest.steps) {
      Step step{spec.sizes, {}};
      for (auto next = spec.calls.begin(); next != spec.calls.end();) {
        Device& device = device_of(next->placement);
        std::vector<Call> calls;
        for (; next != spec.calls.end() && &device_of(next->placement) == &device; ++next)
          calls.push_back(next->call);
        step.legs.push_back(prepare(device, calls));
      }
      program_->steps[spec.name].push_back(std::move(step));
    }
    for (auto& [name, shapes] : program_->steps)
      std::sort(shapes.begin(), shapes.end(), [](const Step& a, const Step& b) {
        return std::tie(a.sizes.width, a.sizes.rows, a.sizes.span, a.sizes.window) <
               std::tie(b.sizes.width, b.sizes.rows, b.sizes.span, b.sizes.window);
      });
    for (auto& [backend, device] : program_->devices)
      for (std::string& warning : backend->finish_loading())
        program_->warnings.push_back(std::move(warning));
  }

  bool has(const std::string& step) const { return program_->steps.count(step); }
  // Among the shapes of a step that has no width, or 0 if there is no such step.
  int most_rows(const std::string& step) const {
    return has(step) ? program_->steps.at(step).back().sizes.rows : 0;
  }
  // The smallest shape of a step that has the width, rows and span needed, and whose window holds
  // `needed.window` filled rows as well as the rows that it writes.
  const Step& find(const std::string& name, Sizes needed = {}) const {
    if (const auto shapes = program_->steps.find(name); shapes != program_->steps.end())
      for (const Step& step : shapes->second) {
        const auto [width, rows, window, span] = step.sizes;
        if (width >= needed.width && rows >= needed.rows && span >= needed.span &&
            (window == 0 || window >= needed.window + span))
          return step;
      }
    throw BundleError("the manifest has no step " + name + " for " + std::to_string(needed.width) +
                      " tokens and " + std::to_string(needed.rows) + " rows");
  }

  void run(const Step& step) {
    const auto transfer = [&](const Binding& binding, Device& to, Device& from) {
      copy(to, binding.buffer, 0, from, binding.buffer, 0,
           tensor_size(binding.dtype, binding.shape));
    };
    for (const auto& [device, handle, imports, exports] : step.legs) {
      for (const Binding& input : imports) transfer(input, *device, home(input.buffer, 0));
      {
        Stopwatch watch;
        const std::lock_guard lock(device->mutex);
        device->backend->run(handle);
        busy_seconds_ += watch.lap();
      }
      for (const Binding& output : exports) transfer(output, home(output.buffer, 0), *device);
    }
  }

  // Offsets and counts are in values of the buffer's own type.
  template <class Value>
  void write(const std::string& buffer, const std::vector<Value>& values, std::size_t offset = 0) {
    const std::size_t start = offset * sizeof(Value), size = values.size() * sizeof(Value);
    Device& device = home(buffer, start + size);
    const std::lock_guard lock(device.mutex);
    device.backend->write(buffer, start, values.data(), size);
  }

  template <class Value>
  std::vector<Value> read(const std::string& buffer, std::size_t count) {
    Device& device = home(buffer, count * sizeof(Value));
    std::vector<Value> values(count);
    Stopwatch watch;
    const std::lock_guard lock(device.mutex);
    device.backend->read(buffer, 0, values.data(), count * sizeof(Value));
    busy_seconds_ += watch.lap();
    return values;
  }

  // Between two buffers. The source's rows may be the shorter, if there is only one.
  void copy_rows(const Rows& to, const Rows& from, int count = 1) {
    const std::size_t size = sizeof(float) * from.columns * count;
    const std::size_t to_offset = sizeof(float) * to.columns * to.first;
    const std::size_t from_offset = sizeof(float) * from.columns * from.first;
    copy(home(to.buffer, to_offset + size), to.buffer, to_offset,
         home(from.buffer, from_offset + size), from.buffer, from_offset, size);
  }

  // The first `count` of the `rows` that a buffer has, or by default all of it.
  void copy_start(const std::string& to, const std::string& from, int count = 1, int rows = 1) {
    const std::size_t size = size_of(from) / rows * count;
    copy(home(to, size), to, 0, home(from, size), from, 0, size);
  }

  // Between two caches of one shape: `count` of the rows that each has for every head.
  void copy_cache(const std::string& to, const std::string& from, int capacity, int first,
                  int count) {
    const auto& shape = program_->buffers.at(to).shape;
    const bool is_by_head = shape.size() == 4 && shape[2] == capacity;
    if (!is_by_head && shape[0] != capacity) return copy_start(to, from);
    const std::size_t size = size_of(to), run = is_by_head ? size / shape[0] / shape[1] : size;
    const std::size_t row = run / capacity;
    for (std::size_t start = row * first; start < size; start += run)
      copy(home(to, size), to, start, home(from, size), from, start, row * count);
  }

  // Graphs that cannot update a cache in place leave its new rows in the buffer `<cache>.new`.
  bool is_appended(const std::string& cache) const {
    return has_buffer(names::NEW_ROWS.format(cache));
  }
  bool has_buffer(const std::string& name) const { return program_->buffers.count(name); }

  // If so, copies `count` rows from there to the cache, from the row `start` on.
  void append(const std::string& cache, int capacity, int start, int count) {
    if (!is_appended(cache)) return;
    const std::string fresh = names::NEW_ROWS.format(cache);
    const std::size_t row = program_->buffers.at(cache).size / capacity;
    Device& owner = home(cache, row * (start + count));
    if (&owner != &home(fresh, row * count))
      throw BundleError("the manifest must give " + fresh + " the placement of its cache");
    copy(owner, cache, row * start, owner, fresh, 0, row * count);
  }

  void zero(const std::string& buffer) {
    Device& device = home(buffer, 0);
    const std::lock_guard lock(device.mutex);
    device.backend->zero(buffer);
  }

  const std::vector<std::string>& warnings() const { return program_->warnings; }

  // The time spent running steps and waiting for their results, since the last call.
  double take_busy_seconds() { return std::exchange(busy_seconds_, 0); }

 private:
  struct Buffer {
    std::size_t size;
    std::vector<std::int64_t> shape;
    std::vector<Device*> holders;  // its home, then its mirrors
  };

  // Unchanged after loading.
  struct Program {
    std::map<Backend*, Device> devices;
    std::map<std::string, Buffer> buffers;
    std::map<std::string, std::vector<Step>> steps;  // each list from small to large
    std::vector<std::string> warnings;
  };

  Leg prepare(Device& device, const std::vector<Call>& calls) {
    const auto is_mirrored = [&](const Binding& binding) {
      auto& [size, shape, holders] = program_->buffers.at(binding.buffer);
      if (std::find(holders.begin(), holders.end(), &device) == holders.end()) {
        device.backend->allocate(binding.buffer, size);
        holders.push_back(&device);
      }
      return holders.front() != &device;
    };
    Leg leg{&device, 0, {}, {}};
    std::set<std::string> current;  // mirrors that need no further filling within this leg
    for (const Call& call : calls) {
      for (const Binding& input : call.inputs)
        if (is_mirrored(input) && current.insert(input.buffer).second) leg.imports.push_back(input);
      for (const Binding& output : call.outputs) {
        if (is_mirrored(output)) leg.exports.push_back(output);
        current.insert(output.buffer);
      }
    }
    leg.handle = device.backend->prepare(calls);
    return leg;
  }

  // The device that owns a buffer, once it is known to hold at least `end` bytes.
  Device& home(const std::string& buffer, std::size_t end) const {
    const auto found = program_->buffers.find(buffer);
    if (found == program_->buffers.end() || found->second.size < end)
      throw BundleError("the manifest's buffer " + buffer + " is missing or too small");
    return *found->second.holders.front();
  }

  std::size_t size_of(const std::string& buffer) const {
    home(buffer, 0);
    return program_->buffers.at(buffer).size;
  }

  void copy(Device& receiver, const std::string& to, std::size_t to_offset, Device& sender,
            const std::string& from, std::size_t from_offset, std::size_t size) {
    {
      const std::lock_guard lock(sender.mutex);
      if (&receiver == &sender) return sender.backend->copy(to, to_offset, from, from_offset, size);
      staging_.resize(size);
      sender.backend->read(from, from_offset, staging_.data(), size);
    }
    const std::lock_guard lock(receiver.mutex);
    receiver.backend->write(to, to_offset, staging_.data(), size);
  }

  std::shared_ptr<Program> program_ = std::make_shared<Program>();
  std::vector<std::byte> staging_;
  double busy_seconds_ = 0;
};

}  // namespace ssdc
