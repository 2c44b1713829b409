#include "ssdc/c_api.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "api/c_handles.h"

using ssdc::c::guard;

namespace {

// Defines ssdc_<handle>_set_<field>.
#define SETTER(handle, field, Type)                                            \
  ssdc_error* ssdc_##handle##_set_##field(ssdc_##handle* handle, Type value) { \
    return guard([&] { NEED(handle).value.field = value; });                   \
  }

// `choices` are in the order of their C constants.
template <class Value>
Value choose(const std::string& name, std::int32_t constant, std::initializer_list<Value> choices) {
  if (constant < 0 || static_cast<std::size_t>(constant) >= choices.size())
    throw std::invalid_argument(name + " is " + std::to_string(constant) +
                                ", and must be from 0 to " + std::to_string(choices.size() - 1));
  return choices.begin()[constant];
}

// `all` begins at the index `first`.
std::pair<ssdc::Token, float> ranked(const std::string& owner,
                                     const std::vector<ssdc::Logprobs>& all, std::size_t first,
                                     std::size_t index, std::size_t rank) {
  if (index < first || index - first >= all.size() || rank > all[index - first].top.size())
    throw std::invalid_argument(owner + " has no log-probability at index " +
                                std::to_string(index) + " and rank " + std::to_string(rank));
  const ssdc::Logprobs& entry = all[index - first];
  return rank ? entry.top[rank - 1] : std::pair(entry.token, entry.logprob);
}

std::int32_t finish_constant(ssdc::FinishReason reason) {
  switch (reason) {
    case ssdc::FinishReason::stop:
      return SSDC_FINISH_STOP;
    case ssdc::FinishReason::length:
      return SSDC_FINISH_LENGTH;
    case ssdc::FinishReason::cancelled:
      return SSDC_FINISH_CANCELLED;
    case ssdc::FinishReason::none:
      break;
  }
  return SSDC_FINISH_NONE;
}

}  // namespace

int32_t ssdc_error_code(const ssdc_error* error) { return error ? error->code : 0; }

const char* ssdc_error_message(const ssdc_error* error) {
  return error ? error->message.c_str() : "";
}

void ssdc_error_free(ssdc_error* error) {
  if (error && error->code != SSDC_ERROR_MEMORY) delete error;
}

ssdc_error* ssdc_hardware_create(ssdc_hardware** hardware) {
  return guard([&] {
    auto& result = NEED(hardware);
    result = new ssdc_hardware;
  });
}

SETTER(hardware, threads, int32_t)
SETTER(hardware, device, int32_t)

ssdc_error* ssdc_hardware_set_draft_device(ssdc_hardware* hardware, const char* device) {
  return guard([&] { NEED(hardware).value.draft_device = &NEED(device); });
}

void ssdc_hardware_free(ssdc_hardware* hardware) { delete hardware; }

ssdc_error* ssdc_model_load(const char* bundle, const ssdc_hardware* hardware, ssdc_model** model) {
  return guard([&] {
    auto& result = NEED(model);
    result = new ssdc_model{ssdc::Model(std::filesystem::u8path(&NEED(bundle)),
                                        hardware ? hardware->value : ssdc::Hardware{})};
  });
}

ssdc_error* ssdc_model_context(const ssdc_model* model, int32_t* context) {
  return guard([&] { NEED(context) = NEED(model).value.context(); });
}

ssdc_error* ssdc_model_vocabulary(const ssdc_model* model, int32_t* vocabulary) {
  return guard([&] { NEED(vocabulary) = NEED(model).value.vocabulary(); });
}

ssdc_error* ssdc_model_slots(const ssdc_model* model, int32_t* slots, int32_t* free_slots) {
  return guard([&] {
    const ssdc::Model& loaded = NEED(model).value;
    std::tie(NEED(slots), NEED(free_slots)) = std::pair(loaded.slots(), loaded.free_slots());
  });
}

ssdc_error* ssdc_model_end_tokens(const ssdc_model* model, const int32_t** tokens, size_t* count) {
  return guard([&] {
    const std::vector<ssdc::Token>& ends = NEED(model).value.end_tokens();
    std::tie(NEED(tokens), NEED(count)) = std::pair(ends.data(), ends.size());
  });
}

void ssdc_model_free(ssdc_model* model) { delete model; }

ssdc_error* ssdc_options_create(const ssdc_model* model, ssdc_options** options) {
  return guard([&] {
    auto& result = NEED(options);
    result = new ssdc_options{NEED(model).value.default_options()};
  });
}

SETTER(options, max_tokens, int32_t)
SETTER(options, temperature, double)
SETTER(options, top_k, int32_t)
SETTER(options, top_p, double)
SETTER(options, min_p, double)
SETTER(options, repetition_penalty, double)
SETTER(options, presence_penalty, double)
SETTER(options, frequency_penalty, double)
SETTER(options, seed, uint64_t)
SETTER(options, depth, int32_t)
SETTER(options, logprobs, int32_t)
SETTER(options, guesses, int32_t)
SETTER(options, saguaro, double)
SETTER(options, min_tokens, int32_t)
SETTER(options, ignore_eos, int32_t)
SETTER(options, prompt_logprobs, int32_t)

ssdc_error* ssdc_options_add_stop_token(ssdc_options* options, int32_t token) {
  return guard([&] { NEED(options).value.stop_token_ids.push_back(token); });
}

ssdc_error* ssdc_options_set_logit_bias(ssdc_options* options, int32_t token, double value) {
  return guard([&] { NEED(options).value.logit_bias[token] = value; });
}

ssdc_error* ssdc_options_set_cache_salt(ssdc_options* options, const char* salt) {
  return guard([&] { NEED(options).value.cache_salt = &NEED(salt); });
}

ssdc_error* ssdc_options_set_mask(ssdc_options* options, ssdc_mask_function function,
                                  void* context) {
  const auto mask = [=](const auto& output, std::size_t unchanged, std::uint32_t* allowed) {
    if (const int32_t status = function(context, output.data(), output.size(), unchanged, allowed))
      throw ssdc::ArgumentError("mask", "the mask function returned " + std::to_string(status));
  };
  return guard([&] { NEED(options).value.mask = function ? mask : ssdc::MaskFunction(); });
}

ssdc_error* ssdc_options_set_deterministic(ssdc_options* options, int32_t value) {
  return guard([&] { NEED(options).value.deterministic = value != 0; });
}

ssdc_error* ssdc_options_set_mode(ssdc_options* options, int32_t value) {
  return guard([&] {
    NEED(options).value.mode =
        choose("mode", value, {ssdc::Mode::plain, ssdc::Mode::sd, ssdc::Mode::ssd});
  });
}

ssdc_error* ssdc_options_set_verify(ssdc_options* options, int32_t value) {
  return guard([&] {
    NEED(options).value.verify =
        choose("verify", value, {ssdc::Verify::coupled, ssdc::Verify::rejection});
  });
}

ssdc_error* ssdc_options_set_fan_out(ssdc_options* options, int32_t value) {
  return guard([&] {
    NEED(options).value.fan_out =
        choose("fan_out", value,
               {ssdc::FanOut::likeliest, ssdc::FanOut::geometric, ssdc::FanOut::uniform});
  });
}

ssdc_error* ssdc_options_set_fallback(ssdc_options* options, int32_t value) {
  return guard([&] {
    NEED(options).value.fallback =
        choose("fallback", value,
               {ssdc::Fallback::automatic, ssdc::Fallback::redraft, ssdc::Fallback::lookup});
  });
}

void ssdc_options_free(ssdc_options* options) { delete options; }

ssdc_error* ssdc_session_open(const ssdc_model* model, const int32_t* prompt, size_t count,
                              const ssdc_options* options, ssdc_session** session) {
  return guard([&] {
    auto& result = NEED(session);
    const ssdc::Model& loaded = NEED(model).value;
    std::vector<ssdc::Token> tokens;
    if (count > 0) std::copy_n(&NEED(prompt), count, std::back_inserter(tokens));
    ssdc::Options given = options ? options->value : loaded.default_options();
    const auto mask = std::make_shared<ssdc_session::Mask>();
    if ((mask->function = given.mask))
      given.mask = [mask](const auto& output, std::size_t unchanged, std::uint32_t* allowed) {
        const std::lock_guard lock(mask->mutex);
        if (mask->function) mask->function(output, unchanged, allowed);
      };
    result = new ssdc_session{ssdc::Session(loaded, std::move(tokens), given), {}, mask};
  });
}

ssdc_error* ssdc_session_step(ssdc_session* session, const int32_t** tokens, size_t* count) {
  return guard([&] {
    auto results = std::tie(NEED(tokens), NEED(count));  // checked before a round is spent
    auto& [running, latest, mask] = NEED(session);
    latest = running.step();
    results = std::pair(latest.data(), latest.size());
  });
}

ssdc_error* ssdc_session_logprob(const ssdc_session* session, size_t index, size_t rank,
                                 int32_t* token, double* logprob) {
  return guard([&] {
    std::tie(NEED(token), NEED(logprob)) =
        ranked("the latest step", NEED(session).value.logprobs(), 0, index, rank);
  });
}

ssdc_error* ssdc_session_prompt_logprob(const ssdc_session* session, size_t index, size_t rank,
                                        int32_t* token, double* logprob) {
  return guard([&] {
    std::tie(NEED(token), NEED(logprob)) =
        ranked("the prompt", NEED(session).value.prompt_logprobs(), 1, index, rank);
  });
}

ssdc_error* ssdc_session_stop(ssdc_session* session, int32_t unused) {
  return guard([&] { NEED(session).value.stop(unused); });
}

ssdc_error* ssdc_session_cancel(ssdc_session* session) {
  return guard([&] { NEED(session).value.cancel(); });
}

ssdc_error* ssdc_session_finish_reason(const ssdc_session* session, int32_t* reason) {
  return guard([&] { NEED(reason) = finish_constant(NEED(session).value.finish_reason()); });
}

ssdc_error* ssdc_session_stat(const ssdc_session* session, int32_t stat, double* value) {
  return guard([&] {
    const ssdc::Stats& stats = NEED(session).value.stats();
    NEED(value) = choose("stat", stat,
                         {double(stats.rounds), double(stats.drafted), double(stats.accepted),
                          double(stats.prefill_tokens), stats.prefill_seconds, stats.decode_seconds,
                          double(stats.draft_failed), stats.draft_seconds, stats.target_seconds,
                          stats.verify_seconds, double(stats.looked_up), double(stats.cache_hits),
                          double(stats.cache_misses), stats.guess_seconds, stats.fallback_seconds,
                          double(stats.forced), stats.mask_seconds});
  });
}

ssdc_error* ssdc_session_depth_stats(const ssdc_session* session, int32_t depth, int32_t* reached,
                                     int32_t* accepted) {
  return guard([&] {
    const ssdc::Stats& stats = NEED(session).value.stats();
    if (depth < 1)
      throw std::invalid_argument("depth is " + std::to_string(depth) + ", and must be 1 or more");
    const auto at_depth = [&](const std::vector<int>& counts) {
      return static_cast<std::size_t>(depth) <= counts.size() ? counts[depth - 1] : 0;
    };
    std::tie(NEED(reached), NEED(accepted)) =
        std::pair(at_depth(stats.reached_by_depth), at_depth(stats.accepted_by_depth));
  });
}

void ssdc_session_free(ssdc_session* session) {
  if (session) {
    const std::lock_guard lock(session->mask->mutex);
    session->mask->function = nullptr;
  }
  delete session;
}
