#include "decoder.h"

#include <numeric>

namespace ssdc {

Decoder::Decoder(Executor& executor, const Manifest& manifest, std::string role,
                 const ModelSpec& spec)
    : executor_(executor),
      role_(std::move(role)),
      spec_(spec),
      chunk_(manifest.chunk),
      depth_(manifest.tree.depth) {}

void Decoder::begin(const Request& request) {
  clean_ = false;
  scratch_.clear();
  // A reused prefix was computed at other widths, where low precisions round differently.
  // Under rejection sampling even the draft's rounding can change a seed's text.
  if (role_ == "draft" ? request.must_repeat() : request.options.deterministic) held_.clear();
}

void Decoder::rewind(const Request& request, int count) {
  const auto tokens = request.tokens.begin();
  held_.erase(std::mismatch(held_.begin(), held_.end(), tokens, tokens + count).first, held_.end());
  scratch_.clear();
}

void Decoder::extend(const Request& request, int count) {
  while (held() < count) {
    if (request.cancelled) throw Cancelled{};
    const int start = held(), end = std::min(count, start + chunk_);
    std::vector<Entry> entries;
    for (int row = start; row < end; ++row)
      entries.push_back({request.tokens[row], row, row, {row}});
    run(entries, start, {end - start - 1});
    held_.insert(held_.end(), request.tokens.begin() + start, request.tokens.begin() + end);
  }
}

void Decoder::score(const Tree& tree, const std::vector<int>& nodes) {
  const int start = held() + static_cast<int>(scratch_.size());
  int row = start;
  for (const int node : nodes) scratch_[node] = row++;
  const int root_position = scratch_.count(0) ? held() : held() - 1;

  std::vector<Entry> entries;
  for (const int node : nodes) {
    Entry entry{tree[node].token, root_position + tree[node].depth, held(), {}};
    for (int above = node; scratch_.count(above); above = tree[above].parent)
      entry.path.push_back(scratch_.at(above));
    entries.push_back(std::move(entry));
  }
  std::vector<int> wanted(nodes.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  run(entries, start, std::move(wanted));
}

void Decoder::keep(const Tree& tree, const std::vector<int>& path) {
  std::vector<Token> kept;
  std::vector<int> sources;  // the rows from the first that is out of place
  for (const int node : path) {
    if (!scratch_.count(node)) continue;  // a root that is held already, or a leaf
    const int row = scratch_.at(node);
    if (!sources.empty() || row != held() + static_cast<int>(kept.size())) sources.push_back(row);
    kept.push_back(tree[node].token);
  }
  scratch_.clear();
  if (!sources.empty()) {
    const int destination = held() + static_cast<int>(kept.size() - sources.size());
    sources.resize(depth_, sources.back());
    executor_.write(role_ + ".sources", sources);
    executor_.write(role_ + ".destination", std::vector{destination});
    executor_.run(executor_.find("compact." + role_));
    for (const auto& cache : spec_.caches)
      executor_.append(cache, spec_.capacity, destination, depth_);
  }
  held_.insert(held_.end(), kept.begin(), kept.end());
}

int Decoder::width_for(int nodes) const {
  return executor_.find(role_, {nodes, nodes}).sizes.width;
}

void Decoder::rehearse(int nodes) {
  held_.clear();
  scratch_.clear();
  run(std::vector<Entry>(nodes, {0, 0, 0, {0}}), 0, std::vector<int>(nodes));
  executor_.read<float>(role_ + ".logits", 1);
}

std::vector<float> Decoder::read_logits(int rows) {
  return executor_.read<float>(role_ + ".logits",
                               static_cast<std::size_t>(rows) * spec_.vocabulary);
}

void Decoder::clear() {
  held_.clear();
  scratch_.clear();
  for (const std::string& cache : spec_.caches) executor_.zero(cache);
  clean_ = true;
}

void Decoder::run(const std::vector<Entry>& entries, int start, std::vector<int> wanted) {
  const int count = static_cast<int>(entries.size());
  const auto& step = executor_.find(role_, {count, static_cast<int>(wanted.size()), start});
  // TensorRT would drop the rows past the end without a word.
  if (start + step.sizes.width > spec_.capacity)
    throw BundleError("the " + role_ + "'s cache is too short for the manifest's steps");

  std::vector<int> tokens, positions, prefixes, paths;
  for (int index = 0; index < step.sizes.width; ++index) {
    // Padding repeats the last token, so it is finite whenever the real tokens are.
    const Entry& entry = entries[std::min(index, count - 1)];
    // Only a draft can meet an id that it lacks, and a stand-in costs it nothing but accuracy.
    tokens.push_back(entry.token < spec_.vocabulary ? entry.token : 0);
    positions.push_back(entry.position);
    prefixes.push_back(entry.prefix);
    paths.insert(paths.end(), entry.path.begin(), entry.path.end());
    paths.resize(tokens.size() * (depth_ + 1), entry.path.back());
  }
  wanted.resize(step.sizes.rows, wanted.back());

  executor_.write(role_ + ".tokens", tokens);
  executor_.write(role_ + ".positions", positions);
  executor_.write(role_ + ".prefix", prefixes);
  executor_.write(role_ + ".paths", paths);
  executor_.write(role_ + ".start", std::vector{start});
  executor_.write(role_ + ".wanted", wanted);
  executor_.run(step);
  for (const auto& cache : spec_.caches) executor_.append(cache, spec_.capacity, start, count);
}

}  // namespace ssdc
