#include <algorithm>
#include <utility>

#include "ssdc/c_api.h"
#include "toy_bundle.h"

namespace {

// Frees the error, and gives it as "<code>: <message>".
doctest::String outcome(ssdc_error* error) {
  const std::string text =
      std::to_string(ssdc_error_code(error)) + ": " + ssdc_error_message(error);
  ssdc_error_free(error);
  return text.c_str();
}

#define OK(call) REQUIRE(outcome(call) == "0: ")

const std::vector<int32_t> kPrompt = {5, 80, 200};

struct Handles {
  Handles() {
    ssdc_hardware* hardware = nullptr;
    OK(ssdc_hardware_create(&hardware));
    OK(ssdc_hardware_set_threads(hardware, 1));
    OK(ssdc_hardware_set_device(hardware, 0));
    OK(ssdc_model_load(toy_bundle().c_str(), hardware, &model));
    ssdc_hardware_free(hardware);
    OK(ssdc_options_create(model, &options));
  }

  ~Handles() {
    ssdc_model_free(model);
    ssdc_options_free(options);
    ssdc_session_free(session);
  }

  ssdc_error* open() {
    return ssdc_session_open(model, kPrompt.data(), kPrompt.size(), options, &session);
  }

  double stat(int32_t which) const {
    double value = -1;
    OK(ssdc_session_stat(session, which, &value));
    return value;
  }

  int32_t reason() const {
    int32_t value = -1;
    OK(ssdc_session_finish_reason(session, &value));
    return value;
  }

  ssdc_model* model = nullptr;
  ssdc_options* options = nullptr;
  ssdc_session* session = nullptr;
  const int32_t* tokens = nullptr;
  size_t count = 0;
};

}  // namespace

TEST_CASE_FIXTURE(Handles, "a salt from C hides a prefix") {
  std::vector<double> computed;
  for (const char* salt : {"ada", "ada", "bob"}) {
    OK(ssdc_options_set_cache_salt(options, salt));
    OK(open());
    OK(ssdc_session_step(session, &tokens, &count));
    computed.push_back(stat(SSDC_STAT_PREFILL_TOKENS));
    ssdc_session_free(std::exchange(session, nullptr));
  }
  const double whole = kPrompt.size();
  CHECK(computed == std::vector<double>{whole, 1, whole});
}

TEST_CASE_FIXTURE(Handles, "C gets the tokens and statistics that C++ does") {
  ssdc::Options same;
  OK(ssdc_options_set_max_tokens(options, *(same.max_tokens = 40)));
  OK(ssdc_options_set_temperature(options, same.temperature = 0.9));
  OK(ssdc_options_set_top_k(options, same.top_k = 30));
  OK(ssdc_options_set_top_p(options, same.top_p = 0.8));
  OK(ssdc_options_set_min_p(options, same.min_p = 0.1));
  OK(ssdc_options_set_repetition_penalty(options, same.repetition_penalty = 1.3));
  OK(ssdc_options_set_presence_penalty(options, same.presence_penalty = 0.5));
  OK(ssdc_options_set_frequency_penalty(options, same.frequency_penalty = -0.2));
  OK(ssdc_options_set_seed(options, *(same.seed = UINT64_MAX)));
  OK(ssdc_options_set_depth(options, *(same.depth = 2)));
  OK(ssdc_options_set_deterministic(options, same.deterministic = true));
  OK(ssdc_options_set_mode(options, SSDC_MODE_SD));
  OK(ssdc_options_set_verify(options, SSDC_VERIFY_REJECTION));
  same.verify = ssdc::Verify::rejection;
  OK(open());
  ssdc_model_free(std::exchange(model, nullptr));  // the session keeps what it needs

  std::vector<int32_t> answer;
  do {
    OK(ssdc_session_step(session, &tokens, &count));
    answer.insert(answer.end(), tokens, tokens + count);
  } while (count > 0);

  ssdc::Session expected(ssdc::Model(toy_bundle()), kPrompt, same);
  CHECK(answer == finish(expected));
  CHECK(reason() == SSDC_FINISH_LENGTH);
  CHECK(stat(SSDC_STAT_ROUNDS) == expected.stats().rounds);
  CHECK(stat(SSDC_STAT_DRAFTED) == expected.stats().drafted);
  CHECK(stat(SSDC_STAT_ACCEPTED) == expected.stats().accepted);
  CHECK(stat(SSDC_STAT_PREFILL_TOKENS) == kPrompt.size());
  CHECK(stat(SSDC_STAT_DRAFT_FAILED) == 0);
  CHECK(stat(SSDC_STAT_DECODE_SECONDS) > stat(SSDC_STAT_TARGET_SECONDS));
  int32_t reached = -1, accepted = -1;
  OK(ssdc_session_depth_stats(session, 2, &reached, &accepted));
  CHECK(reached == expected.stats().reached_by_depth.at(1));
  CHECK(accepted == expected.stats().accepted_by_depth.at(1));
  OK(ssdc_session_depth_stats(session, 99, &reached, &accepted));
  CHECK(reached == 0);
  CHECK(accepted == 0);
}

TEST_CASE_FIXTURE(Handles, "C holds a request to a mask function") {
  // Every other token repeats the one before, and the rest are below 32. The ninth is an error.
  const ssdc_mask_function mask = [](void* context, const int32_t* output, size_t size, size_t,
                                     uint32_t* allowed) -> int32_t {
    std::fill_n(allowed, *static_cast<int32_t*>(context), 0u);
    allowed[0] = size % 2 ? 1u << output[size - 1] : ~0u;
    return size == 8 ? 42 : 0;
  };
  int32_t words = 0;
  OK(ssdc_model_vocabulary(model, &words));
  words = (words + 31) / 32;
  OK(ssdc_options_set_mask(options, mask, &words));
  OK(ssdc_options_set_logit_bias(options, 7, 100));
  OK(ssdc_options_add_stop_token(options, 7));
  OK(ssdc_options_set_min_tokens(options, 20));
  OK(ssdc_options_set_prompt_logprobs(options, 1));
  OK(open());
  std::vector<int32_t> answer;
  ssdc_error* error = nullptr;
  while (!(error = ssdc_session_step(session, &tokens, &count)) && count > 0)
    answer.insert(answer.end(), tokens, tokens + count);
  CHECK(outcome(error) == doctest::Contains("the mask function returned 42"));
  REQUIRE(answer.size() == 8);
  for (std::size_t index = 0; index < 8; index += 2)
    CHECK((answer[index] < 32 && answer[index] != 7 && answer[index + 1] == answer[index]));
  CHECK(stat(SSDC_STAT_FORCED) > 0);

  int32_t token = -1;
  double logprob = 0;
  OK(ssdc_session_prompt_logprob(session, 2, 0, &token, &logprob));
  CHECK((token == kPrompt[2] && logprob < 0));
  CHECK(outcome(ssdc_session_prompt_logprob(session, 0, 0, &token, &logprob)) ==
        doctest::Contains("the prompt has no log-probability at index 0"));
}

TEST_CASE_FIXTURE(Handles, "C reads a model's limits") {
  int32_t context = 0, vocabulary = 0;
  OK(ssdc_model_context(model, &context));
  OK(ssdc_model_vocabulary(model, &vocabulary));
  count = 1;
  OK(ssdc_model_end_tokens(model, &tokens, &count));
  const ssdc::Model expected(toy_bundle());
  CHECK(context == expected.context());
  CHECK(vocabulary == expected.vocabulary());
  CHECK(count == expected.end_tokens().size());
}

TEST_CASE_FIXTURE(Handles, "C stops or cancels a session") {
  OK(open());
  OK(ssdc_session_step(session, &tokens, &count));
  CHECK(reason() == SSDC_FINISH_NONE);
  SUBCASE("stop") {
    OK(ssdc_session_stop(session, 1));
    CHECK(reason() == SSDC_FINISH_STOP);
  }
  SUBCASE("cancel") {
    OK(ssdc_session_cancel(session));
    CHECK(reason() == SSDC_FINISH_CANCELLED);
  }
  OK(ssdc_session_step(session, &tokens, &count));
  CHECK(count == 0);
}

TEST_CASE_FIXTURE(Handles, "every failure is a returned error that leaves the results alone") {
  using doctest::Contains;
  ssdc_model* other = nullptr;
  CHECK(outcome(ssdc_model_load("absent", nullptr, &other)) ==
        Contains("2: absent is not a bundle"));
  CHECK(outcome(ssdc_model_load(nullptr, nullptr, &other)) == "1: bundle is NULL");
  CHECK(other == nullptr);
  CHECK(outcome(ssdc_options_set_seed(nullptr, 1)) == "1: options is NULL");
  CHECK(outcome(ssdc_options_set_mode(options, 99)) == Contains("1: mode is 99"));
  CHECK(outcome(ssdc_session_open(model, nullptr, 2, options, &session)) == "1: prompt is NULL");
  CHECK(outcome(ssdc_session_open(model, nullptr, 0, nullptr, &session)) == Contains("empty"));
  OK(ssdc_options_set_top_p(options, 2));
  CHECK(outcome(open()) == Contains("1: top_p is 2"));
  CHECK(session == nullptr);

  OK(ssdc_options_set_top_p(options, 1));
  OK(open());
  CHECK(outcome(ssdc_session_step(session, &tokens, nullptr)) == "1: count is NULL");
  CHECK(stat(SSDC_STAT_PREFILL_TOKENS) == 0);
  double value = 0;
  CHECK(outcome(ssdc_session_stat(session, -1, &value)) == Contains("1: stat is -1"));
}
