#include "decoder.h"

namespace ssdc {

Decoder::Decoder(Executor& executor, const Manifest& manifest, std::string role,
                 const ModelSpec& spec)
    : executor_(executor),
      role_(std::move(role)),
      spec_(spec),
      chunk_(manifest.chunk),
      depth_(manifest.tree.depth) {
  if (manifest.draft && !manifest.has(Kind::model)) features_.emplace(*manifest.draft);
  for (const StepSpec& step : manifest.steps)
    if (step.name == role_ && step.sizes.rows == step.sizes.width)
      widest_span_ = std::max(widest_span_, step.sizes.span);
  for (int slot = 0; slot < manifest.slots; ++slot) {
    caches_.emplace_back(slot);
    Names& names = names_.emplace_back(Names{role_, {}});
    if (slot > 0) names.scope += "-" + std::to_string(slot);
    for (const std::string& cache : spec_.caches)
      if (cache.rfind(names.scope + ".", 0) == 0) names.caches.push_back(cache);
  }
}

void Decoder::run(std::vector<Pass>& passes) {
  Sizes needed;
  std::vector<int> tokens, wanted;
  for (Pass& pass : passes) {
    pass.first_row = static_cast<int>(wanted.size());
    for (const int entry : pass.wanted) wanted.push_back(static_cast<int>(tokens.size()) + entry);
    // Only a draft can meet an id that it lacks, and a stand-in costs it nothing but accuracy.
    for (const Pass::Entry& entry : pass.entries)
      tokens.push_back(entry.token < spec_.vocabulary ? entry.token : 0);
    needed.span = std::max(needed.span, static_cast<int>(pass.entries.size()));
    needed.window = std::max(needed.window, pass.start);
  }
  needed.width = static_cast<int>(tokens.size());
  needed.rows = static_cast<int>(wanted.size());
  const auto& step = executor_.find(role_, needed);

  // Padding repeats the last token, so it is finite whenever the real tokens are.
  tokens.resize(step.sizes.width, tokens.back());
  wanted.resize(step.sizes.rows, wanted.back());
  executor_.write(role_ + ".tokens", tokens);
  executor_.write(role_ + ".wanted", wanted);
  for (const Pass& pass : passes) write_attention(pass, step.sizes.span);
  if (slots() > 1) write_packing(passes, step.sizes);
  if (spec_.kind == Kind::eagle3) write_follows(passes, step.sizes.width);
  executor_.run(step);

  int first_token = 0;
  for (const Pass& pass : passes) {
    if (features_) store_features(pass, first_token);
    first_token += static_cast<int>(pass.entries.size());
    for (const auto& name : names_[pass.slot].caches)
      executor_.append(name, spec_.capacity, pass.start, static_cast<int>(pass.entries.size()));
    for (int index = 0; index < pass.settled; ++index)
      caches_[pass.slot].held_.push_back(pass.entries[index].token);
  }
}

void Decoder::write_attention(const Pass& pass, int span) {
  // TensorRT would drop the rows past the end without a word.
  if (pass.start + span > spec_.capacity)
    throw BundleError("the " + role_ + "'s cache is too short for the manifest's steps");
  std::vector<int> positions, prefixes, paths;
  for (int index = 0; index < span; ++index) {
    const Pass::Entry& entry = pass.entries[std::min<std::size_t>(index, pass.entries.size() - 1)];
    positions.push_back(entry.position);
    prefixes.push_back(entry.prefix);
    paths.insert(paths.end(), entry.path.begin(), entry.path.end());
    paths.resize(positions.size() * (depth_ + 1), entry.path.back());
  }
  const std::string& scope = names_[pass.slot].scope;
  executor_.write(scope + ".positions", positions);
  executor_.write(scope + ".prefix", prefixes);
  executor_.write(scope + ".paths", paths);
  executor_.write(scope + ".start", std::vector{pass.start});
}

// Every slot attends over `span` tokens. `members` picks them from the pass, and `places` says
// where each of the pass's tokens then is among all of those.
void Decoder::write_packing(const std::vector<Pass>& passes, const Sizes& sizes) {
  std::vector<int> members(static_cast<std::size_t>(slots()) * sizes.span), places;
  std::vector<bool> busy(slots());
  for (const Pass& pass : passes) {
    const int first = static_cast<int>(places.size()),
              count = static_cast<int>(pass.entries.size());
    for (int index = 0; index < sizes.span; ++index) {
      members[pass.slot * sizes.span + index] = first + std::min(index, count - 1);
      if (index < count) places.push_back(pass.slot * sizes.span + index);
    }
    busy[pass.slot] = true;
  }
  places.resize(sizes.width, places.back());
  executor_.write(role_ + ".members", members);
  executor_.write(role_ + ".places", places);

  // An idle slot attends too. Where that writes to its cache, it is past the rows in use.
  for (int slot = 0; slot < slots(); ++slot) {
    if (busy[slot]) continue;
    const std::vector<std::string>& names = names_[slot].caches;
    const bool writes = names.empty() || !executor_.is_appended(names.front());
    write_attention({slot, writes ? caches_[slot].end() : 0, {{0, 0, 0, {0}}}, {}}, sizes.span);
  }
}

void Decoder::write_follows(const std::vector<Pass>& passes, int width) {
  std::vector<int> follows;
  for (const Pass& pass : passes)
    for (const Pass::Entry& entry : pass.entries)
      follows.push_back(features_->after(pass.slot, entry.follows));
  follows.resize(width, follows.back());
  executor_.write("draft.follows", follows);
}

void Decoder::store_features(const Pass& pass, int first_token) {
  if (spec_.kind == Kind::eagle3) {
    if (pass.in_tree)
      features_->store(executor_, pass.slot, pass.start + pass.wanted.front(), "draft.states",
                       pass.first_row, static_cast<int>(pass.wanted.size()));
  } else if (pass.settled > 0) {
    features_->store(executor_, pass.slot, pass.start, "target.features", first_token,
                     static_cast<int>(pass.entries.size()));
  } else {
    caches_[pass.slot].first_token_ = first_token;
  }
}

void Decoder::keep_features(int slot, const std::vector<int>& rows) {
  const Cache& cache = caches_[slot];
  for (int from = 0, to = 1; from < static_cast<int>(rows.size()); from = to++) {
    while (to < static_cast<int>(rows.size()) && rows[to] == rows[to - 1] + 1) ++to;
    features_->store(executor_, slot, cache.held() + from, "target.features",
                     cache.first_token_ + rows[from] - cache.held(), to - from);
  }
}

void Decoder::show(const Pass& pass) {
  if (slots() == 1) return;
  executor_.copy_rows({role_ + ".logits", 0, spec_.vocabulary},
                      {role_ + ".packed", pass.first_row, spec_.vocabulary},
                      static_cast<int>(pass.wanted.size()));
}

std::vector<float> Decoder::logits(int slot, const Tree& tree) {
  std::map<int, std::vector<int>> stages;  // under EAGLE-3 a node needs its parent's result
  for (const int node : tree.all())
    stages[spec_.kind == Kind::eagle3 ? tree[node].depth : 0].push_back(node);
  const std::size_t size = spec_.vocabulary;
  std::vector<float> logits(tree.size() * size);
  for (const auto& [stage, nodes] : stages) {
    std::vector<Pass> passes{caches_[slot].nodes(tree, nodes)};
    run(passes);
    show(passes.front());
    const auto rows = executor_.read<float>(role_ + ".logits", nodes.size() * size);
    for (std::size_t row = 0; row < nodes.size(); ++row)
      std::copy_n(rows.begin() + row * size, size, logits.begin() + nodes[row] * size);
  }
  // If the next call goes on from the last node, it need not compute that path again.
  keep(slot, tree, tree.path(tree.size() - 1));
  return logits;
}

Pass Decoder::read_chunk(int slot, const Request& request, int count) {
  const Cache& cache = caches_[slot];
  std::vector<Pass> passes{cache.text(request, std::min(count, cache.held() + chunk_))};
  run(passes);
  return passes.front();
}

void Decoder::extend(int slot, const Request& request, int count) {
  while (caches_[slot].held() < count) read_chunk(slot, request, count);
}

void Decoder::keep(int slot, const Tree& tree, const std::vector<int>& path) {
  Cache& cache = caches_[slot];
  if (spec_.kind == Kind::eagle3) return cache.scratch_.clear();
  std::vector<Token> kept;
  std::vector<int> rows;
  std::vector<int> sources;  // the rows from the first that is out of place
  for (const int node : path) {
    if (!cache.scratch_.count(node)) continue;  // a root that is held already, or a leaf
    const int row = cache.scratch_.at(node);
    if (!sources.empty() || row != cache.held() + static_cast<int>(kept.size()))
      sources.push_back(row);
    rows.push_back(row);
    kept.push_back(tree[node].token);
  }
  cache.scratch_.clear();
  if (features_) keep_features(slot, rows);
  if (!sources.empty()) {
    const auto& [scope, names] = names_[slot];
    const int destination = cache.held() + static_cast<int>(kept.size() - sources.size());
    sources.resize(depth_, sources.back());
    executor_.write(scope + ".sources", sources);
    executor_.write(scope + ".destination", std::vector{destination});
    executor_.run(executor_.find("compact." + scope));
    for (const auto& name : names) executor_.append(name, spec_.capacity, destination, depth_);
  }
  cache.held_.insert(cache.held_.end(), kept.begin(), kept.end());
}

void Decoder::clear(int slot) {
  caches_[slot].begin(/*reuse=*/false);
  for (const std::string& name : names_[slot].caches) executor_.zero(name);
  caches_[slot].clean_ = true;
}

int Decoder::width_for(int nodes) const {
  return executor_.find(role_, {nodes, nodes, 0, (nodes + slots() - 1) / slots()}).sizes.width;
}

void Decoder::rehearse(int nodes) {
  std::vector<Pass> passes;
  for (int slot = 0; slot < slots(); ++slot) {
    caches_[slot].begin(/*reuse=*/false);
    if (const std::size_t count = (nodes + slot) / slots())
      passes.push_back({slot, 0, {count, {0, 0, 0, {0}}}, std::vector<int>(count)});
  }
  run(passes);
  executor_.read<float>(role_ + (slots() > 1 ? ".packed" : ".logits"), 1);
}

}  // namespace ssdc
