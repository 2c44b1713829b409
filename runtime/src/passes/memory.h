// What a model keeps in one slot, besides caches with a row for every token.
#pragma once

#include "passes/cache.h"
#include "passes/executor.h"

namespace ssdc {

// The names that belong to a slot, whose scope that is.
inline std::vector<std::string> in_scope(const std::vector<std::string>& buffers,
                                         const std::string& scope) {
  std::vector<std::string> own;
  for (const std::string& name : buffers)
    if (name.rfind(scope + ".", 0) == 0) own.push_back(name);
  return own;
}

// The buffer that is to the scope `other` as `name` is to its own.
inline std::string twin_in(const std::string& other, const std::string& name) {
  return other + name.substr(name.find('.'));
}

// This base is for a model that keeps nothing more.
class Memory {
 public:
  virtual ~Memory() = default;

  // Around a pass, in which each slot has room for `span` tokens.
  virtual void before(const Pass&, int /*span*/) {}
  virtual void sit_out(int /*span*/) {}
  virtual void after(const Pass&) {}
  // After the pass that ends a prompt, to which the next request is likely to go back.
  virtual void end_prompt() {}
  // The scratch `rows` are about to be held.
  virtual void keep(const std::vector<int>& /*rows*/) {}
  // After the step that moves `count` of them to the run from `destination` on.
  virtual void after_compacting(int /*destination*/, int /*count*/) {}
  // Whether so many more nodes fit, with `padding` rows after them.
  virtual bool has_room(int /*count*/, int /*padding*/) const { return true; }
  virtual void zero() {}
  // Becomes as another slot's is, which is of the same class.
  virtual void copy(const Memory&) {}
};

}  // namespace ssdc
