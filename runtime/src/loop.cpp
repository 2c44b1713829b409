#include "loop.h"

#include "drafters/lookup_drafter.h"
#include "drafters/model_drafter.h"
#include "policies/adaptive_policy.h"
#include "policies/fixed_policy.h"
#include "ssd/anticipation.h"

namespace ssdc {
namespace {

// The target adds a token of its own, so a deeper tree would only overshoot the limit.
int useful_depth(const Request& request, const Manifest& manifest) {
  if (request.options.mode == Mode::plain) return 0;
  return std::min(manifest.tree.depth, request.limit - request.size() - 1);
}

void count_round(Stats& stats, const Tree& tree) {
  stats.rounds += 1;
  stats.drafted += tree.size() - 1;
  std::size_t deepest = 0;
  for (const int node : tree.all()) deepest = std::max<std::size_t>(deepest, tree[node].depth);
  stats.reached_by_depth.resize(std::max(deepest, stats.reached_by_depth.size()));
  stats.accepted_by_depth.resize(stats.reached_by_depth.size());
  for (std::size_t level = 0; level < deepest; ++level) stats.reached_by_depth[level] += 1;
}

Delivery numeric_failure(const Request& request) {
  Delivery delivery;
  delivery.error = std::make_exception_ptr(
      NumericError("the target's logits at position " + std::to_string(request.size() - 1) +
                   " are not finite; if it is built in fp16 it has overflowed, so build it with "
                   "`precision: bf16`"));
  return delivery;
}

}  // namespace

Loop::Loop(const Manifest& manifest, const BackendFactory& backends)
    : manifest_(manifest),
      target_side_(manifest, backends),
      draft_side_(target_side_),
      target_(target_side_, manifest, "target", manifest.target),
      verifier_(target_side_, manifest) {
  if (manifest.tree.adaptive) drafters_.push_back(std::make_unique<LookupDrafter>());
  if (manifest.has(Kind::medusa)) {
    auto heads = std::make_unique<MedusaDrafter>(draft_side_, manifest);
    timeable_draft_ = medusa_ = heads.get();
    drafters_.push_back(std::move(heads));
  } else if (manifest.draft) {
    timeable_draft_ = &draft_.emplace(draft_side_, manifest).decoder;
    drafters_.push_back(std::make_unique<ModelDrafter>(*draft_, manifest));
    if (manifest.tree.chain > 0) ssd_ = std::make_unique<SsdDrafter>(*draft_, manifest);
  }
  if (manifest.tree.adaptive)
    experience_ =
        std::make_shared<Experience>(Experience::measure(manifest, target_, timeable_draft_));
  if (experience_ && ssd_) {
    auto lookahead = std::make_unique<Lookahead>(*draft_, manifest, *experience_);
    lookahead_ = lookahead.get();
    drafters_.insert(drafters_.end() - 1, std::move(lookahead));
  }
}

int Loop::shared_with(int slot, const Request& request) const {
  return target_.cache(slot).shared_with(request.tokens);
}

void Loop::begin(Job& job) {
  // A reused prefix was computed at other widths, where a GPU's kernels round differently.
  target_.cache(job.slot).begin(/*reuse=*/!job.request.options.deterministic);
  for (Drafter* drafter : drafters_for(job.request)) drafter->begin(job.request, job.slot);
  if (job.request.options.mode == Mode::plain || job.policy || job.memory) return;
  if (is_chained(job.request)) {
    job.memory = std::make_unique<SsdMemory>(manifest_);
  } else {
    job.policy = make_policy(job.request);
  }
}

bool Loop::is_ready(const Job& job) {
  Cache& cache = target_.cache(job.slot);
  cache.rewind(job.request);
  if (job.restarts || cache.held() < job.request.size() - 1) return false;
  for (Drafter* drafter : drafters_for(job.request))
    if (!drafter->is_ready(job.request, job.slot)) return false;
  return true;
}

std::optional<Delivery> Loop::prefill(Job& job) {
  Stopwatch watch;
  const Request& request = job.request;
  const Cache& cache = target_.cache(job.slot);
  const int count = request.size() - !job.restarts;
  const Tree root(request.tokens.back());
  std::optional<Verdict> verdict;
  const auto read_chunk = [&] {
    const Pass pass = target_.read_chunk(job.slot, request, count);
    job.stats.prefill_tokens += static_cast<int>(pass.entries.size());
    if (cache.held() < request.size()) return;
    target_.show(pass);
    verdict = verifier_.judge(request, job.slot, root);
  };
  const auto has_failed = [&] { return cache.held() == request.size() && !verdict; };

  if (cache.held() < count) {
    read_chunk();
  } else {
    for (Drafter* drafter : drafters_for(request))
      if (!drafter->is_ready(request, job.slot)) drafter->prefill(request, job.slot);
  }
  // NaN may have come from another request or a rejected branch. Only if the request's own tokens
  // give it again, on a zeroed cache, would the target alone have failed. No other pass may come
  // between those chunks, because an idle slot attends for the tokens of others.
  if (has_failed()) {
    target_.clear(job.slot);
    while (cache.held() < count && !request.cancelled) read_chunk();
  }
  job.stats.prefill_seconds += watch.lap();
  if (verdict) return emit(job, root, std::move(*verdict));
  if (!has_failed()) return std::nullopt;
  target_.clear(job.slot);
  return numeric_failure(request);
}

std::vector<std::optional<Delivery>> Loop::round(const std::vector<Job*>& jobs) {
  Stopwatch watch;
  target_side_.take_busy_seconds();
  draft_side_.take_busy_seconds();
  const int batch = static_cast<int>(jobs.size());
  std::vector<Draft> drafts;
  for (Job* job : jobs)
    drafts.push_back({job->request, job->slot, useful_depth(job->request, manifest_),
                      job->policy.get(), job->memory.get(), job->stats,
                      Tree(job->request.tokens.back())});
  Drafts branching, chained, looking_ahead;
  for (Draft& draft : drafts) {
    if (draft.depth == 0) continue;
    (draft.policy ? branching : chained).push_back(&draft);
    if (Lookahead::serves(draft.request, manifest_)) looking_ahead.push_back(&draft);
  }

  for (Draft* draft : branching) draft->policy->begin_round(batch, draft->depth);
  for (const auto& drafter : drafters_) drafter->grow(branching, batch);
  if (!chained.empty()) ssd_->grow(chained, batch);
  const double drafting = draft_side_.take_busy_seconds();

  std::vector<std::vector<int>> chosen;  // of each draft's nodes
  std::vector<Tree> trees;
  std::vector<Pass> passes;
  int judged = 0;
  for (const Draft& draft : drafts) {
    const bool selects = draft.policy && draft.depth > 0;
    chosen.push_back(selects ? draft.policy->select(draft.tree) : draft.tree.all());
    const Tree& tree = trees.emplace_back(draft.tree.subtree(chosen.back()));
    passes.push_back(target_.cache(draft.slot).nodes(tree, tree.all()));
    judged += tree.size();
  }

  Anticipation anticipation;
  if (!chained.empty() || !looking_ahead.empty())
    anticipation.start([&](const std::atomic<bool>& is_over) {
      if (!chained.empty()) ssd_->anticipate(chained, is_over);
      if (!looking_ahead.empty()) lookahead_->anticipate(looking_ahead, judged, is_over);
    });
  target_.run(passes);
  const double scoring = target_side_.take_busy_seconds();
  std::vector<std::optional<Verdict>> verdicts;
  for (int index = 0; index < batch; ++index) {
    target_.show(passes[index]);
    verdicts.push_back(verifier_.judge(drafts[index].request, drafts[index].slot, trees[index]));
  }
  double verifying = target_side_.take_busy_seconds();
  const double waiting = anticipation.finish();
  draft_side_.take_busy_seconds();  // which was beside the target's

  bool timed = chained.empty();
  for (int index = 0; index < batch; ++index) {
    const Draft& draft = drafts[index];
    const auto& verdict = verdicts[index];
    if (!verdict) {
      target_.clear(draft.slot);
      jobs[index]->restarts = true;
      continue;
    }
    target_.keep(draft.slot, trees[index], verdict->path);
    if (draft.depth == 0) continue;
    const Outcome outcome{draft.tree.path(chosen[index][verdict->path.back()]),
                          verdict->token,
                          judged,
                          drafting,
                          scoring + verifying,
                          std::exchange(timed, false)};
    for (Drafter* drafter : drafters_for(draft.request)) drafter->accept(draft, outcome);
    if (draft.policy) draft.policy->learn(draft.tree, outcome);
  }
  verifying += target_side_.take_busy_seconds() + draft_side_.take_busy_seconds();

  const double seconds = watch.lap();
  std::vector<std::optional<Delivery>> deliveries(batch);
  for (int index = 0; index < batch; ++index) {
    Stats& stats = jobs[index]->stats;
    count_round(stats, trees[index]);
    stats.draft_seconds += drafting + waiting;
    stats.target_seconds += scoring;
    stats.verify_seconds += verifying;
    stats.decode_seconds += seconds;
    if (verdicts[index])
      deliveries[index] = emit(*jobs[index], trees[index], std::move(*verdicts[index]));
  }
  return deliveries;
}

Delivery Loop::emit(Job& job, const Tree& tree, Verdict verdict) const {
  const std::vector<Token>& ends = manifest_.end_tokens;
  Delivery delivery;
  for (std::size_t next = 1; next <= verdict.path.size() && delivery.reason == FinishReason::none;
       ++next) {
    Token token = verdict.token;
    if (next < verdict.path.size()) {
      const Tree::Node& node = tree[verdict.path[next]];
      token = node.token;
      delivery.accepted.push_back(node.evidence);
      count_accepted(job.stats, next - 1, node.evidence, 1);
    }
    delivery.tokens.push_back(token);
    job.request.tokens.push_back(token);
    if (std::find(ends.begin(), ends.end(), token) != ends.end()) {
      delivery.reason = FinishReason::stop;
    } else if (job.request.size() == job.request.limit) {
      delivery.reason = FinishReason::length;
    }
  }
  delivery.logprobs = std::move(verdict.logprobs);
  delivery.logprobs.resize(std::min(delivery.logprobs.size(), delivery.tokens.size()));
  delivery.stats = job.stats;
  job.restarts = false;
  return delivery;
}

std::vector<float> Loop::logits(const std::string& role, int slot, const Request& request,
                                const Tree& tree) {
  const auto read_prompt = [&](Decoder& decoder) {
    decoder.cache(slot).begin(/*reuse=*/true);
    decoder.cache(slot).rewind(request);
    decoder.extend(slot, request, request.size() - 1);
  };
  if (role == "target" || !manifest_.has(Kind::model)) read_prompt(target_);
  if (role == "target") return target_.logits(slot, tree);
  if (medusa_) return medusa_->logits(slot, request, tree);
  read_prompt(draft_->decoder);
  return draft_->decoder.logits(slot, tree);
}

std::vector<Drafter*> Loop::drafters_for(const Request& request) const {
  if (useful_depth(request, manifest_) == 0) return {};
  if (is_chained(request)) return {ssd_.get()};
  std::vector<Drafter*> drafters;
  for (const auto& drafter : drafters_) drafters.push_back(drafter.get());
  return drafters;
}

bool Loop::is_chained(const Request& request) const {
  return request.options.mode == Mode::ssd && !Lookahead::serves(request, manifest_);
}

std::unique_ptr<Policy> Loop::make_policy(const Request& request) {
  if (const auto depth = request.options.depth)
    return std::make_unique<FixedPolicy>(TreeLimits{*depth, *depth, 1, 1, false});
  if (!experience_) return std::make_unique<FixedPolicy>(manifest_.tree);
  if (!request.must_repeat())
    return std::make_unique<AdaptivePolicy>(manifest_.tree, request, experience_);
  auto assumed =
      std::make_shared<Experience>(Experience::assume(manifest_, target_, timeable_draft_));
  return std::make_unique<AdaptivePolicy>(manifest_.tree, request, std::move(assumed));
}

}  // namespace ssdc
