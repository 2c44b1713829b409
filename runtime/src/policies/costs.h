// What one model's pass costs on this device, by the number of tokens in it.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <vector>

#include "bundle/manifest.h"
#include "passes/timing.h"

namespace ssdc {

inline constexpr double kMostRepeats = 5;
inline constexpr std::size_t kFewestTimed = 5;
// The share of a surprise that each part takes up.
inline constexpr double kLevelGain = 0.2, kShapeGain = 0.1;

// One stall must not rewrite the estimate.
inline double surprise(double expected, double seconds) {
  return std::clamp(seconds / expected, 0.7, 1.4);
}

// A cost is a level times a shape. Load and the length of the context move every width together,
// so the level follows each measurement quickly, and widths that are not in use stay comparable.
class Costs {
 public:
  // Times the shapes that hold up to `most` tokens, which also warms them up. Where that would take
  // over `seconds`, it times a few and interpolates the rest.
  static Costs measure(Timeable& model, int most, double seconds) {
    Costs costs(model, most);
    const auto time = [&](int width) {
      Stopwatch watch;
      model.run_for_timing(std::min(width, most));
      return std::max(watch.lap(), 1e-9);
    };
    std::vector<int> all, timed;
    for (const auto& entry : costs.shape_) all.push_back(entry.first);
    // A shape's first run also pays for page faults and planning, so it is not counted.
    time(most);
    const double affordable = seconds / (costs.shape_[all.back()] = time(most));
    const auto count = std::min(all.size(), std::max(kFewestTimed, std::size_t(affordable)));
    for (std::size_t index = 0; index < count; ++index)
      timed.push_back(all[count == 1 ? 0 : index * (all.size() - 1) / (count - 1)]);
    for (const int width : timed)
      if (width != all.back()) time(width);
    const double repeats = std::clamp(affordable / static_cast<double>(count), 1.0, kMostRepeats);
    for (int repeat = 0; repeat < static_cast<int>(repeats); ++repeat)
      for (const int width : timed)
        if (repeat > 0 || width != all.back())
          costs.shape_[width] = std::min(costs.shape_[width], time(width));

    for (const int width : all) {
      const auto above = std::lower_bound(timed.begin(), timed.end(), width);
      if (*above == width) continue;
      const double low = costs.shape_[above[-1]], high = costs.shape_[*above];
      costs.shape_[width] = low + (high - low) * (width - above[-1]) / (*above - above[-1]);
    }
    return costs;
  }

  // A stand-in that no timing enters: `first`, and `each` for every further token of a shape. A
  // mixture's pass also grows with the experts that it reads.
  static Costs assume(const Timeable& model, const ModelSpec& spec, int most, double first,
                      double each) {
    Costs costs(model, most);
    for (auto& [width, cost] : costs.shape_)
      cost = first * (spec.parameters_read(width) / spec.parameters_read(1)) + each * (width - 1);
    return costs;
  }

  // For `tokens` from 1 to `most`, padding included.
  double operator()(int tokens) const {
    // A narrow pass is no slower than a wide one. Without this, a width that was once measured
    // during a stall would never be tried again.
    double least = std::numeric_limits<double>::max();
    for (auto width = shape_.lower_bound(tokens); width != shape_.end(); ++width)
      least = std::min(least, width->second);
    return level_ * least;
  }

  void observe(int tokens, double seconds) {
    double& shape = shape_.lower_bound(tokens)->second;
    const double ratio = surprise(level_ * shape, seconds);
    level_ *= std::pow(ratio, kLevelGain);
    shape *= std::pow(ratio, kShapeGain);
  }

  // For work that mixed several widths.
  void observe_total(double expected, double seconds) {
    level_ *= std::pow(surprise(expected, seconds), kLevelGain);
  }

 private:
  Costs(const Timeable& model, int most) {
    for (int tokens = 1; tokens <= most; ++tokens)
      shape_[model.width_for(tokens)] = std::numeric_limits<double>::max();
  }

  std::map<int, double> shape_;  // by width
  double level_ = 1;
};

}  // namespace ssdc
