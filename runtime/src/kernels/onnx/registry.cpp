// Offering the kernels to ONNX Runtime.
#include <map>
#include <mutex>
#include <vector>

#include "kernels/onnx/operators.h"

namespace ssdc::kernels {
namespace {

using namespace ort;

constexpr const char* kDomain = "ssdc";

struct Signature {
  const char* name;
  MakeKernel* make;
  std::vector<Type> inputs, outputs;
  bool is_variadic = false;  // whether the last input and the last output stand for several
};

// Bundles name these for good. An operator that must mean something else needs a new name.
std::vector<Signature> signatures() {
  return {
      {"FloatProduct", float_product, {fp32, fp32}, {fp32}},
      {"Int8Product", int8_product, {fp32, int8, fp32, int32}, {fp32}},
      {"Int4Product", int4_product, {fp32, uint8, bf16, fp32}, {fp32}},
      {"Int8BlockProduct", int8_block_product, {fp32, int8, fp32, int8}, {fp32}},
      {"Int4BlockProduct", int4_block_product, {fp32, uint8, fp32, int8}, {fp32}},
      {"RoutedFloatProduct", routed_float_product, {fp32, fp32, int32}, {fp32}},
      {"RoutedInt8Product", routed_int8_product, {fp32, int8, fp32, int32, int32}, {fp32}},
      {"RoutedInt4Product", routed_int4_product, {fp32, uint8, bf16, fp32, int32}, {fp32}},
      {"RoutedInt8BlockProduct",
       routed_int8_block_product,
       {fp32, int8, fp32, int8, int32},
       {fp32}},
      {"RoutedInt4BlockProduct",
       routed_int4_block_product,
       {fp32, uint8, fp32, int8, int32},
       {fp32}},
      {"Route", route, {fp32}, {fp32, int32}},
      {"Blend", blend, {fp32, fp32}, {fp32}},
      {"TreeAttention", tree_attention, {fp32, int32, int32, fp32, fp32, any}, {fp32}, true},
      {"LayerAttention", layer_attention, {fp32, int32, int32, fp32, fp32, any}, {fp32}, true},
      {"SharedAttention", layer_attention, {fp32, int32, int32, fp32, fp32, any}, {fp32}, true},
      {"Int8Attention", int8_attention, {fp32, int32, int32, fp32, fp32, any}, {fp32, any}, true},
      {"SharedInt8Attention", int8_attention, {fp32, int32, int32, fp32, fp32, any}, {fp32}, true},
      {"GatedDelta", gated_delta, {fp32, fp32, fp32, fp32, fp32, fp32, fp32, int32}, {fp32}, true},
      {"MoveRows", move_rows, {int32, int32, fp32}, {fp32}, true},
      {"MoveInt8Rows", move_int8_rows, {int32, int32, any}, {any}, true},
      {"RmsNorm", rms_norm, {fp32, fp32}, {fp32}},
      {"SiluGate", silu_gate, {fp32}, {fp32}},
      {"GeluGate", gelu_gate, {fp32}, {fp32}},
      {"SigmoidGate", sigmoid_gate, {fp32}, {fp32}},
      {"SoftCap", soft_cap, {fp32}, {fp32}},
      {"Scores", scores, {fp32, fp32, int32, int32}, {fp32}},
      {"Perturb", perturb, {fp32, int32, fp32}, {fp32}},
      {"Top", top, {fp32}, {fp32, int32}},
  };
}

struct Described : Operator {
  Signature signature;
};

const Signature& of(const Operator* op) { return static_cast<const Described*>(op)->signature; }

struct Instance {
  const Table* table;
  Kernel kernel;
};

// No exception may cross into ONNX Runtime.
template <class Action>
Status* guarded(const Table* table, const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return CreateStatus(table, kInvalidArgument, error.what());
  }
}

Presence presence(const Signature& signature, const std::vector<Type>& types, std::size_t index) {
  return signature.is_variadic && index + 1 == types.size() ? variadic : required;
}

Described describe(Signature signature) {
  Described op{{}, std::move(signature)};
  op.version = kVersion;
  op.name = [](const Operator* self) { return of(self).name; };
  op.provider = [](const Operator*) { return "CPUExecutionProvider"; };
  op.input_type = [](const Operator* self, std::size_t index) { return of(self).inputs[index]; };
  op.input_count = [](const Operator* self) { return of(self).inputs.size(); };
  op.output_type = [](const Operator* self, std::size_t index) { return of(self).outputs[index]; };
  op.output_count = [](const Operator* self) { return of(self).outputs.size(); };
  op.input_presence = [](const Operator* self, std::size_t index) {
    return presence(of(self), of(self).inputs, index);
  };
  op.output_presence = [](const Operator* self, std::size_t index) {
    return presence(of(self), of(self).outputs, index);
  };
  op.input_memory = [](const Operator*, std::size_t) { return 0; };
  op.least_variadic_inputs = op.least_variadic_outputs = [](const Operator*) { return 1; };
  op.variadic_inputs_are_alike = op.variadic_outputs_are_alike = [](const Operator*) { return 0; };
  op.create = [](const Operator* self, const Table* table, const Attributes* attributes,
                 void** instance) {
    return guarded(table, [&] {
      *instance = new Instance{table, of(self).make({table, attributes, chosen_path()})};
    });
  };
  op.compute = [](void* instance, Context* context) {
    const Instance& self = *static_cast<const Instance*>(instance);
    return guarded(self.table, [&] { self.kernel({self.table, context}); });
  };
  op.destroy = [](void* instance) { delete static_cast<Instance*>(instance); };
  return op;
}

// Sessions point into these, and may outlive the destructors of statics, so they are never freed.
struct Registry {
  std::mutex mutex;
  std::vector<Described> operators;
  std::map<const Table*, Domain*> domains;  // a process may have loaded several ONNX Runtimes
};

Domain* domain_for(const Table* table) {
  static Registry& registry = *new Registry;
  const std::lock_guard lock(registry.mutex);
  if (registry.operators.empty())
    for (Signature& signature : signatures()) registry.operators.push_back(describe(signature));
  Domain*& domain = registry.domains[table];
  if (domain) return domain;
  check(table, CreateCustomOpDomain(table, kDomain, &domain));
  for (const Operator& op : registry.operators)
    check(table, CustomOpDomain_Add(table, domain, &op));
  return domain;
}

}  // namespace

void* register_operators(void* session_options, const void* api_base) noexcept {
  const auto* base = static_cast<const Base*>(api_base);
  const Table* table = base->table(kVersion);
  if (!table)
    return CreateStatus(base->table(1), kInvalidArgument, "ssdc needs a newer ONNX Runtime");
  return guarded(table, [&] {
    auto* options = static_cast<SessionOptions*>(session_options);
    check(table, AddCustomOpDomain(table, options, domain_for(table)));
  });
}

}  // namespace ssdc::kernels
