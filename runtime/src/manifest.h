// A bundle's manifest.json, checked so that nothing later has to doubt it.
#pragma once

#include <map>

#include "ssdc/backend.h"
#include "ssdc/ssdc.h"

namespace ssdc {

inline constexpr int kFormat = 1;

struct TreeLimits {
  int depth;
  int nodes;  // without the root
  int branching;
  int frontier;   // nodes that the draft expands in one pass
  bool adaptive;  // whether a policy may choose a smaller tree
};

// A step's static shape. 0 stands for a size that its graphs do not have.
struct Sizes {
  int width = 0;   // tokens through the decoder
  int rows = 0;    // rows of logits
  int window = 0;  // cache rows that attention reads
};

struct BufferSpec {
  std::string placement;
  DType dtype;
  std::size_t size;  // bytes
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

struct ModelSpec {
  int vocabulary;  // tokens that its head scores
  int capacity;    // rows of each cache
  std::vector<std::string> caches;
  double parameters = 1;
};

struct Manifest {
  std::string platform;
  std::map<std::string, int> devices;  // by placement; one that is not listed is on device 0
  int context;
  int chunk;
  TreeLimits tree;
  std::vector<Token> end_tokens;
  Options defaults;
  ModelSpec target;
  std::optional<ModelSpec> draft;
  std::map<std::string, BufferSpec> buffers;
  std::vector<StepSpec> steps;
};

// Also checks that every file is present and whole. Throws BundleError.
Manifest read_manifest(const std::filesystem::path& bundle);

// In bytes. Throws BundleError if it is absurdly large.
std::size_t tensor_size(DType dtype, const std::vector<std::int64_t>& shape);

}  // namespace ssdc
