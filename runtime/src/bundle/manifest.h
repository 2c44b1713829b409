// A bundle's manifest.json, checked so that nothing later has to doubt it.
#pragma once

#include <algorithm>
#include <map>

#include "bundle/pieces.h"
#include "names.h"
#include "ssdc/backend.h"

namespace ssdc {

inline constexpr int kFormat = 2;

struct TreeLimits {
  int depth;
  int nodes;  // without the root
  int branching;
  int frontier;        // nodes that the draft expands in one pass
  bool adaptive;       // whether a policy may choose a smaller tree
  int candidates = 0;  // that `propose` gives for each node
  int chain = 0;       // the length of SSD's chains; 0 if the bundle cannot run it
  int guesses = 0;     // the most outcomes that SSD drafts for
};

// A step's static shape. 0 stands for a size that its graphs do not have.
struct Sizes {
  int width = 0;   // tokens through the decoder
  int rows = 0;    // rows of logits
  int window = 0;  // cache rows that attention reads
  int span = 0;    // tokens that each slot attends for; with one slot, the width
};

struct BufferSpec {
  std::string placement;
  DType dtype;
  std::size_t size;  // bytes
  std::vector<std::int64_t> shape{};
};

struct PlacedCall {
  std::string placement;
  Call call;
};

struct StepSpec {
  std::string name;
  Sizes sizes;
  std::vector<PlacedCall> calls;
};

// docs/bundle.md defines the fields of these three.
struct NearSpec {
  std::vector<std::string> caches;
  int capacity, limit, kept, reach;
};

struct RecurrentSpec {
  std::vector<std::string> states, tables;
  int rows, history;
};

struct BlockSpec {
  int size;
  Token mask;
};

struct ModelSpec {
  int vocabulary;  // tokens that its head scores
  int capacity;    // rows of each cache
  std::vector<std::string> caches;
  double parameters = 1;
  std::string precision{};
  std::string kind = "model";  // of a draft: its row in drafters/table.h
  int features = 0;            // values of the target's that it reads for each token
  int levels = 0;              // of the deepest tree that a draft can offer
  std::optional<NearSpec> near{};
  std::optional<RecurrentSpec> recurrent{};
  // Of a mixture of experts: the parameters that passes of 1, 2 and more tokens should read.
  std::vector<double> reads{};
  std::optional<BlockSpec> block{};
  int inputs = vocabulary;         // ids that its graph takes
  std::optional<Pieces> pieces{};  // of a draft with another tokenizer
  int ring = 0;                    // of a further member of an ensemble: logits that a slot keeps

  bool is_member() const { return ring > 0; }
  double parameters_read(std::size_t tokens) const {
    return reads.empty() ? parameters : reads[std::min(tokens, reads.size()) - 1];
  }
};

inline std::string describe_capability(int capability) {
  return "SM " + std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

struct Gpu {
  std::string name;
  int capability;  // 87 for SM 8.7
  std::size_t memory = 0;

  std::string describe() const { return name + " (" + describe_capability(capability) + ")"; }
};

struct Placement {
  // What its engines were built by, and for.
  struct Engines {
    std::string tensorrt;
    std::optional<Gpu> gpu;  // TensorRT-RTX builds for any
  };

  std::string platform;
  int device = 0;
  std::optional<Engines> engines{};
};

struct Manifest {
  bool has_masks() const { return buffers.count(names::MASK.format(names::VERIFY)); }
  bool draft_is_member() const { return draft && draft->is_member(); }  // of an ensemble
  // Null if there is none.
  const ModelSpec* model(const std::string& role) const {
    if (role == names::TARGET) return &target;
    if (role == names::DRAFT) return draft ? &*draft : nullptr;
    return members.count(role) ? &members.at(role) : nullptr;
  }

  std::string platform;  // the target's
  std::map<std::string, Placement> placements;
  int context;
  int slots = 1;
  int chunk;
  TreeLimits tree;
  std::vector<Token> end_tokens;
  Options defaults;
  ModelSpec target;
  std::optional<ModelSpec> draft;
  std::map<std::string, ModelSpec> members;  // of an ensemble, by role, but for those two
  std::map<std::string, BufferSpec> buffers;
  std::vector<StepSpec> steps;
  std::filesystem::path folder;
  bool has_text_tables = false;
  std::map<std::string, std::string> chat_sources;  // "chat_template", and its special tokens
};

// A draft's pass in passes of the target, judged by their sizes.
double assumed_draft_pass(const Manifest& manifest);

// Also checks that every file is present and whole, with `afresh` by reading them all even if they
// have passed before. Throws BundleError.
Manifest read_manifest(const std::filesystem::path& bundle, bool afresh = false);

// In bytes. Throws BundleError if it is absurdly large.
std::size_t tensor_size(DType dtype, const std::vector<std::int64_t>& shape);

}  // namespace ssdc
