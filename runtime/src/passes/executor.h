// A bundle's buffers and steps, spread over its backends.
#pragma once

#include <mutex>
#include <utility>

#include "bundle/manifest.h"
#include "passes/stopwatch.h"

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

  // Where rows of an fp32 matrix begin.
  struct Rows {
    std::string buffer;
    int first;
    int columns;
  };

  Executor(const Manifest& manifest, const BackendFactory& factory);

  // The smallest shape of a step that has the width, rows and span needed, and whose window holds
  // `needed.window` filled rows as well as the rows that it writes.
  const Step& find(const std::string& name, Sizes needed = {}) const;
  void run(const Step& step);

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
  void copy_rows(const Rows& to, const Rows& from, int count = 1);
  // Graphs that cannot update a cache in place leave its new rows in the buffer `<cache>.new`.
  bool is_appended(const std::string& cache) const;
  // If so, copies `count` rows from there to the cache, from the row `start` on.
  void append(const std::string& cache, int capacity, int start, int count);
  void zero(const std::string& buffer);

  const std::vector<std::string>& warnings() const { return program_->warnings; }

  // The time spent running steps and waiting for their results, since the last call.
  double take_busy_seconds() { return std::exchange(busy_seconds_, 0); }

 private:
  struct Buffer {
    std::size_t size;
    std::vector<Device*> holders;  // its home, then its mirrors
  };

  // Unchanged after loading.
  struct Program {
    std::map<Backend*, Device> devices;
    std::map<std::string, Buffer> buffers;
    std::map<std::string, std::vector<Step>> steps;  // each list from small to large
    std::vector<std::string> warnings;
  };

  Leg prepare(Device& device, const std::vector<Call>& calls);
  // The device that owns a buffer, once it is known to hold at least `end` bytes.
  Device& home(const std::string& buffer, std::size_t end) const;
  void copy(Device& receiver, const std::string& to, std::size_t to_offset, Device& sender,
            const std::string& from, std::size_t from_offset, std::size_t size);

  std::shared_ptr<Program> program_ = std::make_shared<Program>();
  std::vector<std::byte> staging_;
  double busy_seconds_ = 0;
};

}  // namespace ssdc
