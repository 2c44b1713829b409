// What a session asks for, and the tokens that it has so far.
#pragma once

#include <atomic>

#include "bundle/manifest.h"
#include "passes/masks.h"
#include "passes/translation.h"

namespace ssdc {

// How children are proposed and judged. It names the variant of `propose` and `verify` that runs.
enum class Rule { greedy, coupled, rejection };

// How a request's drafts are made: not at all, as a policy's trees, as those with SSD growing them
// ahead of the target, or as SSD's chains.
enum class Speculation { none, trees, lookahead, chains };

std::string step_name(const std::string& graph, Rule rule);

// What holds for any bundle. Throws ArgumentError.
void check_options(const Options& options);

struct Request : Sequence {
  // Throws ArgumentError.
  Request(std::vector<Token> prompt, const Options& requested, const Manifest& manifest,
          std::uint64_t number);

  void append(Token token);
  const Sequence& for_draft() const { return translation_ ? translation_->text() : *this; }
  bool ends_at(Token token) const { return std::binary_search(ends.begin(), ends.end(), token); }
  bool has_penalties() const;
  bool is_unfiltered() const;  // whether it is coupled sampling, by temperature alone
  Rule rule() const;
  // Whether its trees may depend on nothing that varies between runs.
  bool must_repeat() const;

  const std::uint64_t id;  // from 1, among its model's requests
  const Options options;
  const std::uint64_t seed;
  Speculation speculation;
  int limit;                     // the size at which it ends with the reason `length`
  std::vector<Token> ends;       // the tokens at which it ends with the reason `stop`, in order
  std::unique_ptr<Masks> masks;  // null if it bars no token
  std::atomic<bool> cancelled{false};

 private:
  std::optional<Translation> translation_;
};

}  // namespace ssdc
