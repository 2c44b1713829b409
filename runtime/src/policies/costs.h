// What one model's pass costs on this device, by the number of tokens in it.
#pragma once

#include <map>

#include "passes/timeable.h"

namespace ssdc {

// A cost is a level times a shape. Load and the length of the context move every width together,
// so the level follows each measurement quickly, and widths that are not in use stay comparable.
class Costs {
 public:
  // Times the shapes that hold up to `most` tokens, which also warms them up. Where that would take
  // over `seconds`, it times a few and interpolates the rest.
  static Costs measure(Timeable& model, int most, double seconds);
  // A stand-in that no timing enters: `first`, and `each` for every further token of a shape.
  static Costs assume(const Timeable& model, int most, double first, double each);

  // For `tokens` from 1 to `most`, padding included.
  double operator()(int tokens) const;

  void observe(int tokens, double seconds);
  // For work that mixed several widths.
  void observe_total(double expected, double seconds);

 private:
  Costs(const Timeable& model, int most);

  std::map<int, double> shape_;  // by width
  double level_ = 1;
};

}  // namespace ssdc
