// Which tokens may follow each node of a request's trees.
#pragma once

#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "passes/tree.h"

namespace ssdc {

struct Request;

struct Mask {
  bool allows(Token token) const {
    const std::size_t word = static_cast<std::size_t>(token) / 32;
    return word < words.size() && words[word] >> token % 32 & 1;
  }

  std::vector<std::uint32_t> words;  // none if no token can follow, as after the request's end
  bool allows_all = false;
  std::optional<Token> forced;  // the only token that it allows
  std::exception_ptr error;     // why the request's mask function gave none
};

// The masks of `Options::mask` and `min_tokens`. The function is asked once about each output.
// The target's thread and SSD's may share this, while the request's tokens stay as they are.
class Masks {
 public:
  Masks(const Request& request, int vocabulary) : request_(request), vocabulary_(vocabulary) {}

  // The mask lasts until the request gains a token.
  const Mask& after(const Tree& tree, int node);
  // Why the request cannot go on with this token, if it cannot. The function is then asked anew.
  std::exception_ptr objection(Token token);
  // Time spent on its masks, which counts the function's by itself.
  void add_seconds(double seconds);
  double take_seconds() { return std::exchange(seconds_, 0); }

 private:
  using Path = std::vector<Token>;  // drafted tokens, after the request's own

  void catch_up();
  const Mask& find(const Path& path);
  Mask ask(const Path& path);

  const Request& request_;
  const int vocabulary_;
  std::mutex mutex_;
  double seconds_ = 0;
  std::map<Path, Mask> known_;
  std::vector<Token> output_;  // of the latest question
  std::size_t settled_ = 0;    // the size of the request's output, which those paths follow
  std::size_t shared_ = 0;     // how much of that output `output_` is known to begin with
};

}  // namespace ssdc
