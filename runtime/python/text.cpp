// The C++ library's text, so that a build can compare it with Python's.
#include <nanobind/stl/string_view.h>

#include "binding.h"
#include "text/answer.h"
#include "text/tables.h"

namespace ssdc {

void bind_text(nb::module_& module) {
  using text::Tables;
  using Turns = std::vector<std::pair<std::string, std::string>>;
  nb::class_<Tables>(module, "TextTables")
      .def(
          "__init__",
          [](Tables* tables, const nb::bytes& data, std::size_t context) {
            new (tables) Tables({data.c_str(), data.size()}, context);
          },
          "data"_a, "context"_a)
      .def(
          "encode", [](const Tables& tables, std::string_view text) { return tables.encode(text); },
          "text"_a)
      .def(
          "encode_chat",
          [](const Tables& tables, const Turns& turns, bool parse_special) {
            std::vector<Message> messages;
            for (const auto& [role, content] : turns) messages.push_back({role, content});
            return tables.encode(messages, parse_special);
          },
          "turns"_a, "parse_special"_a = false)
      .def(
          "decode",
          [](const Tables& tables, const std::vector<Token>& tokens) {
            return text::utf8_of(tables.decoder().decode(tokens));
          },
          "tokens"_a)
      .def(
          "pieces",
          [](const Tables& tables, const std::vector<Token>& before,
             const std::vector<Token>& tokens, const std::vector<std::string>& stops,
             int min_tokens) {
            text::Answer answer(tables.decoder(), before, stops, min_tokens);
            std::vector<std::string> pieces;
            for (auto token = tokens.begin(); token != tokens.end() && !answer.stopped(); ++token) {
              answer.add(*token);
              pieces.push_back(answer.take());
            }
            answer.finish();
            pieces.push_back(answer.take());
            return pieces;
          },
          "before"_a, "tokens"_a, "stops"_a, "min_tokens"_a,
          "The text that each token makes certain, up to a stop string, and then the rest.");
}

}  // namespace ssdc
