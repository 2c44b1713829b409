// A chat template, as the syntax tree that the compiler's text/template.py makes of its Jinja.
#pragma once

#include <set>

#include "ssdc/text.h"
#include "text/value.h"

namespace ssdc::text {

struct Node {
  // text/template.py numbers them alike, and says what the children of each are.
  enum Kind {
    unsupported,
    undefined,
    none,
    boolean,
    integer,
    string,
    list,
    mapping,
    name,
    attribute,
    item,
    builtin,
    call,
    space,
    both,
    either,
    choice,
    capture,  // expressions
    output,
    block,
    scope,
    branch,
    loop,
    set,
    set_field,
    macro,
    leave,
    next_turn,  // statements
  };

  Node(Reader& tables, int depth);

  const Node& operator[](std::size_t index) const {
    if (index >= children.size()) damaged("a template's node lacks a part");
    return children[index];
  }

  Kind kind;
  std::string_view text;
  std::int32_t number;
  std::vector<Node> children;
};

class Template {
 public:
  explicit Template(Reader& tables);

  // The chat as text, up to where the assistant's turn begins. Throws ArgumentError.
  std::string render(const std::vector<Message>& messages, std::size_t most_characters) const;

 private:
  Node root_;
  std::set<std::string_view> functions_;  // Jinja's global names
  std::set<std::string_view> methods_;    // the attributes of Python's own types
};

}  // namespace ssdc::text
