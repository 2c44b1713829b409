#include "executor.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace ssdc {

Executor::Executor(const Manifest& manifest, const BackendFactory& factory) {
  for (const auto& [name, spec] : manifest.buffers) {
    Backend& owner = backend(spec.placement, factory);
    owner.allocate(name, spec.size);
    buffers_[name] = {spec.size, {&owner}};
  }
  for (const StepSpec& spec : manifest.steps) {
    Step step{spec.sizes, {}};
    for (auto next = spec.calls.begin(); next != spec.calls.end();) {
      Backend& device = backend(next->placement, factory);
      std::vector<Call> calls;
      for (; next != spec.calls.end() && &backend(next->placement, factory) == &device; ++next)
        calls.push_back(next->call);
      step.legs.push_back(prepare(device, calls));
    }
    steps_[spec.name].push_back(std::move(step));
  }
  for (auto& [name, shapes] : steps_)
    std::sort(shapes.begin(), shapes.end(), [](const Step& a, const Step& b) {
      return std::tie(a.sizes.width, a.sizes.rows, a.sizes.window) <
             std::tie(b.sizes.width, b.sizes.rows, b.sizes.window);
    });
}

Backend& Executor::backend(const std::string& placement, const BackendFactory& factory) {
  auto& known = backends_[placement];
  if (!known) known = factory(placement);
  if (!known) throw std::invalid_argument("no backend was given for the placement " + placement);
  return *known;
}

Executor::Leg Executor::prepare(Backend& device, const std::vector<Call>& calls) {
  const auto is_mirrored = [&](const Binding& binding) {
    auto& [size, holders] = buffers_.at(binding.buffer);
    if (std::find(holders.begin(), holders.end(), &device) == holders.end()) {
      device.allocate(binding.buffer, size);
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
  leg.handle = device.prepare(calls);
  return leg;
}

const Executor::Step& Executor::find(const std::string& name, Sizes needed) const {
  if (const auto shapes = steps_.find(name); shapes != steps_.end())
    for (const Step& step : shapes->second)
      if (step.sizes.width >= needed.width && step.sizes.rows >= needed.rows &&
          (step.sizes.window == 0 || step.sizes.window >= needed.window + step.sizes.width))
        return step;
  throw BundleError("the manifest has no step " + name + " for " + std::to_string(needed.width) +
                    " tokens and " + std::to_string(needed.rows) + " rows");
}

void Executor::run(const Step& step) {
  for (const Leg& leg : step.legs) {
    for (const Binding& input : leg.imports) transfer(input, *leg.backend, home(input.buffer, 0));
    Stopwatch watch;
    leg.backend->run(leg.handle);
    busy_seconds_ += watch.lap();
    for (const Binding& output : leg.exports)
      transfer(output, home(output.buffer, 0), *leg.backend);
  }
}

void Executor::copy_row(const std::string& to, int to_row, int to_columns, const std::string& from,
                        int from_row, int from_columns) {
  const std::size_t size = sizeof(float) * from_columns;
  const std::size_t to_offset = sizeof(float) * to_columns * to_row, from_offset = size * from_row;
  Backend& receiver = home(to, to_offset + size);
  Backend& sender = home(from, from_offset + size);
  if (&receiver == &sender) return receiver.copy(to, to_offset, from, from_offset, size);
  staging_.resize(size);
  sender.read(from, from_offset, staging_.data(), size);
  receiver.write(to, to_offset, staging_.data(), size);
}

void Executor::append(const std::string& cache, int capacity, int start, int count) {
  const std::string fresh = cache + ".new";
  if (!buffers_.count(fresh)) return;
  const std::size_t row = buffers_.at(cache).size / capacity;
  Backend& owner = home(cache, row * (start + count));
  if (&owner != &home(fresh, row * count))
    throw BundleError("the manifest must give " + fresh + " the placement of its cache");
  owner.copy(cache, row * start, fresh, 0, row * count);
}

void Executor::zero(const std::string& buffer) { home(buffer, 0).zero(buffer); }

Backend& Executor::home(const std::string& buffer, std::size_t end) const {
  const auto found = buffers_.find(buffer);
  if (found == buffers_.end() || found->second.size < end)
    throw BundleError("the manifest's buffer " + buffer + " is missing or too small");
  return *found->second.holders.front();
}

void Executor::transfer(const Binding& binding, Backend& to, Backend& from) {
  staging_.resize(tensor_size(binding.dtype, binding.shape));
  from.read(binding.buffer, 0, staging_.data(), staging_.size());
  to.write(binding.buffer, 0, staging_.data(), staging_.size());
}

}  // namespace ssdc
