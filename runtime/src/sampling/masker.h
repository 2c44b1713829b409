// Runs the graph that applies a request's masks and its bias to a model's logits.
#pragma once

#include "passes/executor.h"
#include "passes/request.h"

namespace ssdc {

class Masker {
 public:
  Masker(Executor& executor, const std::string& role, std::string scope, int vocabulary)
      : executor_(executor),
        scope_(std::move(scope)),
        logits_{names::LOGITS.format(role), 0, vocabulary},
        unmasked_{names::UNMASKED.format(scope_), 0, vocabulary} {}

  // Row i of the logits must be nodes[i]'s. Returns whether there was anything to change.
  bool apply(const Request& request, const Tree& tree, const std::vector<int>& nodes) {
    const std::size_t width = (logits_.columns + 31) / 32;
    std::vector<std::uint32_t> words;
    for (std::size_t row = 0; request.masks && row < nodes.size(); ++row) {
      // A node with no mask is never reached, or ends the request, so any token may follow it.
      const Mask& mask = request.masks->after(tree, nodes[row]);
      if (mask.allows_all || mask.words.empty()) continue;
      words.resize(nodes.size() * width, ~0u);
      std::copy_n(mask.words.begin(), std::min(width, mask.words.size()), &words[row * width]);
    }
    if (words.empty() && request.options.logit_bias.empty()) return false;

    Stopwatch watch;
    const int rows = static_cast<int>(nodes.size());
    words.resize(rows * width, ~0u);
    executor_.write(names::MASK.format(scope_), words);
    write_bias(request.options.logit_bias);
    executor_.copy_rows(unmasked_, logits_, rows);
    executor_.run(executor_.find(names::MASK.format(scope_), {0, rows}));
    if (request.masks) request.masks->add_seconds(watch.lap());
    return true;
  }

  // Gives those rows their own values back.
  void undo(int rows) { executor_.copy_rows(logits_, unmasked_, rows); }

 private:
  using Bias = std::map<Token, double>;

  void write_bias(const Bias& bias) {
    if (bias_ == bias) return;
    bias_.reset();
    std::vector<float> values(logits_.columns);
    for (const auto& [token, value] : bias)
      if (token < logits_.columns) values[token] = static_cast<float>(value);
    executor_.write(names::BIAS.format(scope_), values);
    bias_ = bias;
  }

  Executor& executor_;
  const std::string scope_;
  const Executor::Rows logits_, unmasked_;
  std::optional<Bias> bias_ = Bias();  // what is on the device; unset after a failed write
};

}  // namespace ssdc
