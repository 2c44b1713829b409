#include "text/encoder.h"

namespace ssdc::text {
namespace {

constexpr std::size_t kMostSteps = 16, kMostGrowth = 32;

// Appends the added tokens in `text`, and gives `between` the rest, with whether it begins the
// text.
template <class Between>
void split_added(std::string_view text, const Finder& names, const std::vector<AddedToken>& added,
                 std::vector<Token>& tokens, const Between& between) {
  std::size_t done = 0, spaces_end = 0;
  // As in `tokenizers`, the search goes on within the spaces that a token has taken.
  for (auto found = names.find(text); found; found = names.find(text, found->end)) {
    const AddedToken& token = added[found->number];
    std::string_view before = text.substr(done, std::max(done, found->start) - done);
    if (token.strips_left) before = before.substr(0, skip_back(before, is_space));
    if (!before.empty()) between(before, done == 0);
    tokens.push_back(token.token);
    done = found->end;
    if (token.strips_right) done = spaces_end = skip(text, std::max(done, spaces_end), is_space);
  }
  if (done < text.size()) between(text.substr(done), done == 0);
}

}  // namespace

Encoder::Step::Step(Reader& tables) : kind(Kind(tables.number(split))) {
  if (kind == compose) {
    composer.emplace(tables);
  } else if (kind == split) {
    match = Match(tables.number(joins_next));
    inverts = tables.flag();
    pattern.emplace(tables);
  } else {
    if (kind == replace && (old = tables.text()).empty()) damaged("a step replaces nothing");
    fresh = tables.text();
  }
}

std::string Encoder::Step::rewrite(std::string_view text, bool is_first) const {
  if (kind == compose) return composer->compose(text);
  std::string result;
  if (kind == replace) {
    for (std::size_t at; (at = text.find(old)) != text.npos; text.remove_prefix(at + old.size()))
      result.append(text.substr(0, at)).append(fresh);
  } else if (!text.empty()) {
    const bool ensures = kind == ensure || (kind == ensure_first && is_first);
    if (kind == prepend || (ensures && !starts_with(text, fresh))) result = fresh;
  }
  return result.append(text);
}

std::vector<Encoder::Step> Encoder::read_steps(Reader& tables) {
  std::vector<Step> steps;
  std::size_t growth = 1;  // the most bytes that they make of one
  for (std::size_t left = tables.count(kMostSteps); left > 0; --left) {
    const Step& step = steps.emplace_back(tables);
    growth *= step.composer ? 2 : std::max<std::size_t>(1, step.fresh.size() + step.old.empty());
    if (growth > kMostGrowth) damaged("the steps lengthen a text too much");
  }
  return steps;
}

Encoder::Encoder(Reader& tables)
    : normaliser_(read_steps(tables)), pre_tokenizer_(read_steps(tables)), model_(tables) {
  for (std::size_t left = tables.count(); left > 0; --left) {
    AddedToken token{tables.token(), tables.text(), tables.flag(),
                     tables.flag(),  tables.flag(), tables.flag()};
    token.sought = token.is_normalised ? normalised(token.name, true) : token.name;
    added_.add(token);
  }
}

std::vector<Token> Encoder::encode(std::string_view text, const AddedTokens& added) const {
  Output output;
  split_added(text, added.raw, added.all, output.tokens, [&](std::string_view raw, bool is_first) {
    split_added(normalised(raw, is_first), added.normalised, added.all, output.tokens,
                [&](std::string_view piece, bool begins) {
                  encode_piece(0, piece, is_first && begins, output);
                });
  });
  return std::move(output.tokens);
}

std::string Encoder::normalised(std::string_view piece, bool is_first) const {
  std::string text(piece);
  for (const Step& step : normaliser_) text = step.rewrite(text, is_first);
  return text;
}

void Encoder::encode_piece(std::size_t index, std::string_view piece, bool is_first,
                           Output& output) const {
  if (piece.empty()) return;
  if (index == pre_tokenizer_.size()) return model_.encode(piece, output.scratch, output.tokens);
  const Step& step = pre_tokenizer_[index];
  if (!step.pattern)
    return encode_piece(index + 1, step.rewrite(piece, is_first), is_first, output);
  const std::vector<Pattern::Piece> parts = step.pattern->split(piece);
  for (std::size_t at = 0, start = 0; at < parts.size(); ++at) {
    const bool is_match = parts[at].is_match != step.inverts;
    const bool next_differs = at + 1 < parts.size() && parts[at + 1].is_match != parts[at].is_match;
    if (next_differs && step.match == (is_match ? Step::joins_next : Step::joins_previous))
      continue;
    if (!is_match || step.match != Step::removed)
      encode_piece(index + 1, piece.substr(start, parts[at].end - start), is_first && !start,
                   output);
    start = parts[at].end;
  }
}

}  // namespace ssdc::text
