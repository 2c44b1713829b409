#include "decode/loop.h"

#include "decode/draft_thread.h"
#include "passes/features.h"

namespace ssdc {
namespace {

bool needs_features(const Manifest& manifest) {
  return manifest.draft && draft_kind(manifest)->reads_features;
}

bool runs_ssd(const Draft& draft) {
  return draft.depth > 0 && draft.request.options.mode == Mode::ssd;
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

RoundResult numeric_failure(const Request& request, const Manifest& manifest) {
  const bool is_mixed = !manifest.members.empty() || manifest.draft_is_member();
  RoundResult result;
  result.error = std::make_exception_ptr(NumericError(
      std::string(is_mixed ? "the ensemble" : "the target") + "'s logits at position " +
      std::to_string(request.size() - 1) + " are not finite; if " + (is_mixed ? "a member" : "it") +
      " is built in fp16 it has overflowed, so build it with `precision: bf16`"));
  return result;
}

}  // namespace

Loop::Loop(const Manifest& manifest, const BackendFactory& backends)
    : manifest_(manifest),
      target_side_(manifest, backends),
      draft_side_(target_side_),
      target_(needs_features(manifest) ? std::make_unique<FeatureDecoder>(target_side_, manifest)
                                       : std::make_unique<Decoder>(target_side_, manifest,
                                                                   names::TARGET, manifest.target)),
      targets_(target_side_, manifest, *target_),
      verifier_(target_side_, manifest),
      drafters_(draft_side_, manifest, targets_) {}

int Loop::shared_with(int slot, const Request& request) const {
  return target_->cache(slot).shared_with(request, request.size());
}

void Loop::begin(Job& job) {
  // A reused prefix was computed at other widths, where a GPU's kernels round differently.
  const bool reuse = !job.request.options.deterministic;
  targets_.for_all([&](Decoder& target) { target.cache(job.slot).begin(reuse); });
  for (Drafter* drafter : drafters_.serving(job.request)) drafter->begin(job.request, job.slot);
  if (!job.policy) job.policy = drafters_.make_policy(job.request);
}

bool Loop::is_ready(const Job& job) {
  targets_.for_all([&](Decoder& target) { target.rewind(job.slot, job.request); });
  if (job.restarts || targets_.held(job.slot) < job.request.size() - 1) return false;
  for (Drafter* drafter : drafters_.serving(job.request))
    if (!drafter->is_ready(job.request, job.slot)) return false;
  return true;
}

std::optional<RoundResult> Loop::prefill(Job& job) {
  const Request& request = job.request;
  if (request.options.prompt_logprobs && request.size() == request.prompt_size &&
      static_cast<int>(job.prompt_logprobs.size()) < request.size() - 1)
    return score_prompt(job);
  Stopwatch watch;
  const Cache& cache = target_->cache(job.slot);
  const int count = request.size() - !job.restarts;
  const Tree root(request.tokens.back());
  std::optional<Verdict> verdict;
  const auto read_chunk = [&] {
    const Pass pass = target_->read_chunk(job.slot, request, count);
    job.stats.prefill_tokens += static_cast<int>(pass.entries.size());
    targets_.read(job.slot, request, cache.held());
    if (cache.held() < request.size()) return;
    select_logits(pass);
    verdict = verifier_.verify(request, job.slot, root);
  };
  const auto has_failed = [&] { return cache.held() == request.size() && !verdict; };

  target_->borrow(job.slot, request, request.size() - 1);
  if (const int caught_up = targets_.catch_up(job.slot, request)) {
    job.stats.prefill_tokens += caught_up;
  } else if (cache.held() < count) {
    read_chunk();
  } else {
    for (Drafter* drafter : drafters_.serving(request))
      if (!drafter->is_ready(request, job.slot)) drafter->prefill(request, job.slot);
  }
  // NaN may have come from another request or a rejected branch. Only if the request's own tokens
  // give it again, on a zeroed cache, would the target alone have failed. No other pass may come
  // between those chunks, because an idle slot attends for the tokens of others.
  if (has_failed()) {
    clear(job.slot);
    while (cache.held() < count && !request.cancelled) read_chunk();
  }
  job.stats.prefill_seconds += watch.lap();
  if (verdict) return emit(job, root, std::move(*verdict));
  if (!has_failed()) return std::nullopt;
  clear(job.slot);
  return numeric_failure(request, manifest_);
}

std::optional<RoundResult> Loop::score_prompt(Job& job) {
  Stopwatch watch;
  const Request& request = job.request;
  Cache& cache = target_->cache(job.slot);
  std::vector<Logprobs>& scored = job.prompt_logprobs;
  if (cache.held() > static_cast<int>(scored.size())) cache.begin(/*reuse=*/false);
  const int start = cache.held();
  const int end = std::min(request.size() - 1, start + manifest_.tree.nodes + 1);
  const Pass pass = target_->score_text(job.slot, request, end);
  targets_.read_all(job.slot, request, start, end);
  select_logits(pass);
  const auto next = request.tokens.begin() + 1;
  const auto chunk =
      verifier_.logprobs({next + start, next + end}, *request.options.prompt_logprobs);
  job.stats.prefill_tokens += end - start;
  job.stats.prefill_seconds += watch.lap();

  scored.resize(start);
  if (std::all_of(chunk.begin(), chunk.end(), [](auto& at) { return std::isfinite(at.logprob); })) {
    scored.insert(scored.end(), chunk.begin(), chunk.end());
    return std::nullopt;
  }
  const bool is_own_fault = cache.is_clean();
  clear(job.slot);
  return is_own_fault ? std::optional(numeric_failure(request, manifest_)) : std::nullopt;
}

std::vector<std::optional<RoundResult>> Loop::round(const std::vector<Job*>& jobs) {
  Round round{jobs};
  RoundTimer timer(target_side_, draft_side_);
  draft(round);
  timer.drafted();
  choose(round);

  DraftThread ssd;
  if (std::any_of(round.drafts.begin(), round.drafts.end(), runs_ssd))
    ssd.start([&](const std::atomic<bool>& judged) {
      drafters_.for_each(round.drafts, [&](Drafter& drafter, const Drafts& drafts) {
        drafter.draft_ahead(drafts, round.nodes, judged);
      });
    });
  score(round);
  timer.scored(manifest_.draft_is_member());
  verify(round);
  timer.verified();
  ssd.finish();
  timer.draft_thread_ended();
  commit(round, timer);
  timer.committed();

  std::vector<std::optional<RoundResult>> results(jobs.size());
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    count_round(jobs[index]->stats, round.trees[index]);
    timer.add_to(jobs[index]->stats);
    if (auto& verdict = round.verdicts[index])
      results[index] = emit(*jobs[index], round.trees[index], std::move(*verdict));
  }
  return results;
}

void Loop::draft(Round& round) {
  const int batch = static_cast<int>(round.jobs.size());
  for (Job* job : round.jobs) {
    const int depth = drafters_.useful_depth(job->request);
    job->policy->begin_round(batch, depth);
    round.drafts.push_back({job->request, job->slot, depth, *job->policy, job->memory, job->stats,
                            Tree(job->request.tokens.back())});
  }
  drafters_.for_each(round.drafts,
                     [&](Drafter& drafter, const Drafts& drafts) { drafter.grow(drafts, batch); });
}

void Loop::choose(Round& round) {
  for (const Draft& draft : round.drafts) {
    round.chosen.push_back(draft.policy.select(draft.tree));
    round.nodes += round.trees.emplace_back(draft.tree.subtree(round.chosen.back())).size();
  }
}

void Loop::score(Round& round) {
  std::vector<Ensemble::Part> parts;
  for (std::size_t index = 0; index < round.jobs.size(); ++index) {
    const Draft& draft = round.drafts[index];
    const Tree& tree = round.trees[index];
    round.passes.push_back(target_->cache(draft.slot).nodes(tree, tree.all()));
    parts.push_back({draft.slot, draft.request, draft.tree, round.chosen[index]});
  }
  target_->run(round.passes);
  targets_.score(parts);
}

void Loop::verify(Round& round) {
  for (std::size_t index = 0; index < round.jobs.size(); ++index) {
    const Job& job = *round.jobs[index];
    select_logits(round.passes[index]);
    round.verdicts.push_back(verifier_.verify(job.request, job.slot, round.trees[index]));
  }
}

void Loop::commit(Round& round, const RoundTimer& timer) {
  bool timed = Drafters::are_planned(round.drafts);  // then one policy learns from the times
  for (std::size_t index = 0; index < round.jobs.size(); ++index) {
    const Draft& draft = round.drafts[index];
    const auto& verdict = round.verdicts[index];
    if (!verdict) {
      clear(draft.slot);
      round.jobs[index]->restarts = true;
      continue;
    }
    target_->keep(draft.slot, round.trees[index], verdict->path);
    const std::vector<int> path = draft.tree.path(round.chosen[index][verdict->path.back()]);
    targets_.keep(draft.slot, draft.tree, path);
    if (draft.depth == 0) continue;
    const Outcome outcome{path,
                          verdict->token,
                          round.nodes,
                          timer.drafting,
                          timer.scoring + timer.verifying,
                          std::exchange(timed, false)};
    for (Drafter* drafter : drafters_.serving(draft.request)) drafter->accept(draft, outcome);
    draft.policy.learn(draft.tree, outcome);
  }
}

RoundResult Loop::emit(Job& job, const Tree& tree, Verdict verdict) const {
  Request& request = job.request;
  RoundResult result;
  for (std::size_t next = 1; next <= verdict.path.size() && result.reason == FinishReason::none;
       ++next) {
    const Tree::Node* node = next < verdict.path.size() ? &tree[verdict.path[next]] : nullptr;
    const Token token = node ? node->token : verdict.token;
    if (const auto error = request.masks ? request.masks->objection(token) : nullptr) {
      if (!result.tokens.empty()) break;  // the next round meets it again
      result.error = error;
      return result;
    }
    if (node) {
      result.accepted.push_back(node->evidence);
      count_accepted(job.stats, next - 1, node->evidence, 1);
    }
    result.tokens.push_back(token);
    request.append(token);
    if (request.ends_at(token)) {
      result.reason = FinishReason::stop;
    } else if (request.size() == request.limit) {
      result.reason = FinishReason::length;
    }
  }
  if (request.masks) job.stats.mask_seconds += request.masks->take_seconds();
  result.prompt_logprobs = std::exchange(job.prompt_logprobs, {});
  result.logprobs = std::move(verdict.logprobs);
  result.logprobs.resize(std::min(result.logprobs.size(), result.tokens.size()));
  result.stats = job.stats;
  job.restarts = false;
  return result;
}

void Loop::select_logits(const Pass& pass) {
  target_->select_logits(pass);
  targets_.mix(pass.slot);
}

void Loop::clear(int slot) {
  targets_.for_all([&](Decoder& target) { target.clear(slot); });
}

std::vector<float> Loop::logits(const std::string& role, int slot, const Request& request,
                                const Tree& tree) {
  if (role == names::DRAFT) {
    if (needs_features(manifest_)) target_->read_prompt(slot, request);
    return drafters_.learned().logits(slot, request, tree);
  }
  return targets_.logits(role, slot, request, tree);
}

}  // namespace ssdc
