#include "policies/costs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "stopwatch.h"

namespace ssdc {
namespace {

constexpr double kMostRepeats = 5;
constexpr double kBudgetSeconds = 2;  // for timing every shape more than once
// The share of a surprise that each part takes up.
constexpr double kLevelGain = 0.2, kShapeGain = 0.1;

// One stall must not rewrite the estimate.
double surprise(double expected, double seconds) {
  return std::clamp(seconds / expected, 0.7, 1.4);
}

}  // namespace

Costs::Costs(const Timeable& model, int most) {
  for (int tokens = 1; tokens <= most; ++tokens)
    shape_[model.width_for(tokens)] = std::numeric_limits<double>::max();
}

Costs Costs::measure(Timeable& model, int most) {
  Costs costs(model, most);
  const auto time = [&](int width) {
    Stopwatch watch;
    model.rehearse(std::min(width, most));
    return std::max(watch.lap(), 1e-9);
  };
  // A first run also pays for page faults, or on a GPU for a capture, so it sets no budget.
  time(most);
  const double sweep = time(most) * static_cast<double>(costs.shape_.size());
  const int repeats = static_cast<int>(std::clamp(kBudgetSeconds / sweep, 1.0, kMostRepeats));
  for (int repeat = 0; repeat < repeats; ++repeat)
    for (auto& [width, least] : costs.shape_) least = std::min(least, time(width));
  return costs;
}

Costs Costs::assume(const Timeable& model, int most, double first, double each) {
  Costs costs(model, most);
  for (auto& [width, cost] : costs.shape_) cost = first + each * (width - 1);
  return costs;
}

double Costs::operator()(int tokens) const {
  // A narrow pass is no slower than a wide one. Without this, a width that was once measured
  // during a stall would never be tried again.
  double least = std::numeric_limits<double>::max();
  for (auto width = shape_.lower_bound(tokens); width != shape_.end(); ++width)
    least = std::min(least, width->second);
  return level_ * least;
}

void Costs::observe(int tokens, double seconds) {
  double& shape = shape_.lower_bound(tokens)->second;
  const double ratio = surprise(level_ * shape, seconds);
  level_ *= std::pow(ratio, kLevelGain);
  shape *= std::pow(ratio, kShapeGain);
}

void Costs::observe_total(double expected, double seconds) {
  level_ *= std::pow(surprise(expected, seconds), kLevelGain);
}

}  // namespace ssdc
