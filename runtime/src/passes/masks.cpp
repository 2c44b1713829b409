#include "passes/masks.h"

#include "passes/request.h"
#include "passes/timing.h"

namespace ssdc {
namespace {

// The tokens that a mask allows, as far as the second.
std::vector<Token> first_allowed(const Mask& mask) {
  std::vector<Token> tokens;
  for (std::size_t word = 0; word < mask.words.size() && tokens.size() < 2; ++word)
    for (std::uint32_t bits = mask.words[word]; bits && tokens.size() < 2; bits &= bits - 1)
      tokens.push_back(static_cast<Token>(32 * word) + __builtin_ctz(bits));
  return tokens;
}

}  // namespace

const Mask& Masks::after(const Tree& tree, int node) {
  Path path(tree[node].depth);
  for (; node > 0; node = tree[node].parent) path[tree[node].depth - 1] = tree[node].token;
  const std::lock_guard lock(mutex_);
  Stopwatch watch;
  catch_up();
  const Mask& mask = find(path);
  seconds_ += watch.lap();
  return mask;
}

std::exception_ptr Masks::objection(Token token) {
  const Mask& mask = after(Tree(0), 0);
  if (mask.allows(token)) return nullptr;
  const std::exception_ptr error = mask.error;
  known_.clear();
  if (error) return error;
  return std::make_exception_ptr(
      BundleError("verification chose a token that its mask bars; build the bundle again"));
}

void Masks::add_seconds(double seconds) {
  const std::lock_guard lock(mutex_);
  seconds_ += seconds;
}

void Masks::catch_up() {
  const Path gained(request_.tokens.begin() + request_.prompt_size + settled_,
                    request_.tokens.end());
  if (gained.empty()) return;
  std::map<Path, Mask> kept;
  for (auto& [path, mask] : known_)
    if (path.size() >= gained.size() && std::equal(gained.begin(), gained.end(), path.begin()))
      kept.emplace(Path(path.begin() + gained.size(), path.end()), std::move(mask));
  known_ = std::move(kept);
  settled_ += gained.size();
}

const Mask& Masks::find(const Path& path) {
  if (const auto found = known_.find(path); found != known_.end()) return found->second;
  const bool is_reached =
      path.empty() ||
      (!request_.ends_at(path.back()) && find({path.begin(), path.end() - 1}).allows(path.back()));
  return known_[path] = is_reached ? ask(path) : Mask{};
}

Mask Masks::ask(const Path& path) {
  Path rest(request_.tokens.begin() + request_.prompt_size + shared_, request_.tokens.end());
  rest.insert(rest.end(), path.begin(), path.end());
  const std::size_t unchanged =
      std::mismatch(output_.begin() + shared_, output_.end(), rest.begin(), rest.end()).first -
      output_.begin();
  output_.resize(shared_);
  output_.insert(output_.end(), rest.begin(), rest.end());
  shared_ = settled_;

  std::vector<std::uint32_t> all((vocabulary_ + 31) / 32, ~0u);
  all.back() >>= (32 - vocabulary_ % 32) % 32;
  Mask mask;
  mask.words.assign(all.size(), ~0u);
  try {
    if (request_.options.mask) request_.options.mask(output_, unchanged, mask.words.data());
    mask.words.back() &= all.back();
    if (first_allowed(mask).empty())
      throw ArgumentError("mask", "the mask allows no token after the first " +
                                      std::to_string(output_.size()) + " of the output");
  } catch (const std::exception&) {
    // It matters only if the target gets here, and so does not depend on what was drafted.
    output_.clear(), shared_ = 0;
    return {{}, false, {}, std::current_exception()};
  }
  if (output_.size() < static_cast<std::size_t>(request_.options.min_tokens)) {
    Mask longer = mask;
    for (const Token end : request_.ends)
      if (longer.allows(end)) longer.words[end / 32] ^= 1u << end % 32;
    if (!first_allowed(longer).empty()) mask = std::move(longer);
  }
  mask.allows_all = mask.words == all;
  if (const auto tokens = first_allowed(mask); tokens.size() == 1) mask.forced = tokens.front();
  return mask;
}

}  // namespace ssdc
