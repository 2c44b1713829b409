#include "api/runtime.h"
#include "backends/placements.h"

namespace ssdc {

Model::Model(const std::filesystem::path& bundle, const Hardware& hardware)
    : Model(bundle, native_backends(read_manifest(bundle), hardware, system_libraries())) {}

Model::Model(const std::filesystem::path& bundle, const BackendFactory& backends)
    : runtime_(std::make_shared<Runtime>(bundle, backends)) {}

Options Model::default_options() const { return runtime_->manifest.defaults; }
int Model::context() const { return runtime_->manifest.context; }
int Model::slots() const { return runtime_->manifest.slots; }
int Model::free_slots() const { return runtime_->scheduler.free_slots(); }
int Model::waiting() const { return runtime_->scheduler.waiting(); }
const std::vector<std::string>& Model::warnings() const { return runtime_->scheduler.warnings(); }
int Model::vocabulary() const { return runtime_->manifest.target.vocabulary; }
const std::vector<Token>& Model::end_tokens() const { return runtime_->manifest.end_tokens; }

std::vector<float> Model::logits(const std::string& role, const std::vector<Token>& prompt,
                                 const std::vector<Token>& tokens,
                                 const std::vector<int>& parents) const {
  if (role != names::TARGET && (role != names::DRAFT || !runtime_->manifest.draft))
    throw std::invalid_argument("the bundle has no model called " + role);
  if (tokens.size() != parents.size())
    throw std::invalid_argument("each of the tree's tokens needs one parent");
  const Request request(prompt, {}, runtime_->manifest, ++runtime_->requests);
  Tree tree(prompt.back());
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    const int parent = parents[index];
    if (parent < 0 || parent >= tree.size() || tokens[index] < 0 || tokens[index] >= vocabulary())
      throw std::invalid_argument("node " + std::to_string(index + 1) +
                                  " has a bad token or parent");
    if (tree[parent].depth == runtime_->manifest.tree.depth)
      throw std::invalid_argument("the tree is deeper than the bundle's");
    tree.add(parent, tokens[index], false);
  }

  return runtime_->scheduler.logits(role, request, tree);
}

}  // namespace ssdc
