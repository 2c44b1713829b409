// An answer's text as its tokens arrive: whole characters only, and nothing of a stop string.
// It follows answer.py and decoding.py, in ssdc_runtime/text.
#pragma once

#include <bitset>

#include "text/decoder.h"

namespace ssdc::text {

// How a token decodes depends on its neighbours, so the latest few are decoded together.
class Window {
 public:
  Window(const Decoder& decoder, const std::vector<Token>& prompt);

  std::string add(Token token);  // gives the text that has become certain
  std::u32string rest() const;   // the uncertain text, as it would be if no more tokens came

 private:
  std::size_t start_of_new(const std::u32string& text) const;

  const Decoder& decoder_;
  std::vector<Token> tokens_;
  std::size_t old_ = 0;   // of `tokens_`, those from before the last whole character
  std::u32string given_;  // the beginning of their text, which is not new
};

class Answer {
 public:
  // `before` is the text that the answer continues, which decides its leading space. A stop string
  // that ends within the first `least` tokens stops nothing. Throws ArgumentError for bad `stops`.
  Answer(const Decoder& decoder, const std::vector<Token>& before, std::vector<std::string> stops,
         int least = 0);

  void add(Token token);
  void finish();       // no more tokens will come, so nothing is held back any longer
  std::string take();  // the text that has become certain since the last call
  bool stopped() const { return stopped_; }

 private:
  void hold(const std::string& piece);
  std::size_t first_stop(const std::string& piece) const;
  std::size_t possible_stop() const;

  const Decoder& decoder_;
  Window window_;
  std::vector<std::string> stops_;  // sorted
  std::bitset<256> last_bytes_;     // of the stops
  std::string held_;                // certain, but not yet taken
  int least_, count_ = 0;           // tokens
  bool stopped_ = false, finished_ = false;
};

}  // namespace ssdc::text
