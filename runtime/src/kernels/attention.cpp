#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/scratch.h"
#include "kernels/thread_pool.h"

namespace ssdc::kernels {
namespace {

constexpr int kMostQueries = 32;  // that read a head's cache together

void rotate(const AttentionLayer& layer, int position, const float* __restrict from, float factor,
            float* __restrict to) {
  const int pairs = layer.pairs;
  const float* cosines = layer.cosines + static_cast<std::size_t>(position) * pairs;
  const float* sines = layer.sines + static_cast<std::size_t>(position) * pairs;
  for (int i = 0; i < pairs; ++i) {
    to[i] = (from[i] * cosines[i] - from[i + pairs] * sines[i]) * factor;
    to[i + pairs] = (from[i + pairs] * cosines[i] + from[i] * sines[i]) * factor;
  }
  for (int i = 2 * pairs; i < layer.size; ++i) to[i] = from[i] * factor;
}

std::size_t cache_offset(const AttentionLayer& layer, int head, int row) {
  return (static_cast<std::size_t>(head) * layer.capacity + row) * layer.size;
}

void write_cache(const AttentionLayer& layer, const AttendingSlot& slot, int head) {
  for (const AttendingToken& token : slot.tokens) {
    const float* key = token.qkv + (layer.heads + head) * layer.size;
    const std::size_t offset = cache_offset(layer, head, token.row);
    rotate(layer, token.position, key, 1, slot.keys + offset);
    std::copy_n(key + layer.key_heads * layer.size, layer.size, slot.values + offset);
  }
}

Int8Rows rows_from(const AttentionLayer& layer, Int8Rows cache, int head, int row) {
  const std::size_t offset = cache_offset(layer, head, row);
  return {cache.levels + offset, cache.steps + offset / layer.size};
}

// `heads` must have room for 15 more values.
void turn_heads(const Path& path, const AttentionLayer& layer, float* heads, int count) {
  const int filled = count * layer.size, padded = (filled + 15) / 16 * 16;
  std::fill(heads + filled, heads + padded, 0.0f);
  path.turn(heads, padded, layer.turn);
}

void write_int8_cache(const Path& path, const AttentionLayer& layer, const AttendingSlot& slot,
                      int head) {
  const int size = layer.size;
  thread_local Scratch<float> scratch;
  float* const pair = scratch(2 * size + 16);
  for (const AttendingToken& token : slot.tokens) {
    const float* key = token.qkv + (layer.heads + head) * size;
    rotate(layer, token.position, key, 1, pair);
    std::copy_n(key + layer.key_heads * size, size, pair + size);
    turn_heads(path, layer, pair, 2);
    const Int8Rows keys = rows_from(layer, slot.int8_keys, head, token.row);
    const Int8Rows values = rows_from(layer, slot.int8_values, head, token.row);
    path.round_row(pair, size, keys.levels, keys.steps);
    path.round_row(pair + size, size, values.levels, values.steps);
  }
}

// What a token sees, in the order of positions: the rows from `begin` to `end`, then `further`.
struct View {
  const AttendingToken* token;
  int begin, end;
  std::vector<int> further{};
};

View view_of(const AttentionLayer& layer, const AttendingSlot& slot, const AttendingToken& token) {
  const int earliest = std::max(layer.first, token.position - slot.base - layer.sliding + 1);
  View view{&token, std::min(earliest, token.prefix), token.prefix};
  for (int back = std::min(slot.path_length, layer.sliding) - 1; back >= 0; --back) {
    const int row = token.path[back];
    if ((row >= view.begin && row < view.end) ||
        std::count(view.further.begin(), view.further.end(), row) > 0)
      continue;
    if (view.further.empty() && row == view.end) {
      ++view.end;
    } else {
      view.further.push_back(row);
    }
  }
  return view;
}

// Some tokens of one slot.
struct Batch {
  const AttendingSlot* slot;
  std::vector<View> views;
  int begin, end;                // the rows that any of them sees lie between these
  int shared_begin, shared_end;  // and all see those between these
};

Batch batch_of(const AttentionLayer& layer, const AttendingSlot& slot, int first, int count) {
  Batch batch{&slot, {}, layer.capacity, 0, 0, layer.capacity};
  for (int index = first; index < first + count; ++index) {
    const View& view = batch.views.emplace_back(view_of(layer, slot, slot.tokens[index]));
    batch.begin = std::min(batch.begin, view.begin);
    batch.end = std::max(batch.end, view.end);
    for (const int row : view.further)
      batch.begin = std::min(batch.begin, row), batch.end = std::max(batch.end, row + 1);
    batch.shared_begin = std::max(batch.shared_begin, view.begin);
    batch.shared_end = std::min(batch.shared_end, view.end);
  }
  if (batch.shared_end < batch.shared_begin) batch.shared_begin = batch.shared_end = batch.begin;
  return batch;
}

// For the query heads that share one key head.
void attend_head(const Path& path, const AttentionLayer& layer, const Batch& batch, int head) {
  const int group = layer.heads / layer.key_heads, size = layer.size;
  const int tokens = static_cast<int>(batch.views.size()), count = tokens * group;
  const int longest = batch.slot->path_length;
  const std::size_t stride = (batch.end - batch.begin + longest + 32) / 16 * 16;
  thread_local Scratch<float> scratch;
  const int held = layer.turn ? kRestoredRows : 16;  // rows in `across`
  float* const scores = scratch(count * (stride + 2 * size + 1) + held * size + 16 + longest);
  float *const across = scores + count * stride, *const queries = across + held * size;
  float *const sums = queries + count * size, *const totals = sums + count * size + 16;
  float* const moved = totals + count;
  const auto keys = [&](int row) { return batch.slot->keys + cache_offset(layer, head, row); };
  const auto values = [&](int row) { return batch.slot->values + cache_offset(layer, head, row); };
  const auto int8_values = [&](int row) {
    return rows_from(layer, batch.slot->int8_values, head, row);
  };
  // Two turns multiply a head by this. Keys and values had one, and queries and sums get the other.
  const float gain = std::max(1, layer.turn);
  const auto score_of = [&](int query, int row) {
    return scores + query * stride + (row - batch.begin);
  };
  const auto head_offset = [&](int query) { return (head * group + query % group) * size; };

  for (int query = 0; query < count; ++query) {
    const AttendingToken& token = *batch.views[query / group].token;
    rotate(layer, token.position, token.qkv + head_offset(query),
           1 / std::sqrt(static_cast<float>(size)) / gain, queries + query * size);
  }
  if (layer.turn) {
    turn_heads(path, layer, queries, count);
    path.score_int8(queries, count, rows_from(layer, batch.slot->int8_keys, head, batch.begin),
                    int8_values(batch.begin), batch.end - batch.begin, size, scores, stride,
                    across);
  } else {
    path.score(queries, count, keys(batch.begin), values(batch.begin), batch.end - batch.begin,
               size, scores, stride, across);
  }

  // The scores of `further` move next to the others, as if their rows lay there too.
  for (int query = 0; query < count; ++query) {
    const auto& [token, begin, end, further] = batch.views[query / group];
    const int extra = static_cast<int>(further.size());
    for (int index = 0; index < extra; ++index) moved[index] = *score_of(query, further[index]);
    std::copy_n(moved, extra, score_of(query, end));
    float* const seen = score_of(query, begin);
    if (layer.cap != 0) path.cap(seen, end - begin + extra, layer.cap, seen);
    totals[query] = path.exponentiate(seen, end - begin + extra);
  }

  std::fill_n(sums, count * size, 0.0f);
  const auto mix = [&](int query, int many, int place, int row, int rows) {
    if (rows <= 0) return;
    const float* shares = score_of(query, place);
    float* const own = sums + query * size;
    if (layer.turn)
      return path.mix_int8(shares, stride, many, int8_values(row), rows, size, own, across);
    path.mix(shares, stride, many, values(row), rows, size, own);
  };
  for (int token = 0; token < tokens; ++token) {
    const int begin = batch.views[token].begin;
    mix(token * group, group, begin, begin, batch.shared_begin - begin);
  }
  mix(0, count, batch.shared_begin, batch.shared_begin, batch.shared_end - batch.shared_begin);
  for (int token = 0; token < tokens; ++token) {
    const View& view = batch.views[token];
    const int from = std::max(view.begin, batch.shared_end);
    mix(token * group, group, from, from, view.end - from);
    int place = view.end;
    for (const int row : view.further) mix(token * group, group, place++, row, 1);
  }

  if (layer.turn) turn_heads(path, layer, sums, count);
  for (int query = 0; query < count; ++query) {
    float* result = batch.views[query / group].token->result + head_offset(query);
    const float factor = 1 / totals[query] / gain;
    for (int i = 0; i < size; ++i) result[i] = sums[query * size + i] * factor;
  }
}

}  // namespace

void attend(const Path& path, const AttentionLayer& layer,
            const std::vector<AttendingSlot>& slots) {
  const int heads = layer.key_heads, most = std::max(1, kMostQueries * heads / layer.heads);
  // Where key heads are few, tokens are split among the threads too.
  const int threads = available_threads(), fewest = heads < 4 * threads ? threads : 1;
  std::vector<Batch> batches;
  double tokens = 0, rows = 0;
  for (const AttendingSlot& slot : slots) {
    const int count = static_cast<int>(slot.tokens.size());
    const int parts = std::min(count, std::max(fewest, (count + most - 1) / most));
    for (int part = 0; part < parts; ++part) {
      const int first = part * count / parts, length = (part + 1) * count / parts - first;
      const Batch& batch = batches.emplace_back(batch_of(layer, slot, first, length));
      rows += (batch.end - batch.begin) * (length + 4.0);
    }
    tokens += count;
  }

  if (!layer.only_reads)
    parallel_for(heads, tokens * heads * layer.size, [&](int head) {
      for (const AttendingSlot& slot : slots)
        layer.turn ? write_int8_cache(path, layer, slot, head) : write_cache(layer, slot, head);
    });
  const int each = static_cast<int>(batches.size());
  parallel_for(heads * each, rows * layer.heads * layer.size / 30,
               [&](int task) { attend_head(path, layer, batches[task % each], task / each); });
}

}  // namespace ssdc::kernels
