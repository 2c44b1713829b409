// A chat as ids, in which only the template can write the tokens that mark turns. It follows
// markers.py and disguise.py, in ssdc_runtime/text.
#pragma once

#include "text/room.h"
#include "text/template.h"

namespace ssdc::text {

class Chat {
 public:
  Chat(Reader& tables, const Encoder& encoder);
  Chat(const Chat&) = delete;

  std::vector<Token> encode(const std::vector<Message>& messages, const Room& room,
                            bool parse_special) const;

 private:
  using Pieces = std::vector<std::string>;  // plain text and the name of a marker, in turns

  struct Marker {
    bool is_unknown;           // it stands for characters outside the vocabulary, and marks nothing
    std::vector<Token> spelt;  // its name as text, where the model has that as a word
    std::string_view name{};
  };

  Pieces split(const std::vector<Message>& messages, const std::string& text,
               const Room& room) const;
  Pieces disguised(const std::vector<Message>& messages, const std::string& text, const Room& room,
                   const std::u32string& hidden) const;
  const Marker* marker_of(Token token) const;
  bool has_further_markers(const std::vector<Token>& tokens, const Pieces& pieces) const;
  std::vector<Token> encode_pieces(const Pieces& pieces) const;

  const Encoder& encoder_;
  Template template_;
  std::u32string letters_, edges_;    // of the markers' names, and of their ends
  std::set<std::string_view> words_;  // which the template may compare a whole field with
  Finder sought_;                     // what it may look for within one
  std::map<Token, Marker> markers_;
  Finder names_;
  std::map<std::string_view, std::string> aliases_;  // by name; no text can spell one
  AddedTokens renamed_;                              // a marker is its alias, and gives ~id
};

}  // namespace ssdc::text
