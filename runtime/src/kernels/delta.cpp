#include "kernels/delta.h"

#include <algorithm>
#include <cmath>

#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

// A step from one state to another, of which 0 is the settled one. Nodes count through the table's
// rows, and then the pass's tokens.
struct Visit {
  int node, from, to;
};

// Depth first, so that few states are alive at once, and a chain needs only one.
std::vector<Visit> plan_visits(const DeltaPass& pass) {
  std::vector<Visit> visits;
  for (int row = 0; row < pass.rows; ++row)
    if (pass.folded[row]) visits.push_back({row, 0, 0});

  const int root = pass.rows + pass.span;
  std::vector<std::vector<int>> children(root + 1);
  std::vector<bool> is_placed(root);
  for (int token = 0; token < pass.span; ++token) {
    int parent = root;
    for (int node = 0; node <= pass.rows + token; ++node) {
      if (!(node < pass.rows ? pass.older[token * pass.rows + node]
                             : pass.ancestors[token * pass.span + node - pass.rows]))
        continue;
      if (!is_placed[node]) children[parent].push_back(node);
      is_placed[parent = node] = true;
    }
  }

  std::vector<Visit> pending{{root, 0, 0}};
  while (!pending.empty()) {
    const Visit visit = pending.back();
    pending.pop_back();
    if (visit.node != root) visits.push_back(visit);
    // The child that comes last may overwrite its parent's state.
    for (const int child : children[visit.node])
      pending.push_back(
          {child, visit.to, visit.to + (visit.to == 0 || child != children[visit.node].front())});
  }
  return visits;
}

void move_tail(const DeltaLayer& layer, const DeltaPass& pass) {
  const std::size_t size = layer.channels();
  thread_local Scratch<float> scratch;
  float* const moved = scratch(layer.history * size);
  for (int index = 0; index < layer.history; ++index) {
    const int source = pass.tail[index];
    std::copy_n(source < 0 ? pass.table + ~source * layer.row() : pass.latest + source * size, size,
                moved + index * size);
  }
  std::copy_n(moved, layer.history * size, pass.latest);
}

// Fills all of a token's row but its update and its sum. `mixed` gets its query, key and value.
void prepare_token(const Path& path, const DeltaLayer& layer, const DeltaPass& pass, int token,
                   float* __restrict mixed) {
  const std::size_t size = layer.channels();
  std::fill_n(mixed, size, 0.0f);
  for (int tap = 0; tap <= layer.history; ++tap) {
    const int source =
        tap < layer.history ? pass.history[token * layer.history + tap] : layer.history + token;
    const float* input = source < 0               ? pass.table + ~source * layer.row()
                         : source < layer.history ? pass.latest + source * size
                                                  : pass.inputs + (source - layer.history) * size;
    for (std::size_t i = 0; i < size; ++i) mixed[i] += input[i] * layer.filters[tap * size + i];
  }
  thread_local Scratch<float> scratch;
  float* const gains = scratch(size);
  std::fill_n(gains, size, 1.0f);
  path.gate(Activation::silu, mixed, gains, static_cast<int>(size), mixed);
  const auto key_size = static_cast<float>(layer.key_size);
  for (int head = 0; head < 2 * layer.key_heads; ++head) {
    float* const own = mixed + head * layer.key_size;
    std::fill_n(gains, layer.key_size,
                1 / (head < layer.key_heads ? key_size : std::sqrt(key_size)));
    path.rms_norm(own, gains, layer.key_size, 1e-6f / key_size, own);
  }

  float* row = std::copy_n(pass.inputs + token * size, size, pass.new_rows + token * layer.row());
  row = std::copy_n(mixed + layer.keys(), layer.keys(), row) + layer.values();
  const float* gates = pass.gates + (2 * token + 1) * layer.value_heads;
  for (int head = 0; head < layer.value_heads; ++head) {
    const float x = gates[head] + layer.rates[layer.value_heads + head];
    row[head] = layer.rates[head] * (std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))));
  }
}

void visit_head(const Path& path, const DeltaLayer& layer, const DeltaPass& pass,
                const std::vector<Visit>& visits, const float* mixed, int head) {
  int deepest = 0;
  for (const Visit& visit : visits) deepest = std::max(deepest, visit.to);
  const std::size_t size = std::size_t{1} * layer.key_size * layer.value_size;
  thread_local Scratch<float> scratch;
  float *const states = scratch(deepest * (size + 1) + 1), *const sums = states + deepest * size;
  const auto state = [&](int at) {
    return at ? states + (at - 1) * size : pass.state + head * size;
  };
  const int key = head / (layer.value_heads / layer.key_heads) * layer.key_size;
  const int value = head * layer.value_size;

  for (const auto [node, from, to] : visits) {
    const int token = node - pass.rows;
    float* const row = token < 0 ? const_cast<float*>(pass.table) + node * layer.row()
                                 : pass.new_rows + token * layer.row();  // only this is written
    float* const updates = row + layer.channels() + layer.keys();
    float* const decays = updates + layer.values();
    DeltaStep step{};
    step.from = state(from), step.to = state(to);
    step.rows = layer.key_size, step.size = layer.value_size;
    step.decay = decays[head] < -46 ? 0 : std::exp(decays[head]);  // subnormal numbers are slow
    step.key = row + layer.channels() + key, step.update = updates + value;
    sums[to] = (from ? sums[from] : 0) + decays[head];
    if (token >= 0) {
      const float* own = mixed + std::size_t{1} * token * layer.channels();
      step.query = own + key, step.value = own + 2 * layer.keys() + value;
      step.rate = 1 / (1 + std::exp(-pass.gates[2 * token * layer.value_heads + head]));
      step.result = pass.results + std::size_t{1} * token * layer.values() + value;
      decays[layer.value_heads + head] = sums[to];
    }
    path.delta(step);
  }
}

}  // namespace

void run_delta(const Path& path, const DeltaLayer& layer, const DeltaPass& pass) {
  const std::size_t span = pass.span;
  std::fill_n(pass.results, span * layer.values(), 0.0f);
  std::fill_n(pass.new_rows, span * layer.row(), 0.0f);
  const std::vector<Visit> visits = plan_visits(pass);
  if (visits.empty()) return;  // an idle slot
  move_tail(layer, pass);

  std::vector<int> tokens;
  for (const Visit& visit : visits)
    if (visit.node >= pass.rows) tokens.push_back(visit.node - pass.rows);
  thread_local Scratch<float> scratch;
  float* const mixed = scratch(span * layer.channels());
  const int count = static_cast<int>(tokens.size());
  parallel_for(count, 2.0 * count * layer.channels(), [&](int index) {
    const int token = tokens[index];
    prepare_token(path, layer, pass, token, mixed + std::size_t{1} * token * layer.channels());
  });
  parallel_for(layer.value_heads,
               0.2 * static_cast<double>(visits.size()) * layer.values() * layer.key_size,
               [&](int head) { visit_head(path, layer, pass, visits, mixed, head); });
}

}  // namespace ssdc::kernels
