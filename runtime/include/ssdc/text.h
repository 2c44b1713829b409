// Text in and out: a chat or a raw prompt goes in, and whole UTF-8 characters stream out.
//
//   ssdc::Tokenizer tokenizer("artifacts/demo");
//   ssdc::Stream stream(model, tokenizer, tokenizer.chat({{"user", "Hi"}}), options);
//   while (!stream.finished()) std::cout << stream.step();
#pragma once

#include <string_view>

#include "ssdc/ssdc.h"

namespace ssdc {

namespace text {
class Reading;
class Tables;
}  // namespace text

struct Message {
  std::string role;  // such as "system", "user" or "assistant"
  std::string content;
};

struct Prompt {
  std::vector<Token> tokens;
  bool is_chat = false;  // a chat's answer starts afresh, where any other continues the prompt
};

// A bundle's tokenizer and chat template. Copies share them, and any thread may use one.
class Tokenizer {
 public:
  // Loads no weights. Throws BundleError, which says why, if the bundle has no text for C++.
  explicit Tokenizer(const std::filesystem::path& bundle);

  // These two throw ArgumentError: for text that is not UTF-8, a prompt that leaves no room in the
  // context, or a chat that the template refuses or that cannot be rendered as Python would.

  // Raw text, which may spell special tokens. It gets the start token that the model expects.
  Prompt prompt(std::string_view text) const;
  // A chat, up to the assistant's turn. What its messages spell is text, unless `parse_special`.
  Prompt chat(const std::vector<Message>& messages, bool parse_special = false) const;

  // Why `chat` refuses every chat, as for a model with no template. Empty if it does not.
  const std::string& chat_refusal() const;
  // Without special tokens. Bytes that make no character give U+FFFD.
  std::string decode(const std::vector<Token>& tokens) const;

 private:
  friend class text::Reading;
  std::shared_ptr<const text::Tables> tables_;
};

// One request, as a `Session` whose answer is text. It keeps its model and tokenizer alive.
class Stream {
 public:
  // The answer ends before the first of `stops`, each of which is text or the name of a special
  // token. Throws ArgumentError. Computes nothing.
  Stream(const Model& model, const Tokenizer& tokenizer, const Prompt& prompt,
         const Options& options, const std::vector<std::string>& stops = {});
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  // Runs one round, and gives the text that it makes certain: whole characters, and nothing of a
  // stop string. That may be empty. It throws as `Session::step` does.
  std::string step();

  bool finished() const;
  const std::string& text() const;           // all the pieces so far
  const std::vector<Token>& tokens() const;  // so far, with the one that ended the answer
  // For `cancel`, `enqueue`, `advance`, the statistics and the finish reason. Do not step it.
  Session& session();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ssdc
