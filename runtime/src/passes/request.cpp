#include "passes/request.h"

#include <algorithm>
#include <random>
#include <sstream>

namespace ssdc {
namespace {

static_assert(kMostLogprobs == names::MOST_LOGPROBS);

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  return message.str();
}

template <class... Parts>
[[noreturn]] void refuse(const char* option, const Parts&... parts) {
  throw ArgumentError(option, join(option, parts...));
}

void check_range(const char* name, double value, double least, double most) {
  if (!(value >= least && value <= most))
    refuse(name, " is ", value, ", and must be from ", least, " to ", most);
}

void check_token(const char* argument, const char* name, Token token, const Manifest& manifest) {
  if (token < 0 || token >= manifest.target.vocabulary)
    throw ArgumentError(argument,
                        join(name, " has the token id ", token, ", outside the vocabulary of 0 to ",
                             manifest.target.vocabulary - 1));
}

void check(const std::vector<Token>& prompt, const Manifest& manifest) {
  if (prompt.empty()) throw ArgumentError("prompt", "the prompt is empty");
  if (prompt.size() >= static_cast<std::size_t>(manifest.context))
    throw ArgumentError(
        "prompt",
        join("the prompt has ", prompt.size(), " tokens, which leaves no room in a context of ",
             manifest.context, "; shorten it, or build with a larger `context`"),
        ArgumentError::Kind::context_length);
  for (const Token token : prompt) check_token("prompt", "the prompt", token, manifest);
}

void check(const Options& options, const Manifest& manifest) {
  const bool ssd = options.mode == Mode::ssd;
  if (options.depth && !manifest.draft)
    refuse("depth", " is for a draft model, and this bundle has none");
  if (ssd && manifest.draft_is_member())
    refuse("mode",
           " ssd needs a draft that is free while the target works, and this bundle's is a ",
           "member of its ensemble");
  if (ssd && manifest.tree.chain == 0)
    refuse("mode", " ssd needs a draft model, and this bundle has ",
           manifest.draft ? "heads, which must wait for the target's features" : "none");
  if (options.depth)
    check_range("depth", *options.depth, 1, std::min(manifest.tree.depth, manifest.draft->levels));
  if (ssd && options.depth > manifest.tree.chain)
    refuse("depth", " is ", *options.depth, ", and this bundle has room for ", manifest.tree.chain,
           " in the mode ssd; build it with a larger `speculation.depth`");
  if (ssd && options.guesses) check_range("guesses", *options.guesses, 1, manifest.tree.guesses);
  for (const Token token : options.stop_token_ids)
    check_token("stop_token_ids", "stop_token_ids", token, manifest);
  for (const auto& entry : options.logit_bias)
    check_token("logit_bias", "logit_bias", entry.first, manifest);
  for (const auto& [name, is_set] : {std::pair("mask", bool(options.mask)),
                                     {"logit_bias", !options.logit_bias.empty()},
                                     {"min_tokens", options.min_tokens > 0}})
    if (is_set && !manifest.has_masks())
      refuse(name,
             " needs graphs that this bundle was built without; rebuild it with `ssdc build`");
}

Speculation speculation_of(const Request& request, const Manifest& manifest) {
  const Options& options = request.options;
  if (options.mode == Mode::plain) return Speculation::none;
  if (options.mode == Mode::sd) return Speculation::trees;
  // Lookahead picks among the draft's tokens by the clock, which only verifying by a match allows.
  const bool may_pick = !request.must_repeat() && request.rule() != Rule::rejection;
  const bool shapes_chains = options.depth || options.guesses ||
                             options.fan_out != FanOut::likeliest ||
                             options.fallback != Fallback::automatic;
  return manifest.tree.adaptive && may_pick && !shapes_chains ? Speculation::lookahead
                                                              : Speculation::chains;
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace

void check_options(const Options& options) {
  if (options.max_tokens && *options.max_tokens < 1)
    refuse("max_tokens", " is ", *options.max_tokens, ", and must be at least 1");
  if (options.top_k < 0) refuse("top_k", " is ", options.top_k, ", and must be 0 (off) or more");
  if (!(options.top_p > 0 && options.top_p <= 1))
    refuse("top_p", " is ", options.top_p, ", and must be above 0 and at most 1");
  check_range("min_p", options.min_p, 0, 1);
  check_range("saguaro", options.saguaro, 0, 1);
  if (options.saguaro != 1 && (options.mode != Mode::ssd || options.verify != Verify::rejection))
    refuse("saguaro", " is ", options.saguaro, ", which needs the mode ssd and verify rejection");
  if (options.logprobs) check_range("logprobs", *options.logprobs, 0, kMostLogprobs);
  if (options.prompt_logprobs)
    check_range("prompt_logprobs", *options.prompt_logprobs, 0, kMostLogprobs);
  if (options.cache_salt.size() > kLongestCacheSalt)
    refuse("cache_salt", " has ", options.cache_salt.size(), " bytes, and may have at most ",
           kLongestCacheSalt);
  if (options.min_tokens < 0)
    refuse("min_tokens", " is ", options.min_tokens, ", and must be 0 or more");
  if (options.max_tokens && options.min_tokens > *options.max_tokens)
    refuse("min_tokens", " is ", options.min_tokens, ", which is more than max_tokens, ",
           *options.max_tokens);
  // These bounds are far past any use, and keep the scores within fp32.
  check_range("temperature", options.temperature, 0, 1e6);
  check_range("repetition_penalty", options.repetition_penalty, 1e-6, 1e6);
  check_range("presence_penalty", options.presence_penalty, -1e6, 1e6);
  check_range("frequency_penalty", options.frequency_penalty, -1e6, 1e6);
  for (const auto& entry : options.logit_bias) check_range("logit_bias", entry.second, -1e6, 1e6);
}

std::string step_name(const std::string& graph, Rule rule) {
  if (rule == Rule::greedy) return names::GREEDY.format(graph);
  return (rule == Rule::coupled ? names::COUPLED : names::REJECTION).format(graph);
}

Request::Request(std::vector<Token> prompt, const Options& requested, const Manifest& manifest,
                 std::uint64_t number)
    : Sequence{std::move(prompt), 0, requested.cache_salt},
      id(number),
      options(requested),
      seed(requested.seed ? *requested.seed : random_seed()),
      speculation(speculation_of(*this, manifest)) {
  check_options(options);
  check(tokens, manifest);
  check(options, manifest);
  prompt_size = size();
  if (manifest.draft && manifest.draft->pieces) translation_.emplace(*this, manifest);
  const int room = manifest.context - prompt_size;
  limit = prompt_size + std::min(room, options.max_tokens.value_or(room));
  ends = options.stop_token_ids;
  if (!options.ignore_eos)
    ends.insert(ends.end(), manifest.end_tokens.begin(), manifest.end_tokens.end());
  std::sort(ends.begin(), ends.end());
  if (options.mask || options.min_tokens > 0)
    masks = std::make_unique<Masks>(*this, manifest.target.vocabulary);
}

void Request::append(Token token) {
  tokens.push_back(token);
  if (translation_) translation_->append(token);
}

bool Request::has_penalties() const {
  return options.repetition_penalty != 1 || options.presence_penalty != 0 ||
         options.frequency_penalty != 0;
}

bool Request::is_unfiltered() const {
  return rule() == Rule::coupled && !has_penalties() && options.top_k == 0 && options.top_p == 1 &&
         options.min_p == 0;
}

bool Request::must_repeat() const {
  // Under rejection sampling the text depends on the tree, so a seed must fix that too.
  return options.deterministic || (options.seed && rule() == Rule::rejection);
}

Rule Request::rule() const {
  // The greedy graphs skip logit processing. With penalties, greedy is coupling without noise.
  if (options.temperature == 0) return has_penalties() ? Rule::coupled : Rule::greedy;
  return options.verify == Verify::coupled ? Rule::coupled : Rule::rejection;
}

}  // namespace ssdc
