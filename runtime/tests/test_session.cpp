// The public C++ interface, on the native ONNX Runtime backend.
#include <future>

#include "hooked_backend.h"
#include "toy_bundle.h"

using namespace ssdc;
using doctest::Contains;

namespace {

const std::vector<Token> kPrompt = {5, 80, 200, 17, 5, 80};

Options greedy(int max_tokens = 30) {
  Options options;
  options.max_tokens = max_tokens;
  return options;
}

Options sampled(Verify verify) {
  Options options = greedy();
  options.temperature = 0.8;
  options.top_p = 0.9;
  options.repetition_penalty = 1.2;
  options.seed = 7;
  options.verify = verify;
  return options;
}

std::vector<Token> answer(const Model& model, const Options& options,
                          const std::vector<Token>& prompt = kPrompt) {
  Session session(model, prompt, options);
  return finish(session);
}

struct Hooked {
  std::shared_ptr<HookedBackend> backend = std::make_shared<HookedBackend>();
  Model model{toy_bundle(), [this](const std::string&) { return backend; }};
};

}  // namespace

TEST_CASE_FIXTURE(Hooked, "speculation gives the target's own tokens") {
  for (Options options : {greedy(), sampled(Verify::coupled)}) {
    Session session(model, kPrompt, options);
    const std::vector<Token> tokens = finish(session);
    CHECK(tokens.size() == 30);
    CHECK(session.finish_reason() == FinishReason::length);
    CHECK(session.stats().accepted > 0);
    CHECK(1 + session.stats().rounds + session.stats().accepted == 30);
    CHECK(session.step().empty());
    options.mode = Mode::plain;
    CHECK(answer(model, options) == tokens);
  }
}

TEST_CASE_FIXTURE(Hooked, "the context is usable to its last token") {
  const std::vector<Token> prompt(model.context() - 9, 3);
  CHECK(answer(model, {}, prompt).size() == 9);
}

TEST_CASE_FIXTURE(Hooked, "no round allocates or binds anything") {
  const int at_load = backend->loading_calls;
  for (const Options& options : {greedy(), sampled(Verify::coupled), sampled(Verify::rejection)})
    answer(model, options);
  CHECK(at_load > 0);
  CHECK(backend->loading_calls == at_load);
}

TEST_CASE_FIXTURE(Hooked, "a round that throws has not happened") {
  const std::vector<Token> expected = answer(model, greedy());
  for (int fatal = 0; fatal < 20; ++fatal) {
    backend->before_run = [left = fatal]() mutable {
      if (left-- == 0) throw DeviceError("a passing fault");
    };
    Session session(model, kPrompt, greedy());
    std::vector<Token> tokens;
    const auto go_on = [&] {
      while (!session.finished())
        for (const Token token : session.step()) tokens.push_back(token);
    };
    CHECK_THROWS_AS(go_on(), DeviceError);
    go_on();
    CHECK(tokens == expected);
  }
}

TEST_CASE_FIXTURE(Hooked, "another thread cancels a long prompt after its current pass") {
  Session session(model, std::vector<Token>(model.context() - 9, 3), {});
  int passes = 0;
  backend->before_run = [&] {
    ++passes;
    std::async(std::launch::async, [&] { session.cancel(); }).get();
  };
  CHECK(session.step().empty());
  CHECK(passes == 1);
  CHECK(session.finish_reason() == FinishReason::cancelled);
}

TEST_CASE_FIXTURE(Hooked, "threads share a model") {
  const Options requests[] = {greedy(), sampled(Verify::coupled), sampled(Verify::rejection)};
  std::vector<std::future<std::vector<Token>>> running;
  for (const Options& options : requests)
    running.push_back(std::async(std::launch::async, answer, model, options, kPrompt));
  for (std::size_t index = 0; index < running.size(); ++index)
    CHECK(running[index].get() == answer(model, requests[index]));
}

TEST_CASE_FIXTURE(Hooked, "the target and the draft may be on two backends") {
  const Model split(toy_bundle(), [](const std::string&) { return open_backend("cpu", {1}); });
  CHECK(answer(split, sampled(Verify::rejection)) == answer(model, sampled(Verify::rejection)));
}

TEST_CASE_FIXTURE(Hooked, "a session outlives its model and survives a move") {
  Session first(Model(toy_bundle()), kPrompt, greedy());
  Session second = std::move(first);
  CHECK(finish(second) == answer(model, greedy()));
}

TEST_CASE_FIXTURE(Hooked, "a bad request is refused and harms nothing") {
  CHECK_THROWS_AS(Session(model, {}, {}), std::invalid_argument);
  CHECK_THROWS_AS(Session(model, {model.vocabulary()}, {}), std::invalid_argument);
  CHECK_THROWS_AS(Session(model, kPrompt, greedy(0)), std::invalid_argument);
  CHECK(answer(model, greedy()).size() == 30);
}

TEST_CASE("a backend that cannot be had is named") {
  CHECK(message_of<DeviceError>([] { open_backend("abacus"); }) ==
        Contains("no backend for the platform abacus (it has cpu"));
  CHECK(message_of<std::invalid_argument>([] { Model(toy_bundle(), Hardware{-1}); }) ==
        Contains("threads is -1"));
  CHECK(message_of<std::invalid_argument>([] { open_backend("cpu", {1, -2}); }) ==
        Contains("device is -2"));
}
