#include "ssdc/c_text.h"

#include <tuple>

#include "api/c_handles.h"
#include "text/reading.h"

using ssdc::c::guard;
using ssdc::c::need;

struct ssdc_tokenizer {
  ssdc::Tokenizer value;
};

struct ssdc_prompt {
  ssdc::Tokenizer tokenizer;
  ssdc::Prompt value;
};

struct ssdc_stream {
  ~ssdc_stream() { ssdc_session_free(session); }

  ssdc::text::Reading reading;
  ssdc_session* session = nullptr;
  std::string latest{};
};

ssdc_error* ssdc_tokenizer_load(const char* bundle, ssdc_tokenizer** tokenizer) {
  return guard([&] {
    auto& result = NEED(tokenizer);
    result = new ssdc_tokenizer{ssdc::Tokenizer(std::filesystem::u8path(&NEED(bundle)))};
  });
}

void ssdc_tokenizer_free(ssdc_tokenizer* tokenizer) { delete tokenizer; }

ssdc_error* ssdc_prompt_from_text(const ssdc_tokenizer* tokenizer, const char* text, size_t size,
                                  ssdc_prompt** prompt) {
  return guard([&] {
    auto& result = NEED(prompt);
    const ssdc::Tokenizer& loaded = NEED(tokenizer).value;
    result = new ssdc_prompt{loaded, loaded.prompt({&NEED(text), size})};
  });
}

ssdc_error* ssdc_prompt_from_chat(const ssdc_tokenizer* tokenizer, const char* const* roles,
                                  const char* const* contents, const size_t* sizes, size_t count,
                                  int32_t parse_special, ssdc_prompt** prompt) {
  return guard([&] {
    auto& result = NEED(prompt);
    const ssdc::Tokenizer& loaded = NEED(tokenizer).value;
    std::vector<ssdc::Message> messages;
    for (std::size_t at = 0; at < count; ++at) {
      const char* content = &need((&NEED(contents))[at], "a content");
      messages.push_back(
          {&need((&NEED(roles))[at], "a role"), sizes ? std::string(content, sizes[at]) : content});
    }
    result = new ssdc_prompt{loaded, loaded.chat(messages, parse_special != 0)};
  });
}

ssdc_error* ssdc_prompt_tokens(const ssdc_prompt* prompt, const int32_t** tokens, size_t* count) {
  return guard([&] {
    const std::vector<ssdc::Token>& all = NEED(prompt).value.tokens;
    std::tie(NEED(tokens), NEED(count)) = std::pair(all.data(), all.size());
  });
}

void ssdc_prompt_free(ssdc_prompt* prompt) { delete prompt; }

ssdc_error* ssdc_stream_open(const ssdc_model* model, const ssdc_prompt* prompt,
                             const ssdc_options* options, const char* const* stops, size_t count,
                             ssdc_stream** stream) {
  ssdc_error* refusal = nullptr;
  ssdc_error* const error = guard([&] {
    auto& result = NEED(stream);
    const ssdc::Model& loaded = NEED(model).value;
    const auto& [tokenizer, given] = NEED(prompt);
    std::vector<std::string> texts;
    for (std::size_t at = 0; at < count; ++at)
      texts.emplace_back(&need((&NEED(stops))[at], "a stop string"));
    std::unique_ptr<ssdc_stream> opened(new ssdc_stream{
        {loaded, tokenizer, given, options ? options->value : loaded.default_options(), texts}});
    const ssdc_options widened{std::move(opened->reading.options)};
    refusal = ssdc_session_open(model, given.tokens.data(), given.tokens.size(), &widened,
                                &opened->session);
    if (!refusal) result = opened.release();
  });
  return error ? error : refusal;
}

ssdc_error* ssdc_stream_step(ssdc_stream* stream, const char** text, size_t* size) {
  return guard([&] {
    auto results = std::tie(NEED(text), NEED(size));  // checked before a round is spent
    auto& [reading, session, latest] = NEED(stream);
    do latest = reading.step(session->value);
    while (latest.empty() && !session->value.finished());
    results = std::pair(latest.c_str(), latest.size());
  });
}

ssdc_error* ssdc_stream_session(ssdc_stream* stream, ssdc_session** session) {
  return guard([&] { NEED(session) = NEED(stream).session; });
}

void ssdc_stream_free(ssdc_stream* stream) { delete stream; }
