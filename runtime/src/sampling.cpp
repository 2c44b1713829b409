#include "sampling.h"

#include <cmath>

namespace ssdc {

SamplingInputs::SamplingInputs(Executor& executor, std::string scope, int vocabulary, int depth)
    : executor_(executor), scope_(std::move(scope)), vocabulary_(vocabulary), depth_(depth) {}

void SamplingInputs::begin(const Request& request) {
  if (request.rule() == Rule::greedy) return;
  const Options& options = request.options;
  const bool samples = options.temperature > 0;
  // In the order of `Settings` in the compiler's graphs/scores.py.
  const double settings[] = {
      samples ? std::max(options.temperature, 1e-20) : 1,
      samples ? 1.0 : 0.0,
      samples && options.top_k < vocabulary_ ? options.top_k : 0.0,
      samples ? std::max(options.top_p, 1e-20) : 1,
      std::log(options.min_p),
      options.repetition_penalty,
      options.presence_penalty,
      options.frequency_penalty,
  };
  executor_.write(scope_ + ".settings",
                  std::vector<float>(std::begin(settings), std::end(settings)));

  // Without penalties the counts have no effect, so an earlier request's may stay.
  if (!request.has_penalties()) return;
  counts_.assign(vocabulary_, 0);
  for (int index = 0; index < request.prompt_size; ++index)
    if (request.tokens[index] < vocabulary_) counts_[request.tokens[index]] = 1;
  counted_ = request.prompt_size;
  executor_.write(scope_ + ".counts", counts_);
}

void SamplingInputs::write(const Request& request, const Tree& tree, const std::vector<int>& nodes,
                           Stream noise) {
  if (request.rule() == Rule::greedy) return;
  std::vector<std::int32_t> keys;
  for (const int node : nodes) {
    const RandomKey key = noise == Stream::token
                              ? RandomKey(request.seed, noise, request.size() + tree[node].depth)
                              : RandomKey(request.seed, noise, request.size(), node);
    key.append_to(keys);
  }
  executor_.write(scope_ + ".keys", keys);

  if (!request.has_penalties()) return;
  count(request);
  std::vector<Token> drafted(nodes.size() * depth_, -1);
  for (std::size_t row = 0; row < nodes.size(); ++row)
    for (int node = nodes[row]; node > 0; node = tree[node].parent)
      if (tree[node].token < vocabulary_)
        drafted[row * depth_ + tree[node].depth - 1] = tree[node].token;
  executor_.write(scope_ + ".drafted", drafted);
}

void SamplingInputs::count(const Request& request) {
  for (; counted_ < request.size(); ++counted_) {
    const Token token = request.tokens[counted_];
    if (token >= vocabulary_) continue;
    counts_[token] += 2;
    executor_.write(scope_ + ".counts", std::vector{counts_[token]}, token);
  }
}

}  // namespace ssdc
