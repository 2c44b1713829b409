#include "kernels/sampling.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/scratch.h"

namespace ssdc::kernels {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

float penalised(float logit, int count, const Settings& settings) {
  if (count <= 0) return logit;
  const auto generated = static_cast<float>(count / 2);
  const float factor = settings[names::SETTING_REPETITION_PENALTY];
  const float toll = generated * settings[names::SETTING_FREQUENCY_PENALTY] +
                     std::min(generated, 1.0f) * settings[names::SETTING_PRESENCE_PENALTY];
  return (logit > 0 ? logit / factor : logit * factor) - toll;
}

void penalise(const float* logits, int vocabulary, const Settings& settings, const History& history,
              float* scores) {
  const auto [counts, drafted, depth] = history;
  for (int token = 0; token < vocabulary; ++token)
    scores[token] = penalised(logits[token], counts[token], settings);
  for (int index = 0; index < depth; ++index)
    if (const int token = drafted[index]; token >= 0 && token < vocabulary) {
      const auto repeats = static_cast<int>(std::count(drafted, drafted + depth, token));
      scores[token] = penalised(logits[token], counts[token] + 2 * repeats, settings);
    }
}

// Calls `visit` with the index of each value that is at least `floor`, which may rise meanwhile.
// Most stretches have none, and the compiler turns the test for that into vector instructions.
template <class Visit>
void for_each_from(const float& floor, const float* values, int first, int size, Visit visit) {
  constexpr int kStretch = 32;
  for (; first < size; first += kStretch) {
    const int count = std::min(kStretch, size - first);
    const float bar = floor;
    int found = 0;
    for (int index = 0; index < count; ++index) found |= -(values[first + index] >= bar);
    for (int index = first; found && index < first + count; ++index)
      if (values[index] >= floor) visit(index);
  }
}

// The lowest score that top-k and then top-p keep. Only as many are sorted as that takes.
float cutoff(const Path& path, const float* scores, int vocabulary, const Settings& settings) {
  const bool has_k = settings[names::SETTING_TOP_K] >= 1 &&
                     settings[names::SETTING_TOP_K] < static_cast<float>(vocabulary);
  if (!has_k && !(settings[names::SETTING_TOP_P] < 1)) return kLowest;
  thread_local Scratch<float> scratch;
  float *const best = scratch(2 * vocabulary + 16), *const weights = best + vocabulary;
  const auto weigh = [&](const float* values, int count) {
    std::copy_n(values, count, weights);
    path.exponentiate(weights, count);
    return std::accumulate(weights, weights + count, 0.0);
  };
  const int k = has_k ? static_cast<int>(settings[names::SETTING_TOP_K]) : 0;
  double goal = has_k ? 0 : weigh(scores, vocabulary) * settings[names::SETTING_TOP_P];

  int count = 0;
  for (const float floor : {-4.0f, -8.0f, -12.0f, -16.0f, -24.0f, -40.0f, kLowest}) {
    count = 0;
    for_each_from(floor, scores, 0, vocabulary, [&](int token) { best[count++] = scores[token]; });
    if (has_k ? count >= k : weigh(best, count) >= goal) break;
  }
  if (count < std::max(k, 1)) return kLowest;  // the row is not finite
  std::sort(best, best + count, std::greater<>());
  while (has_k && best[count - 1] < best[k - 1]) --count;
  if (!(settings[names::SETTING_TOP_P] < 1)) return best[count - 1];

  const double mass = weigh(best, count);
  if (has_k) goal = mass * settings[names::SETTING_TOP_P];
  int last = 0;
  for (double kept = weights[0]; last + 1 < count && kept < goal;) kept += weights[++last];
  return best[last];
}

}  // namespace

void process_logits(const Path& path, const float* logits, int vocabulary, const Settings& settings,
                    const History& history, float* scores) {
  if (settings[names::SETTING_REPETITION_PENALTY] != 1 ||
      settings[names::SETTING_PRESENCE_PENALTY] != 0 ||
      settings[names::SETTING_FREQUENCY_PENALTY] != 0) {
    penalise(logits, vocabulary, settings, history, scores);
    logits = scores;
  }
  path.temper(logits, vocabulary, settings[names::SETTING_TEMPERATURE], scores);
  const float floor =
      std::max(cutoff(path, scores, vocabulary, settings), settings[names::SETTING_LOG_MIN_P]);
  if (floor == kLowest) return;
  for (int token = 0; token < vocabulary; ++token)
    scores[token] = scores[token] >= floor ? scores[token] : kLowest;
}

void rank(const float* values, int size, int count, float* best, std::int32_t* columns) {
  const auto insert = [&](int column, int place) {
    for (; place > 0 && values[column] > best[place - 1]; --place)
      best[place] = best[place - 1], columns[place] = columns[place - 1];
    best[place] = values[column], columns[place] = column;
  };
  for (int column = 0; column < count; ++column) insert(column, column);
  for_each_from(best[count - 1], values, count, size, [&](int column) {
    if (values[column] > best[count - 1]) insert(column, count - 1);
  });
}

}  // namespace ssdc::kernels
