// A bundle's buffers and steps, spread over its backends.
#pragma once

#include <utility>

#include "manifest.h"
#include "stopwatch.h"

namespace ssdc {

// A buffer lives on the backend of its placement. A graph on another backend that binds it gets
// a mirror there, which is filled through the host before the graph runs and emptied after.
class Executor {
 public:
  // The calls of a step that run one after another on one backend.
  struct Leg {
    Backend* backend;
    int handle;
    std::vector<Binding> imports;
    std::vector<Binding> exports;
  };

  struct Step {
    Sizes sizes;
    std::vector<Leg> legs;
  };

  Executor(const Manifest& manifest, const BackendFactory& factory);

  // The smallest shape of a step that has the width and rows needed, and whose window holds
  // `needed.window` filled rows as well as the rows that it writes.
  const Step& find(const std::string& name, Sizes needed = {}) const;
  void run(const Step& step);

  // Offsets and counts are in values of the buffer's own type.
  template <class Value>
  void write(const std::string& buffer, const std::vector<Value>& values, std::size_t offset = 0) {
    const std::size_t start = offset * sizeof(Value), size = values.size() * sizeof(Value);
    home(buffer, start + size).write(buffer, start, values.data(), size);
  }

  template <class Value>
  std::vector<Value> read(const std::string& buffer, std::size_t count) {
    Backend& backend = home(buffer, count * sizeof(Value));
    std::vector<Value> values(count);
    Stopwatch watch;
    backend.read(buffer, 0, values.data(), count * sizeof(Value));
    busy_seconds_ += watch.lap();
    return values;
  }

  // Copies one row between two fp32 matrices. The source's rows may be the shorter.
  void copy_row(const std::string& to, int to_row, int to_columns, const std::string& from,
                int from_row, int from_columns);
  // Graphs that cannot update a cache in place leave its new rows in the buffer `<cache>.new`.
  // If there is one, copies `count` rows from it to the cache, from the row `start` on.
  void append(const std::string& cache, int capacity, int start, int count);
  void zero(const std::string& buffer);

  // The time spent running steps and waiting for their results, since the last call.
  double take_busy_seconds() { return std::exchange(busy_seconds_, 0); }

 private:
  struct Buffer {
    std::size_t size;
    std::vector<Backend*> holders;  // its home, then its mirrors
  };

  Backend& backend(const std::string& placement, const BackendFactory& factory);
  Leg prepare(Backend& backend, const std::vector<Call>& calls);
  // The backend that owns a buffer, once it is known to hold at least `end` bytes.
  Backend& home(const std::string& buffer, std::size_t end) const;
  void transfer(const Binding& binding, Backend& to, Backend& from);

  std::map<std::string, std::shared_ptr<Backend>> backends_;
  std::map<std::string, Buffer> buffers_;
  std::map<std::string, std::vector<Step>> steps_;  // each list from small to large
  std::vector<std::byte> staging_;
  double busy_seconds_ = 0;
};

}  // namespace ssdc
