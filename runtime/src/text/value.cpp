#include "text/value.h"

namespace ssdc::text {
namespace {

constexpr std::size_t kDeepestValue = 32, kLargestValue = std::size_t{1} << 30;

[[noreturn]] void wrong_kind(const Value& value, const char* wanted) {
  constexpr const char* kinds[] = {
      "an undefined value", "none",        "a boolean", "a number",  "a string", "a list",
      "a mapping",          "a namespace", "a loop",    "a function"};
  throw Unsupported(std::string("uses ") + kinds[value.kind] + " as " + wanted);
}

}  // namespace

Value::Value(Kind type, std::vector<Value> values) : kind(type) {
  for (const Value& value : values) {
    depth_ = std::max(depth_, value.depth_ + 1);
    held_ += value.size();
  }
  if (depth_ > kDeepestValue || held_ > kLargestValue) throw Unsupported("makes too large a list");
  items_ = std::make_shared<const Values>(std::move(values));
}

const std::string& Value::text() const {
  if (!text_) wrong_kind(*this, "a string");
  return *text_;
}

const Values& Value::items() const {
  if (!items_) wrong_kind(*this, "a list");
  return *items_;
}

std::int64_t Value::whole() const {
  if (kind != integer && kind != boolean) wrong_kind(*this, "a number");
  return number;
}

std::string Value::printed() const {
  if (kind == undefined) return "";
  if (kind == none) return "None";
  if (kind == boolean) return number ? "True" : "False";
  return kind == integer ? std::to_string(number) : text();
}

bool Value::is_true() const {
  if (kind == string) return !text_->empty();
  if (kind == list || kind == mapping) return !items_->empty();
  return kind > mapping || number != 0;
}

std::size_t Value::size() const { return sizeof(Value) + (text_ ? text_->size() : held_); }

void Budget::spend(std::size_t bytes) {
  if (bytes > work) throw Unsupported("runs for too long");
  work -= bytes;
}

void Budget::check_text(std::size_t bytes) const {
  if (bytes > 4 * characters)
    throw ArgumentError("prompt",
                        "the model's chat template makes more than its limit of " +
                            std::to_string(characters) + " characters",
                        ArgumentError::Kind::context_length);
}

bool equal(const Value& one, const Value& other) {
  const auto kind_of = [](const Value& value) {
    return value.kind == Value::boolean ? Value::integer : value.kind;
  };
  if (kind_of(one) != kind_of(other)) return false;
  if (one.kind == Value::string) return one.text() == other.text();
  if (one.kind < Value::list) return one.number == other.number;
  if (one.kind > Value::mapping) wrong_kind(one, "a value to compare");
  const Values &ours = one.items(), &theirs = other.items();
  if (ours.size() != theirs.size()) return false;
  if (one.kind == Value::list) return std::equal(ours.begin(), ours.end(), theirs.begin(), equal);
  for (std::size_t at = 0; at < ours.size(); at += 2) {
    const Value* found = find_key(other, ours[at]);
    if (!found || !equal(ours[at + 1], *found)) return false;
  }
  return true;
}

const Value* find_key(const Value& mapping, const Value& key) {
  if (mapping.kind != Value::mapping) wrong_kind(mapping, "a mapping");
  if (key.kind > Value::string) wrong_kind(key, "a key");
  const Values& items = mapping.items();
  for (std::size_t at = 0; at < items.size(); at += 2)
    if (equal(items[at], key)) return &items[at + 1];
  return nullptr;
}

Values iterate(const Value& value, Budget& budget) {
  Values items;
  if (value.kind == Value::string) {
    budget.spend(2 * sizeof(Value) * value.text().size());
    for (const char32_t letter : letters_of(value.text()))
      items.emplace_back(utf8_of({&letter, 1}));
  } else if (value.kind != Value::undefined) {
    if (value.kind == Value::loop) wrong_kind(value, "a list");
    budget.spend(sizeof(Value) * value.items().size());
    for (std::size_t at = 0; at < value.items().size(); at += 1 + (value.kind == Value::mapping))
      items.push_back(value.items()[at]);
  }
  return items;
}

}  // namespace ssdc::text
