// SSD and batching, which are where the core has more than one thread.
#include <deque>
#include <future>
#include <thread>

#include "hooked_backend.h"
#include "toy_bundle.h"

using namespace ssdc;

namespace {

const std::vector<Token> kPrompt = {5, 80, 200, 17, 5, 80};

Options request(Mode mode, double temperature = 0, Verify verify = Verify::coupled) {
  Options options;
  options.max_tokens = 30;
  options.mode = mode;
  options.temperature = temperature;
  options.verify = verify;
  options.presence_penalty = temperature;
  options.seed = 7;
  options.logprobs = 1;
  return options;
}

std::vector<Token> answer(const Model& model, const Options& options) {
  Session session(model, kPrompt, options);
  return finish(session);
}

struct Apart {
  std::shared_ptr<HookedBackend> target = std::make_shared<HookedBackend>();
  std::shared_ptr<HookedBackend> draft = std::make_shared<HookedBackend>();
  Model model{toy_bundle(), [this](const std::string& placement) {
                return placement == "draft" ? draft : target;
              }};
  const std::vector<Token> expected = answer(model, request(Mode::plain));

  // Calls `action` once, on the draft's own thread.
  void beside_the_target(std::function<void()> action) {
    draft->before_run = [action, caller = std::this_thread::get_id()]() mutable {
      if (action && std::this_thread::get_id() != caller) std::exchange(action, {})();
    };
  }
};

}  // namespace

TEST_CASE_FIXTURE(Apart, "SSD gives the target's own tokens") {
  Session session(model, kPrompt, request(Mode::ssd));
  CHECK(finish(session) == expected);
  CHECK(session.stats().cache_hits > 0);
  CHECK(answer(model, request(Mode::ssd, 0.7)) == answer(model, request(Mode::plain, 0.7)));
}

TEST_CASE_FIXTURE(Apart, "SSD may share a backend, or have cores of its own") {
  const auto both = std::make_shared<HookedBackend>();
  const Model shared(toy_bundle(), [&](const std::string&) { return both; });
  const Options drawing = request(Mode::ssd, 0.7, Verify::rejection);
  CHECK(answer(shared, drawing) == answer(model, drawing));
#ifdef __linux__
  const Hardware hardware{1, {}, "cpu:" + std::to_string(sched_getcpu())};
  CHECK(answer(Model(toy_bundle(), hardware), request(Mode::ssd)) == expected);
#endif
  CHECK(message_of<std::invalid_argument>([] { Model(toy_bundle(), Hardware{1, {}, "cuda:1"}); }) ==
        doctest::Contains("built for the platform cpu"));
}

TEST_CASE_FIXTURE(Apart, "a draft that throws fails one step") {
  beside_the_target([] { throw DeviceError("a passing fault"); });
  Session session(model, kPrompt, request(Mode::ssd));
  std::vector<Token> tokens = session.step();
  CHECK_THROWS_AS(session.step(), DeviceError);
  for (const Token token : finish(session)) tokens.push_back(token);
  CHECK(tokens == expected);
}

TEST_CASE_FIXTURE(Apart, "a request may be cancelled while the draft is guessing") {
  Session session(model, kPrompt, request(Mode::ssd));
  beside_the_target([&] { session.cancel(); });
  CHECK(finish(session).size() == 1);
  CHECK(session.finish_reason() == FinishReason::cancelled);
  CHECK(model.free_slots() == model.slots());
}

TEST_CASE_FIXTURE(Apart,
                  "more threads than slots get their solo answers, while others come and go") {
  const Options requests[] = {request(Mode::ssd), request(Mode::sd, 0.7), request(Mode::plain),
                              request(Mode::ssd, 0.7, Verify::rejection)};
  std::vector<std::future<std::vector<Token>>> running;
  for (const Options& options : requests)
    running.push_back(std::async(std::launch::async, answer, model, options));
  for (int dropped = 0; dropped < 5; ++dropped)
    CHECK(Session(model, kPrompt, requests[0]).step().size() == 1);
  std::vector<std::vector<Token>> answers;
  for (auto& result : running) answers.push_back(result.get());
  for (std::size_t index = 0; index < answers.size(); ++index)
    CHECK(answers[index] == answer(model, requests[index]));
  CHECK(model.free_slots() == model.slots());
}

TEST_CASE_FIXTURE(Apart, "tickets count against the queue, and sessions get slots in their order") {
  std::vector<Session> sessions;
  std::deque<Ticket> tickets;
  for (int count = 0; count < model.slots() + 2; ++count) {
    tickets.emplace_back(model, 2);
    sessions.emplace_back(model, kPrompt, request(Mode::plain));
  }
  CHECK_THROWS_AS(Ticket(model, 2), QueueFullError);
  for (const int index : {0, 1, 3, 2}) sessions[index].enqueue(tickets[index]);
  CHECK(model.waiting() == 2);
  sessions[0].cancel();
  CHECK(sessions[2].advance());  // which needs a slot
  CHECK(model.waiting() == 1);
  sessions[3].cancel();
  CHECK(model.waiting() == 0);
  CHECK(std::async(std::launch::async, [&] { return finish(sessions[2]); }).get() == expected);
}

TEST_CASE_FIXTURE(Apart, "a backend that uses its own model is refused") {
  Session inner(model, kPrompt, request(Mode::plain));
  target->before_run = [&] { inner.step(); };
  CHECK_THROWS_AS(answer(model, request(Mode::plain)), std::logic_error);
}
