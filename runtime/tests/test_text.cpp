// The lifetimes and the errors of text. tests/embedding compares its results with Python's.
#include "ssdc/c_text.h"
#include "ssdc/text.h"
#include "toy_bundle.h"

namespace {

ssdc::Options at_most(int tokens) {
  ssdc::Options options;
  options.max_tokens = tokens;
  return options;
}

std::string read_all(ssdc::Stream& stream) {
  std::string text;
  while (!stream.finished()) text += stream.step();
  return text;
}

doctest::String message(ssdc_error* error) {
  const doctest::String text = ssdc_error_message(error);
  ssdc_error_free(error);
  return text;
}

}  // namespace

TEST_CASE("a stream outlives its model and tokenizer, and its pieces are its tokens' text") {
  const ssdc::Tokenizer tokenizer(toy_bundle());
  ssdc::Stream stream(ssdc::Model{toy_bundle()}, ssdc::Tokenizer{toy_bundle()},
                      tokenizer.chat({{"user", "Hi"}}), at_most(40));
  const std::string text = read_all(stream);
  CHECK(stream.tokens().size() == 40);
  CHECK(text == stream.text());
  CHECK(text == tokenizer.decode(stream.tokens()));
  CHECK(stream.session().finish_reason() == ssdc::FinishReason::length);
  CHECK(stream.step().empty());
}

TEST_CASE("a stop string, a stop token or cancelling ends a stream") {
  const ssdc::Model model(toy_bundle());
  const ssdc::Tokenizer tokenizer(toy_bundle());
  const ssdc::Prompt prompt = tokenizer.chat({{"user", "Hi"}});
  ssdc::Options options = at_most(40);
  ssdc::Stream whole(model, tokenizer, prompt, options);
  const std::string text = read_all(whole);
  const std::size_t at = text.find_first_of("abcdefghijklmnopqrstuvwxyz0123456789");
  REQUIRE(at != text.npos);

  ssdc::Stream by_string(model, tokenizer, prompt, options, {text.substr(at, 1)});
  CHECK(read_all(by_string) == text.substr(0, at));
  CHECK(by_string.session().finish_reason() == ssdc::FinishReason::stop);

  options.stop_token_ids = {by_string.tokens().back()};
  ssdc::Stream by_token(model, tokenizer, prompt, options);
  CHECK(read_all(by_token) == text.substr(0, at));
  CHECK(by_token.tokens() == by_string.tokens());

  ssdc::Stream cancelled(model, tokenizer, prompt, options);
  cancelled.session().cancel();
  CHECK(cancelled.finished());
  CHECK(cancelled.step().empty());
}

TEST_CASE("a stop string within the least number of tokens stops nothing") {
  const ssdc::Model model(toy_bundle());
  const ssdc::Tokenizer tokenizer(toy_bundle());
  const ssdc::Prompt prompt = tokenizer.chat({{"user", "Hi"}});
  ssdc::Options options = at_most(40);
  options.min_tokens = 40;
  ssdc::Stream whole(model, tokenizer, prompt, options);
  const std::string text = read_all(whole);
  const std::string letter(1, text.at(text.find_first_of("abcdefghijklmnopqrstuvwxyz0123456789")));
  ssdc::Stream with_stop(model, tokenizer, prompt, options, {letter});
  CHECK(read_all(with_stop) == text);
}

TEST_CASE("text in C refuses NULL, and its handles may be freed in any order") {
  ssdc_model* model;
  ssdc_tokenizer* tokenizer;
  ssdc_prompt* prompt;
  ssdc_options* options;
  ssdc_stream* stream;
  REQUIRE(!ssdc_model_load(toy_bundle().c_str(), nullptr, &model));
  REQUIRE(!ssdc_tokenizer_load(toy_bundle().c_str(), &tokenizer));
  REQUIRE(!ssdc_options_create(model, &options));

  const char *roles[] = {"user"}, *contents[] = {"a\0b"}, *nothing[] = {nullptr};
  const std::size_t sizes[] = {3};
  CHECK(message(ssdc_prompt_from_text(tokenizer, nullptr, 0, &prompt)) == "text is NULL");
  CHECK(message(ssdc_prompt_from_text(tokenizer, "a\xFF", 2, &prompt)) ==
        "the prompt is not valid UTF-8 at byte 1");
  CHECK(message(ssdc_prompt_from_chat(tokenizer, roles, nothing, nullptr, 1, 0, &prompt)) ==
        "a content is NULL");
  CHECK(message(ssdc_prompt_from_chat(tokenizer, nullptr, contents, nullptr, 1, 0, &prompt)) ==
        "roles is NULL");
  REQUIRE(!ssdc_prompt_from_chat(tokenizer, roles, contents, sizes, 1, 0, &prompt));
  ssdc_tokenizer_free(tokenizer);

  const ssdc::Tokenizer same(toy_bundle());
  const ssdc::Prompt expected = same.chat({{"user", {contents[0], 3}}});
  const std::int32_t* tokens;
  std::size_t size;
  REQUIRE(!ssdc_prompt_tokens(prompt, &tokens, &size));
  CHECK(std::vector(tokens, tokens + size) == expected.tokens);

  CHECK(message(ssdc_stream_open(model, prompt, options, nothing, 1, &stream)) ==
        "a stop string is NULL");
  REQUIRE(!ssdc_options_set_max_tokens(options, -1));
  CHECK(message(ssdc_stream_open(model, prompt, options, nullptr, 0, &stream)) ==
        doctest::Contains("max_tokens"));
  REQUIRE(!ssdc_options_set_max_tokens(options, 30));
  REQUIRE(!ssdc_stream_open(model, prompt, options, nullptr, 0, &stream));
  ssdc_prompt_free(prompt);
  ssdc_options_free(options);
  ssdc_model_free(model);

  std::string text;
  do {
    const char* piece;
    REQUIRE(!ssdc_stream_step(stream, &piece, &size));
    text.append(piece, size);
  } while (size > 0);
  ssdc::Stream in_cpp(ssdc::Model(toy_bundle()), same, expected, at_most(30));
  CHECK(text == read_all(in_cpp));

  ssdc_session* session;
  std::int32_t reason;
  REQUIRE(!ssdc_stream_session(stream, &session));
  REQUIRE(!ssdc_session_finish_reason(session, &reason));
  CHECK(reason == SSDC_FINISH_LENGTH);
  ssdc_stream_free(stream);
}
