// The loop. Every mode and every backend runs this one.
#include <utility>

#include "runtime.h"
#include "stopwatch.h"

namespace ssdc {

class Session::Loop {
 public:
  Loop(std::shared_ptr<Runtime> runtime, std::vector<Token> prompt, const Options& options)
      : request(std::move(prompt), options, runtime->manifest),
        runtime_(std::move(runtime)),
        id_(++runtime_->sessions_opened) {}

  std::vector<Token> step() {
    if (reason != FinishReason::none || request.cancelled) return {};
    const std::lock_guard lock(runtime_->mutex);
    // Ownership is given up for the round, so that after an exception the next one starts afresh.
    if (std::exchange(runtime_->owner, 0) != id_) begin();
    try {
      std::vector<Token> tokens = request.size() == request.prompt_size ? first_token() : round();
      runtime_->owner = id_;
      return tokens;
    } catch (const Cancelled&) {
      return {};
    }
  }

  void stop(int unused) {
    if (unused < 0 || unused > latest_tokens_)
      throw std::invalid_argument("`unused` must be from 0 to the size of the latest round");
    latest_tokens_ -= unused;
    for (; static_cast<int>(latest_accepted_.size()) > latest_tokens_; latest_accepted_.pop_back())
      count_accepted(latest_accepted_.size() - 1, -1);
    reason = FinishReason::stop;
  }

  Request request;
  Stats stats;
  FinishReason reason = FinishReason::none;

 private:
  void begin() {
    runtime_->target.begin(request);
    runtime_->verifier.begin(request);
    if (request.options.mode == Mode::plain) return;
    for (const auto& drafter : runtime_->drafters) drafter->begin(request);
    if (!policy_) policy_ = runtime_->make_policy(request);
  }

  std::vector<Token> first_token() {
    Stopwatch watch;
    const Tree root(request.tokens.back());
    prefill(request.size());
    std::optional<Verdict> verdict = runtime_->verifier.judge(request, root);
    if (!verdict) verdict = recover();
    stats.prefill_seconds += watch.lap();
    return emit(root, *verdict);
  }

  // Draft a tree, score all of it in one pass of the target, and keep the accepted path.
  std::vector<Token> round() {
    Stopwatch watch;
    Runtime& runtime = *runtime_;
    // The target adds a token of its own, so a deeper tree would only overshoot the limit.
    const int depth = std::min(runtime.manifest.tree.depth, request.limit - request.size() - 1);
    const bool speculates = policy_ && depth > 0;
    prefill(request.size() - 1);  // nothing to do, unless another session has had a turn
    if (speculates)
      for (const auto& drafter : runtime.drafters) drafter->prefill(request);
    stats.prefill_seconds += watch.lap();
    runtime.executor.take_busy_seconds();

    Tree offered(request.tokens.back());
    if (speculates)
      for (const auto& drafter : runtime.drafters)
        stats.draft_failed |= !drafter->grow(request, offered, depth, *policy_);
    const std::vector<int> chosen = speculates ? policy_->select(offered) : offered.all();
    const Tree tree = offered.subtree(chosen);
    const double drafting = runtime.executor.take_busy_seconds();

    runtime.target.score(tree, tree.all());
    const double scoring = runtime.executor.take_busy_seconds();
    std::optional<Verdict> verdict = runtime.verifier.judge(request, tree);
    const double verifying = runtime.executor.take_busy_seconds();
    if (verdict) {
      runtime.target.keep(tree, verdict->path);
    } else {
      verdict = recover();
    }

    if (speculates) {
      const Outcome outcome{offered.path(chosen[verdict->path.back()]), verdict->token, tree.size(),
                            drafting, scoring + verifying};
      for (const auto& drafter : runtime.drafters) drafter->accept(offered, outcome.path);
      policy_->learn(offered, outcome);
    }
    count_round(tree);
    stats.draft_seconds += drafting;
    stats.target_seconds += scoring;
    stats.verify_seconds += verifying + runtime.executor.take_busy_seconds();
    stats.decode_seconds += watch.lap();
    return emit(tree, *verdict);
  }

  void count_round(const Tree& tree) {
    stats.rounds += 1;
    stats.drafted += tree.size() - 1;
    std::size_t deepest = 0;
    for (const int node : tree.all()) deepest = std::max<std::size_t>(deepest, tree[node].depth);
    stats.reached_by_depth.resize(std::max(deepest, stats.reached_by_depth.size()));
    stats.accepted_by_depth.resize(stats.reached_by_depth.size());
    for (std::size_t level = 0; level < deepest; ++level) stats.reached_by_depth[level] += 1;
  }

  // Counts the latest round's accepted token at `index`, or with -1 takes it back.
  void count_accepted(std::size_t index, int change) {
    stats.accepted += change;
    stats.accepted_by_depth[index] += change;
    if (latest_accepted_[index].rank < 0) stats.looked_up += change;
  }

  // Brings the target's cache to the first `count` tokens. The newest token is never reused,
  // because its logits are needed.
  void prefill(int count) {
    Decoder& target = runtime_->target;
    target.rewind(request, request.size() - 1);
    const int reused = target.held();
    target.extend(request, count);
    stats.prefill_tokens += count - reused;
  }

  // NaN may have come from another request or a rejected branch. Only if the request's own tokens
  // give it again, on a zeroed cache, would the target alone have failed.
  Verdict recover() {
    runtime_->target.clear();
    prefill(request.size());
    if (auto verdict = runtime_->verifier.judge(request, Tree(request.tokens.back())))
      return *verdict;
    runtime_->target.clear();
    throw NumericError("the target's logits at position " + std::to_string(request.size() - 1) +
                       " are not finite; if it is built in fp16 it has overflowed, so build it "
                       "with `precision: bf16`");
  }

  std::vector<Token> emit(const Tree& tree, const Verdict& verdict) {
    const int accepted = static_cast<int>(verdict.path.size()) - 1;
    const std::vector<Token>& ends = runtime_->manifest.end_tokens;
    std::vector<Token> tokens;
    for (int index = 0; index <= accepted && reason == FinishReason::none; ++index) {
      const Token token = index < accepted ? tree[verdict.path[index + 1]].token : verdict.token;
      tokens.push_back(token);
      request.tokens.push_back(token);
      if (std::find(ends.begin(), ends.end(), token) != ends.end()) {
        reason = FinishReason::stop;
      } else if (request.size() == request.limit) {
        reason = FinishReason::length;
      }
    }
    latest_tokens_ = static_cast<int>(tokens.size());
    latest_accepted_.clear();
    for (int index = 0; index < std::min(accepted, latest_tokens_); ++index) {
      latest_accepted_.push_back(tree[verdict.path[index + 1]].evidence);
      count_accepted(index, 1);
    }
    return tokens;
  }

  const std::shared_ptr<Runtime> runtime_;
  const std::uint64_t id_;
  std::unique_ptr<Policy> policy_;  // null in plain mode
  int latest_tokens_ = 0;
  std::vector<Evidence> latest_accepted_;
};

Session::Session(const Model& model, std::vector<Token> prompt, const Options& options)
    : loop_(std::make_unique<Loop>(model.runtime_, std::move(prompt), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<Token> Session::step() { return loop_->step(); }
void Session::stop(int unused) { loop_->stop(unused); }
void Session::cancel() { loop_->request.cancelled = true; }
const Stats& Session::stats() const { return loop_->stats; }

FinishReason Session::finish_reason() const {
  const bool cancelled = loop_->reason == FinishReason::none && loop_->request.cancelled;
  return cancelled ? FinishReason::cancelled : loop_->reason;
}

}  // namespace ssdc
