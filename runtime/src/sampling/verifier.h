// Runs the `verify` graphs over the target's logits.
#pragma once

#include "sampling/inputs.h"
#include "sampling/masker.h"

namespace ssdc {

// `verify.result` is a status, the next token, and the path with its last node repeated.
inline constexpr int kStatus = 0, kToken = 1, kPath = 2;

struct Verdict {
  std::vector<int> path;           // the accepted nodes, from the root
  Token token;                     // the target's own next token after them
  std::vector<Logprobs> logprobs;  // if asked for: of the accepted tokens, and of that one
};

// Where the verifier expects the distribution that a node's children were drawn from.
inline Executor::Rows drawn_from(const Manifest& manifest, int slot, int node) {
  // With several slots they wait in a buffer of their own, for each slot's turn to be judged.
  return {manifest.slots > 1 ? names::VERIFY_DRAFTS : names::VERIFY_DRAFT,
          slot * (manifest.tree.nodes + 1) + node, manifest.target.vocabulary};
}

class Verifier {
 public:
  Verifier(Executor& executor, const Manifest& manifest)
      : executor_(executor),
        manifest_(manifest),
        limits_(manifest.tree),
        vocabulary_(manifest.target.vocabulary),
        inputs_(executor, names::VERIFY, vocabulary_, limits_.depth),
        masker_(executor, names::TARGET, names::VERIFY, vocabulary_) {}

  // Row i of the target's logits must be node i's. Empty if those that matter are not finite.
  std::optional<Verdict> verify(const Request& request, int slot, const Tree& tree) {
    // With nothing to reject the two rules draw alike, and coupling is the cheaper.
    const Rule rule =
        request.rule() == Rule::rejection && tree.size() == 1 ? Rule::coupled : request.rule();
    std::string step = names::UNFILTERED.format(names::VERIFY);
    if (!request.is_unfiltered() || !executor_.has(step)) step = step_name(names::VERIFY, rule);
    const bool is_masked = masker_.apply(request, tree, tree.all());
    inputs_.write(request, tree, tree.all(), Stream::token);
    write_trials(request, tree, executor_.find(step, {0, tree.size()}).sizes.rows, rule);
    if (rule == Rule::rejection && manifest_.slots > 1)
      executor_.copy_rows({names::VERIFY_DRAFT, 0, vocabulary_}, drawn_from(manifest_, slot, 0),
                          tree.size());

    std::vector<int> result = run(step, tree);
    // The wide graph computes the same function of the same random numbers, so this is no retry.
    if (result[kStatus] == names::STATUS_TOO_WIDE) result = run(names::WIDE.format(step), tree);
    if (result[kStatus] != names::STATUS_OK) return std::nullopt;

    const int last = result.back();
    if (last < 0 || last >= tree.size() || result[kToken] < 0 || result[kToken] >= vocabulary_)
      throw BundleError("the step " + step + " gave an impossible result; build the bundle again");
    Verdict verdict{tree.path(last), result[kToken], {}};
    if (!request.options.logprobs) return verdict;

    if (is_masked) masker_.undo(tree.size());
    std::vector<Token> chosen(tree.size());  // what followed each node of the path
    for (const int node : verdict.path) {
      if (node > 0) chosen[tree[node].parent] = tree[node].token;
      chosen[node] = verdict.token;
    }
    std::vector<Logprobs> all = logprobs(chosen, *request.options.logprobs);
    for (const int node : verdict.path) verdict.logprobs.push_back(std::move(all[node]));
    return verdict;
  }

  // Of `chosen[i]` and of the `count` likeliest tokens, by row i of the target's logits.
  std::vector<Logprobs> logprobs(const std::vector<Token>& chosen, int count) {
    const auto& step = executor_.find(names::VERIFY_LOGPROBS, {0, static_cast<int>(chosen.size())});
    std::vector<Token> padded = chosen;
    padded.resize(step.sizes.rows);
    executor_.write(names::VERIFY_CHOSEN, padded);
    executor_.run(step);

    // A row is the chosen token, and then the likeliest.
    const std::size_t columns = 1 + std::min(kMostLogprobs, vocabulary_);
    const auto tokens = executor_.read<Token>(names::VERIFY_RANKED, chosen.size() * columns);
    const auto values = executor_.read<float>(names::VERIFY_LOGPROBS, tokens.size());
    std::vector<Logprobs> result;
    for (std::size_t row = 0; row < chosen.size(); ++row) {
      Logprobs& entry = result.emplace_back(Logprobs{chosen[row], values[row * columns], {}});
      for (std::size_t column = 1; column <= std::min<std::size_t>(count, columns - 1); ++column)
        entry.top.emplace_back(tokens[row * columns + column], values[row * columns + column]);
    }
    return result;
  }

 private:
  void write_trials(const Request& request, const Tree& tree, int rows, Rule rule) {
    const std::size_t trials = static_cast<std::size_t>(rows) * limits_.branching;
    std::vector<int> children(trials), tokens(trials), drawn(trials);
    std::vector<float> uniforms(trials);
    for (int node = 0; node < tree.size(); ++node) {
      int trial = node * limits_.branching;
      for (const int child : tree[node].children) {
        children[trial] = child;
        tokens[trial] = tree[child].token;
        drawn[trial] = tree[child].drawn;
        uniforms[trial] =
            RandomKey(request.seed, Stream::acceptance, request.size(), child).uniform();
        ++trial;
      }
    }
    executor_.write(names::VERIFY_CHILDREN, children);
    executor_.write(names::VERIFY_TOKENS, tokens);
    if (rule != Rule::rejection) return;
    executor_.write(names::VERIFY_DRAWN, drawn);
    executor_.write(names::VERIFY_UNIFORMS, uniforms);
  }

  std::vector<int> run(const std::string& step, const Tree& tree) {
    executor_.run(executor_.find(step, {0, tree.size()}));
    return executor_.read<int>(names::VERIFY_RESULT, kPath + limits_.depth + 1);
  }

  Executor& executor_;
  const Manifest& manifest_;
  const TreeLimits limits_;
  const int vocabulary_;
  SamplingInputs inputs_;
  Masker masker_;
};

}  // namespace ssdc
