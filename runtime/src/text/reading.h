// A session's rounds as pieces of text. It follows ssdc_runtime/stream.py.
#pragma once

#include "text/answer.h"
#include "text/tables.h"

namespace ssdc::text {

class Reading {
 public:
  Reading(const Model& model, const Tokenizer& tokenizer, const Prompt& prompt,
          const Options& given, const std::vector<std::string>& stops)
      : options(given),
        tables_(tokenizer.tables_),
        answer_(tables_->decoder(), prompt.is_chat ? std::vector<Token>() : prompt.tokens, stops,
                given.min_tokens) {
    for (const Token token : tables_->special_tokens(stops))
      if (token < model.vocabulary()) options.stop_token_ids.push_back(token);
    ends_ = options.stop_token_ids;
    if (!options.ignore_eos)
      ends_.insert(ends_.end(), model.end_tokens().begin(), model.end_tokens().end());
  }

  std::string step(Session& session) {
    if (session.finished()) return {};
    const std::vector<Token> round = session.step();
    for (auto token = round.begin(); token != round.end(); ++token) {
      tokens.push_back(*token);
      const bool is_end = std::find(ends_.begin(), ends_.end(), *token) != ends_.end();
      if (!is_end) answer_.add(*token);
      if (is_end || answer_.stopped()) {
        session.stop(round.end() - token - 1);
        break;
      }
    }
    if (session.finished() && session.finish_reason() != FinishReason::cancelled) {
      answer_.finish();
      if (answer_.stopped()) session.stop();
    }
    std::string piece = answer_.take();
    text += piece;
    return piece;
  }

  Options options;  // for the session, which also ends at the special tokens that `stops` name
  std::vector<Token> tokens;  // so far
  std::string text;

 private:
  const std::shared_ptr<const Tables> tables_;
  Answer answer_;
  std::vector<Token> ends_;
};

}  // namespace ssdc::text
