// What <ssdc/ssdc.h> declares.
#include "backends/placements.h"
#include "decode/scheduler.h"

namespace ssdc {

// What the sessions of one model share.
struct Runtime {
  Runtime(const std::filesystem::path& bundle, const BackendFactory& backends)
      : manifest(read_manifest(bundle)), scheduler(manifest, backends) {}

  const Manifest manifest;
  Scheduler scheduler;
  std::atomic<std::uint64_t> requests{0};
};

Model::Model(const std::filesystem::path& bundle, const Hardware& hardware)
    : Model(bundle, native_backends(read_manifest(bundle), hardware, system_libraries())) {}

Model::Model(const std::filesystem::path& bundle, const BackendFactory& backends)
    : runtime_(std::make_shared<Runtime>(bundle, backends)) {}

Options Model::default_options() const { return runtime_->manifest.defaults; }
int Model::context() const { return runtime_->manifest.context; }
int Model::slots() const { return runtime_->manifest.slots; }
int Model::free_slots() const { return runtime_->scheduler.free_slots(); }
int Model::waiting() const { return runtime_->scheduler.waiting(); }
const std::vector<std::string>& Model::warnings() const { return runtime_->scheduler.warnings(); }
bool Model::has_masks() const { return runtime_->manifest.has_masks(); }
int Model::vocabulary() const { return runtime_->manifest.target.vocabulary; }
const std::vector<Token>& Model::end_tokens() const { return runtime_->manifest.end_tokens; }

std::vector<float> Model::logits(const std::string& role, const std::vector<Token>& prompt,
                                 const std::vector<Token>& tokens,
                                 const std::vector<int>& parents) const {
  if (!runtime_->manifest.model(role))
    throw std::invalid_argument("the bundle has no model called " + role);
  if (tokens.size() != parents.size())
    throw std::invalid_argument("each of the tree's tokens needs one parent");
  const Request request(prompt, {}, runtime_->manifest, ++runtime_->requests);
  Tree tree(prompt.back());
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    const int parent = parents[index];
    if (parent < 0 || parent >= tree.size() || tokens[index] < 0 || tokens[index] >= vocabulary())
      throw std::invalid_argument("node " + std::to_string(index + 1) +
                                  " has a bad token or parent");
    if (tree[parent].depth == runtime_->manifest.tree.depth)
      throw std::invalid_argument("the tree is deeper than the bundle's");
    tree.add(parent, tokens[index], false);
  }

  return runtime_->scheduler.logits(role, request, tree);
}

// A job as its caller sees it. In a batch the job itself may be a round or two ahead.
struct Session::State {
  State(std::shared_ptr<Runtime> shared, std::vector<Token> prompt, const Options& options)
      : runtime(std::move(shared)),
        job(std::make_shared<Job>(std::move(prompt), options, runtime->manifest,
                                  ++runtime->requests)) {}
  ~State() { runtime->scheduler.cancel(*job); }

  const std::shared_ptr<Runtime> runtime;
  const std::shared_ptr<Job> job;
  RoundResult latest;
  std::vector<Logprobs> prompt_logprobs;
};

Session::Session(const Model& model, std::vector<Token> prompt, const Options& options)
    : state_(std::make_unique<State>(model.runtime_, std::move(prompt), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Ticket::Ticket(const Model& model, int most_waiting)
    : runtime_(model.runtime_), place_(runtime_->scheduler.reserve(most_waiting)) {}
void Ticket::release() { runtime_->scheduler.fill(place_, nullptr); }

void Session::enqueue(const Ticket& ticket) {
  if (ticket.runtime_ != state_->runtime)
    throw std::invalid_argument("the ticket is for another model");
  state_->runtime->scheduler.fill(ticket.place_, state_->job);
}

bool Session::advance() { return finished() || state_->runtime->scheduler.advance(state_->job); }

std::vector<Token> Session::step() {
  state_->latest.logprobs.clear();
  if (finished()) return {};
  std::optional<RoundResult> result = state_->runtime->scheduler.next(state_->job);
  if (!result) return {};
  if (result->error) std::rethrow_exception(result->error);
  if (!result->prompt_logprobs.empty())
    state_->prompt_logprobs = std::move(result->prompt_logprobs);
  state_->latest = std::move(*result);
  return state_->latest.tokens;
}

void Session::stop(int unused) {
  RoundResult& latest = state_->latest;
  if (unused < 0 || unused > static_cast<int>(latest.tokens.size()))
    throw std::invalid_argument("`unused` must be from 0 to the size of the latest round");
  latest.tokens.resize(latest.tokens.size() - unused);
  for (; latest.accepted.size() > latest.tokens.size(); latest.accepted.pop_back())
    count_accepted(latest.stats, latest.accepted.size() - 1, latest.accepted.back(), -1);
  latest.reason = FinishReason::stop;
  cancel();
}

void Session::cancel() { state_->runtime->scheduler.cancel(*state_->job); }
const Stats& Session::stats() const { return state_->latest.stats; }
const std::vector<Logprobs>& Session::logprobs() const { return state_->latest.logprobs; }
const std::vector<Logprobs>& Session::prompt_logprobs() const { return state_->prompt_logprobs; }

FinishReason Session::finish_reason() const {
  const FinishReason reason = state_->latest.reason;
  const bool cancelled = reason == FinishReason::none && state_->job->request.cancelled;
  return cancelled ? FinishReason::cancelled : reason;
}

}  // namespace ssdc
