#include <algorithm>
#include <type_traits>

#include "kernels/attention.h"
#include "kernels/onnx/operators.h"
#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

// The inputs of TreeAttention: these, and then the others for each slot. LayerAttention has a base
// too, which the rows among its inputs have had subtracted. Int8Attention has that, and the
// steps of the keys and of the values follow those two.
enum Shared { kQkv, kMembers, kPlaces, kCosines, kSines, kShared };
enum Cached { kKeys, kValues, kKeySteps, kValueSteps };
enum Own { kPositions, kStart, kPrefix, kPaths, kBase };

int within(int index, int end, const char* problem) {
  require(index >= 0 && index < end, problem);
  return index;
}

void run_attention(const Path& path, AttentionLayer layer, bool has_base, const Run& run) {
  const std::size_t caches = layer.turn ? 4 : 2, each = caches + kBase + has_base;
  const ort::Type stored = layer.turn ? ort::int8 : ort::fp32;
  const Array shape = run.input(kShared + kKeys, stored, {1, kAny, kAny, kAny});
  const Array cosines = run.input(kCosines, ort::fp32, {kAny, kAny});
  layer.key_heads = shape[1], layer.capacity = shape[2], layer.size = shape[3];
  layer.cosines = cosines.values(), layer.pairs = cosines[1];
  layer.sines = run.input(kSines, ort::fp32, {cosines[0], cosines[1]}).values();
  require(shape.size() > 0 && layer.heads % layer.key_heads == 0 && 2 * layer.pairs <= layer.size,
          "the heads do not fit the cache");
  require(!layer.turn || ((layer.turn & (layer.turn - 1)) == 0 && layer.size % layer.turn == 0),
          "the turn does not fit the heads");
  const std::int64_t width = std::int64_t{layer.heads} * layer.size;
  const std::int64_t cached = layer.only_reads ? 0 : 2 * shape.shape[1] * layer.size;
  const Array qkv = run.input(kQkv, ort::fp32, {kAny, width + cached});
  const Array members = run.input(kMembers, ort::int32, {kAny, kAny});
  const Array places = run.input(kPlaces, ort::int32, {kAny});
  const int span = members[1];
  require(run.inputs() == kShared + each * members[0], "the inputs do not fit the number of slots");
  float* results = run.output(0, {places[0], width});

  // Only the tokens that have a place are computed, so an idle slot costs nothing.
  std::vector<std::vector<int>> placed(members[0]);
  const auto place_of = [&](int token) { return places.values<int>()[token]; };
  for (int token = 0; token < places[0]; ++token)
    placed[within(place_of(token), members[0] * span, "a place is out of range") / span].push_back(
        token);

  std::vector<AttendingSlot> slots;
  for (int slot = 0; slot < members[0]; ++slot) {
    const auto own = [&](Own input, ort::Type type, Dimensions dimensions) {
      return run.input(kShared + each * slot + caches + input, type, dimensions);
    };
    const auto bind = [&](auto*& data, Cached input, ort::Type type, int size) {
      using Value = std::remove_reference_t<decltype(*data)>;
      const Array array =
          run.input(kShared + each * slot + input, type, {1, shape[1], shape[2], size});
      data = layer.only_reads ? static_cast<Value*>(array.data)
                              : run.update<Value>(1 + caches * slot + input, array);
    };
    AttendingSlot attending{};
    if (layer.turn) {
      bind(attending.int8_keys.levels, kKeys, stored, layer.size);
      bind(attending.int8_values.levels, kValues, stored, layer.size);
      bind(attending.int8_keys.steps, kKeySteps, ort::bf16, 1);
      bind(attending.int8_values.steps, kValueSteps, ort::bf16, 1);
    } else {
      bind(attending.keys, kKeys, stored, layer.size);
      bind(attending.values, kValues, stored, layer.size);
    }
    if (placed[slot].empty()) continue;
    const int* positions = own(kPositions, ort::int32, {span}).values<int>();
    const int start = *own(kStart, ort::int32, {1}).values<int>();
    const int* prefixes = own(kPrefix, ort::int32, {span, 1}).values<int>();
    const Array paths = own(kPaths, ort::int32, {span, kAny});
    require(paths[1] > 0, "a path is empty");
    within(start, layer.capacity - span + 1, "the tokens do not fit the cache");
    const int base = has_base ? *own(kBase, ort::int32, {1}).values<int>() : 0;
    within(base, cosines[0], "the base is too far");
    attending.path_length = paths[1], attending.base = base;
    auto& tokens = slots.emplace_back(std::move(attending)).tokens;
    for (const int token : placed[slot]) {
      const int index = place_of(token) % span;
      const int member = members.values<int>()[place_of(token)];
      const int* rows = paths.values<int>() + static_cast<std::size_t>(index) * paths[1];
      for (int back = 0; back < paths[1]; ++back)
        within(rows[back], layer.capacity, "a path leaves the cache");
      tokens.push_back(
          {qkv.values() + within(member, qkv[0], "a member is out of range") * qkv.shape[1],
           results + token * width, within(positions[index], cosines[0], "a position is too far"),
           start + index, within(prefixes[index], layer.capacity + 1, "a prefix leaves the cache"),
           rows});
    }
  }
  attend(path, layer, slots);
}

// With `is_int8`, the caches come in fours, as attention takes them.
void run_move(bool is_int8, const Run& run) {
  const Array sources = run.input(0, ort::int32, {kAny});
  const int destination = *run.input(1, ort::int32, {1}).values<int>();
  const Array shape = run.input(2, is_int8 ? ort::int8 : ort::fp32, {1, kAny, kAny, kAny});
  const int capacity = shape[2];
  within(destination, capacity - sources[0] + 1, "the rows do not fit the cache");
  std::vector<std::pair<int, int>> moves;
  for (int index = 0; index < sources[0]; ++index) {
    const int* source = sources.values<int>() + index;
    if (index == 0 || source[0] != source[-1])
      moves.emplace_back(within(*source, capacity, "a row leaves the cache"), destination + index);
  }
  std::vector<std::pair<void*, std::size_t>> caches;  // with the bytes of a row
  for (std::size_t index = 0; index + 2 < run.inputs(); ++index) {
    const auto add = [&](auto value, ort::Type type, int size) {
      const Array array = run.input(index + 2, type, {1, shape[1], shape[2], size});
      caches.emplace_back(run.update<decltype(value)>(index, array), sizeof(value) * size);
    };
    if (!is_int8) {
      add(float{}, ort::fp32, shape[3]);
    } else if (index % 4 < kKeySteps) {
      add(std::int8_t{}, ort::int8, shape[3]);
    } else {
      add(std::uint16_t{}, ort::bf16, 1);
    }
  }

  const auto rows = static_cast<double>(caches.size() * shape[1] * moves.size());
  parallel_for(static_cast<int>(caches.size()), 50 * rows, [&](int cache) {
    const auto [data, size] = caches[cache];
    thread_local Scratch<std::byte> scratch;
    std::byte* held = scratch(moves.size() * size);
    for (int head = 0; head < shape[1]; ++head) {
      std::byte* first = static_cast<std::byte*>(data) + head * size * capacity;
      for (std::size_t index = 0; index < moves.size(); ++index)
        std::copy_n(first + moves[index].first * size, size, held + index * size);
      for (std::size_t index = 0; index < moves.size(); ++index)
        std::copy_n(held + index * size, size, first + moves[index].second * size);
    }
  });
}

Kernel attention(const Node& node, bool is_general, int turn = 0) {
  AttentionLayer layer{};
  layer.turn = turn;
  layer.heads = node.integer("heads", 1);
  layer.first = node.integer("first", 0);
  layer.sliding = node.integer("sliding", 1);
  if (is_general) layer.cap = node.number("cap"), layer.only_reads = node.integer("shares", 0);
  return [=, &path = node.path](const Run& run) { run_attention(path, layer, is_general, run); };
}

}  // namespace

Kernel tree_attention(const Node& node) { return attention(node, false); }
Kernel layer_attention(const Node& node) { return attention(node, true); }
Kernel int8_attention(const Node& node) { return attention(node, true, node.integer("turn", 1)); }
Kernel move_rows(const Node&) {
  return [](const Run& run) { run_move(false, run); };
}
Kernel move_int8_rows(const Node&) {
  return [](const Run& run) { run_move(true, run); };
}

}  // namespace ssdc::kernels
