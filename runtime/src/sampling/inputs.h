// The inputs of logit processing, which `propose` and `verify` each have a set of.
#pragma once

#include <cmath>

#include "passes/executor.h"
#include "passes/request.h"
#include "passes/tree.h"
#include "sampling/random.h"

namespace ssdc {

class SamplingInputs {
 public:
  // `scope` is "propose" or "verify", and `depth` that of the deepest node that it is given.
  SamplingInputs(Executor& executor, std::string scope, int vocabulary, int depth)
      : executor_(executor), scope_(std::move(scope)), vocabulary_(vocabulary), depth_(depth) {}

  // For a step whose rows are `nodes`: the settings, their paths, and the keys of their noise, if
  // there is to be any. Under `Stream::token` a key depends on a position alone. With
  // `level`, each node is that deep in the chain of a later round, and gets that round's keys.
  void write(const Request& request, const Tree& tree, const std::vector<int>& nodes,
             std::optional<Stream> noise, std::optional<int> level = {}) {
    if (request.rule() == Rule::greedy) return;
    write_settings(request.options, noise.has_value());
    std::vector<std::int32_t> keys;
    for (const int node : nodes) {
      const int position = request.size() + tree[node].depth;
      RandomKey key(request.seed, Stream::token, position);
      if (noise == Stream::proposal)
        key = RandomKey(request.seed, *noise, level ? position - *level : request.size(),
                        level.value_or(node));
      key.append_to(keys);
    }
    executor_.write(names::KEYS.format(scope_), keys);

    // Without penalties the counts have no effect, so another request's may stay.
    if (!request.has_penalties()) return;
    write_counts(request);
    std::vector<Token> drafted(nodes.size() * depth_, -1);
    for (std::size_t row = 0; row < nodes.size(); ++row)
      for (int node = nodes[row]; node > 0; node = tree[node].parent)
        if (tree[node].token < vocabulary_)
          drafted[row * depth_ + tree[node].depth - 1] = tree[node].token;
    executor_.write(names::DRAFTED.format(scope_), drafted);
  }

 private:
  void write_settings(const Options& options, bool noisy) {
    const bool samples = options.temperature > 0;
    std::vector<double> values(names::SETTINGS_SIZE);
    values[names::SETTING_TEMPERATURE] = samples ? std::max(options.temperature, 1e-20) : 1;
    values[names::SETTING_NOISE] = samples && noisy;
    values[names::SETTING_TOP_K] = samples && options.top_k < vocabulary_ ? options.top_k : 0;
    values[names::SETTING_TOP_P] = samples ? std::max(options.top_p, 1e-20) : 1;
    values[names::SETTING_LOG_MIN_P] = std::log(options.min_p);
    values[names::SETTING_REPETITION_PENALTY] = options.repetition_penalty;
    values[names::SETTING_PRESENCE_PENALTY] = options.presence_penalty;
    values[names::SETTING_FREQUENCY_PENALTY] = options.frequency_penalty;
    executor_.write(names::SETTINGS.format(scope_),
                    std::vector<float>(values.begin(), values.end()));
  }

  void write_counts(const Request& request) {
    // They have no owner while they change, so that after an exception they are made afresh.
    const bool afresh = std::exchange(owner_, 0) != request.id;
    if (afresh) counts_.assign(vocabulary_, 0), counted_ = 0;
    for (; counted_ < request.size(); ++counted_) {
      const Token token = request.tokens[counted_];
      if (token >= vocabulary_) continue;
      counts_[token] = counted_ < request.prompt_size ? 1 : counts_[token] + 2;
      if (!afresh)
        executor_.write(names::COUNTS.format(scope_), std::vector{counts_[token]}, token);
    }
    if (afresh) executor_.write(names::COUNTS.format(scope_), counts_);
    owner_ = request.id;
  }

  Executor& executor_;
  const std::string scope_;
  const int vocabulary_;
  const int depth_;
  std::vector<int> counts_;  // for each token: twice its count in the output, plus 1 if prompted
  std::uint64_t owner_ = 0;  // the request whose counts are on the device; 0 for none
  int counted_ = 0;          // how many of its tokens they include
};

}  // namespace ssdc
