// What a chat template computes with. Each operation does as Python would, or refuses.
#pragma once

#include <map>

#include "text/reader.h"

namespace ssdc::text {

// Python would fail here too, or else do what this interpreter does not.
struct Unsupported : ArgumentError {
  explicit Unsupported(const std::string& what)
      : ArgumentError("prompt",
                      "the C++ library cannot render this chat, because on it the "
                      "model's chat template " +
                          what) {}
};

struct Value {
  enum Kind { undefined, none, boolean, integer, string, list, mapping, space, loop, function };

  Value(Kind type = undefined, std::int64_t value = 0) : kind(type), number(value) {}
  explicit Value(bool value) : Value(boolean, value) {}
  explicit Value(std::string value)
      : kind(string), text_(std::make_shared<const std::string>(std::move(value))) {}
  Value(Kind type, std::vector<Value> values);

  const std::string& text() const;          // of a string
  const std::vector<Value>& items() const;  // a mapping's are a key and its value, in turns
  std::int64_t whole() const;               // of an integer or a boolean
  std::string printed() const;
  bool is_true() const;
  std::size_t size() const;  // in bytes, roughly, with all that it holds

  Kind kind;
  std::int64_t number = 0;  // also which namespace or macro it is, or a loop's index

 private:
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const std::vector<Value>> items_;
  std::size_t depth_ = 0, held_ = 0;
};

using Values = std::vector<Value>;

// The limits of one rendering.
struct Budget {
  void spend(std::size_t bytes);             // that are read or written
  void check_text(std::size_t bytes) const;  // before so long a string is made

  std::size_t work, characters;
};

bool equal(const Value& one, const Value& other);
const Value* find_key(const Value& mapping, const Value& key);
Values iterate(const Value& value, Budget& budget);

// An operator, filter, test, method or function, by a name such as "the filter trim". What it is
// applied to is its first argument.
Value apply(std::string_view name, const Values& arguments, Budget& budget);

}  // namespace ssdc::text
