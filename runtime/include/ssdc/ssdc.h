// Speculative decoding over a bundle, from token ids to token ids.
//
//   ssdc::Model model("artifacts/demo");
//   ssdc::Session session(model, prompt, model.default_options());
//   while (!session.finished())
//     for (ssdc::Token token : session.step()) use(token);
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace ssdc {

class Backend;  // <ssdc/backend.h>
struct Runtime;

using Token = std::int32_t;

// A bad prompt or option.
struct ArgumentError : std::invalid_argument {
  enum class Kind { invalid, context_length };  // the second: the prompt leaves no room to answer

  ArgumentError(const char* name, const std::string& message, Kind cause = Kind::invalid)
      : std::invalid_argument(message), argument(name), kind(cause) {}

  const char* argument;  // "prompt", or a field of `Options`
  Kind kind;
};

// A bundle is missing, damaged, or of a newer format.
struct BundleError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The target's logits were not finite, as after an overflow in fp16.
struct NumericError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A native backend's library or device is missing or full, or it failed to run a step.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct DeviceFullError : DeviceError {
  using DeviceError::DeviceError;
};

struct QueueFullError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Mode {
  plain,  // the target alone
  sd,     // speculative decoding
  ssd,    // speculative speculative decoding: the draft works while the target does
};

// How sampled drafts are judged. Both keep the target's distribution exactly.
enum class Verify {
  coupled,    // draft and target share their noise, so a seed's text is the same in every mode
  rejection,  // multi-candidate rejection sampling
};

// How SSD shares its guesses among the outcomes of a chain.
enum class FanOut {
  likeliest,  // by the draft's probabilities in this round
  geometric,  // by the recent rates of acceptance and of misses
  uniform,    // equally among the numbers of accepted tokens
};

// What SSD puts before the target when no guess was right.
enum class Fallback {
  automatic,  // whichever the measured costs favour
  redraft,    // a chain from the draft, while the target waits
  lookup,     // prompt lookup's, at once
};

enum class FinishReason { none, stop, length, cancelled };

// Says which tokens may follow `output`, which is a request's output so far and then any drafted
// tokens. `allowed` has (vocabulary + 31) / 32 words, all ones, and bit t % 32 of word t / 32
// allows token t. The first `unchanged` tokens are as in the request's previous call, so a matcher
// can roll back to there. After the function has thrown, that is 0.
//
// It is called from any thread, one at a time for each request, and only about tokens that it has
// allowed. If it throws, or allows nothing, where the text really goes, that request's `step`
// throws. It must own what it uses, since another thread's round may still call it after its
// session is gone.
using MaskFunction = std::function<void(const std::vector<Token>& output, std::size_t unchanged,
                                        std::uint32_t* allowed)>;

struct Options {
  std::optional<int> max_tokens;  // unset: until an end token or the end of the context
  double temperature = 0;         // 0 is greedy
  int top_k = 0;                  // 0 is off
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;      // over the prompt and the output
  double presence_penalty = 0;        // over the output
  double frequency_penalty = 0;       // over the output
  std::optional<std::uint64_t> seed;  // unset: a random one
  bool deterministic = false;         // neither timings nor earlier requests may choose a shape
  Mode mode = Mode::sd;
  Verify verify = Verify::coupled;
  std::optional<int> depth;     // a chain of this length, in place of the bundle's policy
  std::optional<int> logprobs;  // report each token's, and those of so many of the likeliest

  // For SSD's chains. Setting `depth` or one of the first three asks for chains in place of trees.
  std::optional<int> guesses;  // outcomes to draft for; unset: all that the bundle has room for
  FanOut fan_out = FanOut::likeliest;
  Fallback fallback = Fallback::automatic;
  double saguaro =
      1;  // under rejection, what the draft's likeliest probabilities are multiplied by

  std::vector<Token> stop_token_ids{};   // they end it as the model's end tokens do
  bool ignore_eos = false;               // the model's end tokens do not
  std::optional<int> prompt_logprobs{};  // as `logprobs`; no cached prefix is then reused
  // These need `Model::has_masks`.
  MaskFunction mask{};
  std::map<Token, double> logit_bias{};  // added to the logits, before the penalties
  int min_tokens = 0;  // tokens that would end it sooner are barred, unless `mask` allows no other

  // A request reuses cached tokens only from requests with the same salt, so that its timing tells
  // nothing of the prompts of others.
  std::string cache_salt{};
};

inline constexpr std::size_t kLongestCacheSalt = 1024;  // bytes
inline constexpr int kMostLogprobs = 20;

// Natural logarithms of the target's probabilities, before any option has changed them.
struct Logprobs {
  Token token;
  float logprob;
  std::vector<std::pair<Token, float>> top;  // the likeliest first
};

struct Stats {
  int rounds = 0;              // after the first token, which comes from the prompt's own pass
  int drafted = 0;             // tree nodes that the target judged
  int accepted = 0;            // drafted tokens that are in the output
  int prefill_tokens = 0;      // prompt tokens that the target really computed
  double prefill_seconds = 0;  // the prompt passes of both models
  double decode_seconds = 0;
  bool draft_failed = false;  // its logits were not finite, so the target went on alone

  // Where decode_seconds went. The rest is the loop's own.
  double draft_seconds = 0;   // `draft` and `propose`; under SSD, while the target waited
  double target_seconds = 0;  // `target`
  double verify_seconds = 0;  // `verify` and `compact`
  // Entry d counts the rounds whose tree reached depth d + 1, and those that accepted so far.
  std::vector<int> reached_by_depth;
  std::vector<int> accepted_by_depth;
  int looked_up = 0;  // of `accepted`, those that prompt lookup alone offered

  // Of SSD. A request's first round is neither a hit nor a miss.
  int cache_hits = 0;
  int cache_misses = 0;
  double guess_seconds = 0;     // drafting beside the target; for chains, as if never cut short
  double fallback_seconds = 0;  // drafting after a miss, or to add to a hit's tree

  int forced = 0;           // of `accepted`, those that a mask forced
  double mask_seconds = 0;  // in the mask function and applying its masks, on any thread
};

// What a native backend may use.
struct Hardware {
  int threads = 0;  // of the CPU, for one pass; 0 is every core that the process may use
  std::optional<int> device{};  // one GPU for the whole bundle; unset: those that its recipe names
  // A device of the draft's own: a GPU such as "1" or "cuda:1", or cores such as "cpu:0-3,8", which
  // the target then leaves alone. Empty: where the recipe puts it.
  std::string draft_device{};
};

// Gives the backend for a placement, such as "target" or "draft". Placements may share one.
using BackendFactory = std::function<std::shared_ptr<Backend>(const std::string& placement)>;

// A loaded bundle, with its weights and caches. Copies share them, and any thread may use one.
class Model {
 public:
  // On the native backend for the bundle's platform. Throws BundleError, DeviceError, or
  // std::invalid_argument for bad `hardware`. A failed load leaves nothing allocated.
  explicit Model(const std::filesystem::path& bundle, const Hardware& hardware = {});
  // On the application's backends, which it keeps alive and must not share with another model.
  // The factory is called only here. Throws BundleError, or whatever a backend throws.
  Model(const std::filesystem::path& bundle, const BackendFactory& backends);

  Options default_options() const;  // with the target's own sampling defaults
  int context() const;              // the most tokens of prompt and output together
  int vocabulary() const;
  int slots() const;       // requests that are decoded together
  int free_slots() const;  // of those, how many no unfinished session holds, or is about to
  int waiting() const;     // sessions and tickets in the queue, for which no slot is free
  bool has_masks() const;  // false for a bundle that was built before there were token masks
  const std::vector<Token>& end_tokens() const;
  const std::vector<std::string>& warnings() const;  // from loading, such as of a slow operator

  // For checking a bundle: the logits of the "target" or the "draft" for a tree, from one pass.
  // Node 0 is the last token of `prompt`, and node i + 1 is `tokens[i]` under the earlier node
  // `parents[i]`. The result has one row for each node. The tree must fit the bundle's. In an
  // ensemble the "target" is the mixture, and the further members are "ensemble1" and so on.
  std::vector<float> logits(const std::string& role, const std::vector<Token>& prompt,
                            const std::vector<Token>& tokens = {},
                            const std::vector<int>& parents = {}) const;

 private:
  friend class Session;
  friend class Ticket;
  std::shared_ptr<Runtime> runtime_;
};

// A place in a model's queue. A server takes one before it spends any work on a request.
class Ticket {
 public:
  // Throws QueueFullError if no slot is free and `most_waiting` are waiting already.
  Ticket(const Model& model, int most_waiting);
  Ticket(const Ticket&) = delete;
  ~Ticket() { release(); }

  void release();  // gives up the place, unless a session has taken it

 private:
  friend class Session;
  const std::shared_ptr<Runtime> runtime_;
  const std::uint64_t place_;
};

// One request. It keeps its model alive, and belongs to one thread at a time, but for `cancel`.
// Its first `step` waits for a slot, in order of arrival. Each round then serves all that hold one,
// whichever of them asked for it. A session that is not stepped for a second, or whose thread steps
// another, may lose its slot to one that waits, and then computes its text again when it resumes.
class Session {
 public:
  // Throws ArgumentError. Computes nothing.
  Session(const Model& model, std::vector<Token> prompt, const Options& options);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // Joins the queue at the ticket's place, and not at its first `step`.
  void enqueue(const Ticket& ticket);
  // A part of `step`, for a caller that must stay responsive: one pass, or a short wait. Returns
  // whether `step` would now return at once.
  bool advance();
  // The tokens of its next round, cut at an end token or the limit. Empty once finished.
  // If it throws, the round has not happened, and the model and the session remain usable.
  std::vector<Token> step();

  // Finishes for a reason of the caller's, such as a stop string. The last `unused` tokens of the
  // latest round leave the statistics.
  void stop(int unused = 0);

  // From any thread. A running `step` returns after its current chunk or round.
  void cancel();

  bool finished() const { return finish_reason() != FinishReason::none; }
  FinishReason finish_reason() const;
  const Stats& stats() const;  // owned by the session, and changed by `step` and `stop`
  // For each token of the latest `step`, if the options asked for them.
  const std::vector<Logprobs>& logprobs() const;
  // For each token of the prompt but the first, once a `step` has given a token.
  const std::vector<Logprobs>& prompt_logprobs() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ssdc
