#include "text/chat.h"

namespace ssdc::text {
namespace {

constexpr char32_t kStandIns = 0x20000;  // rare ideographs, which have no case

using Translation = std::unordered_map<char32_t, char32_t>;

std::string translated(std::string_view text, const Translation& table) {
  std::u32string letters = letters_of(text);
  for (char32_t& letter : letters)
    if (const auto found = table.find(letter); found != table.end()) letter = found->second;
  return utf8_of(letters);
}

std::vector<std::string_view> names_in(const std::vector<std::string>& pieces) {
  std::vector<std::string_view> names;
  for (std::size_t at = 1; at < pieces.size(); at += 2) names.push_back(pieces[at]);
  return names;
}

std::string whole_of(const std::vector<std::string>& pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

}  // namespace

Chat::Chat(Reader& tables, const Encoder& encoder)
    : encoder_(encoder),
      template_(tables),
      letters_(letters_of(tables.text())),
      edges_(letters_of(tables.text())) {
  for (std::size_t left = tables.count(); left > 0; --left) words_.insert(tables.text());
  for (std::size_t left = tables.count(); left > 0; --left) sought_.add(tables.text(), 0);
  for (std::size_t left = tables.count(); left > 0; --left) {
    Marker& marker = markers_[tables.token()];
    marker = {tables.flag(), tables.tokens()};
    if (marker.spelt.size() > 1024) damaged("a marker's name is too long");
  }
  for (AddedToken added : encoder.added().all) {
    if (const auto marker = markers_.find(added.token); marker != markers_.end()) {
      names_.add(marker->second.name = added.name, 0);
      const std::string alias = '\xFF' + std::to_string(added.token) + '\xFE';
      added.sought = aliases_.emplace(added.name, alias).first->second;
      added.is_normalised = false;
      added.token = ~added.token;
    }
    renamed_.add(added);
  }
}

std::vector<Token> Chat::encode(const std::vector<Message>& messages, const Room& room,
                                bool parse_special) const {
  if (messages.empty()) throw ArgumentError("prompt", "the chat has no messages");
  if (messages.size() > room.messages())
    room.refuse("more than " + std::to_string(room.messages()) + " messages");
  std::size_t characters = 0;
  for (std::size_t at = 0; at < messages.size(); ++at) {
    room.admit(messages[at].role, "the role of message " + std::to_string(at), characters);
    room.admit(messages[at].content, "the content of message " + std::to_string(at), characters);
  }
  const std::string text = template_.render(messages, room.characters());
  std::vector<Token> tokens = room.encode(encoder_, text);  // a template writes its own start token
  if (parse_special) return tokens;
  const Pieces pieces = split(messages, text, room);
  if (pieces == names_.split(text) && !has_further_markers(tokens, pieces)) return tokens;
  return room.fit(encode_pieces(pieces));
}

Chat::Pieces Chat::split(const std::vector<Message>& messages, const std::string& text,
                         const Room& room) const {
  try {
    Pieces pieces = disguised(messages, text, room, letters_);
    if (whole_of(pieces) == text) return pieces;
  } catch (const Unsupported&) {
    throw;  // Python might have rendered it
  } catch (const ArgumentError&) {
  }
  // The disguise led the template another way, so only the ends of markers are hidden.
  return disguised(messages, text, room, edges_);
}

// The chat is rendered again, with stand-ins for the messages' `hidden` characters. Whatever the
// template then trims, joins or cuts, a marker that is still legible can only be its own.
Chat::Pieces Chat::disguised(const std::vector<Message>& messages, const std::string& text,
                             const Room& room, const std::u32string& hidden) const {
  std::set<char32_t> used;
  for (const char32_t letter : letters_of(text))
    if (letter >= kStandIns) used.insert(letter);
  Translation table, back;
  char32_t stand_in = kStandIns;
  for (const char32_t letter : hidden) {
    while (used.count(stand_in)) ++stand_in;
    if (stand_in == kInvalid) throw Unsupported("is given every rare character");
    back[table[letter] = stand_in++] = letter;
  }

  std::set<std::string, std::less<>> spelt;
  const auto hide = [&](const std::string& given) {
    Pieces parts = names_.split(given);
    if (parts.size() == 1 && words_.count(given)) return given;
    for (std::size_t at = 1; at < parts.size(); at += 2)
      parts[at] = translated(*spelt.insert(parts[at]).first, table);
    parts = sought_.split(whole_of(parts));
    for (std::size_t at = 0; at < parts.size(); at += 2) parts[at] = translated(parts[at], table);
    return whole_of(parts);
  };
  std::vector<Message> others;
  for (const Message& each : messages) others.push_back({hide(each.role), hide(each.content)});

  Pieces pieces = names_.split(template_.render(others, room.characters()));
  Pieces plain = names_.split(text);
  const std::vector<std::string_view> names = names_in(plain);
  const auto is_spelt = [&](std::string_view name) { return spelt.count(name) > 0; };
  if (names_in(pieces) == names && std::none_of(names.begin(), names.end(), is_spelt))
    return plain;  // the messages added no marker
  for (std::size_t at = 0; at < pieces.size(); at += 2) pieces[at] = translated(pieces[at], back);
  return pieces;
}

const Chat::Marker* Chat::marker_of(Token token) const {
  const auto found = markers_.find(token);
  return found == markers_.end() || found->second.is_unknown ? nullptr : &found->second;
}

// A normaliser can make one of other text.
bool Chat::has_further_markers(const std::vector<Token>& tokens, const Pieces& pieces) const {
  std::map<std::string_view, int> written;
  for (const std::string_view name : names_in(pieces)) ++written[name];
  for (const Token token : tokens)
    if (const Marker* marker = marker_of(token); marker && --written[marker->name] < 0) return true;
  return false;
}

// In one piece, so that the spaces around a marker fare as they always do.
std::vector<Token> Chat::encode_pieces(const Pieces& pieces) const {
  std::string text;
  for (std::size_t at = 0; at < pieces.size(); ++at)
    text += at % 2 ? aliases_.at(pieces[at]) : pieces[at];
  std::vector<Token> tokens;
  for (const Token token : encoder_.encode(text, renamed_)) {
    if (const Marker* marker = marker_of(token)) {
      tokens.insert(tokens.end(), marker->spelt.begin(), marker->spelt.end());
    } else {
      tokens.push_back(token < 0 ? ~token : token);
    }
  }
  return tokens;
}

}  // namespace ssdc::text
