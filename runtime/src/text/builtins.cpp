// The operators, filters, tests, methods and functions that a chat template may use.
#include <locale.h>
#include <string.h>
#include <time.h>

#include "text/value.h"

namespace ssdc::text {
namespace {

// One use of a builtin.
struct Use {
  const Value& operator[](std::size_t index) const { return arguments[index]; }
  bool has(std::size_t index) const {
    return index < arguments.size() && arguments[index].kind != Value::none;
  }
  [[noreturn]] void refuse() const {
    throw Unsupported("uses " + std::string(name) + " with arguments that it does not take here");
  }

  std::string_view name;
  const Values& arguments;
  Budget& budget;
};

// Python's numbers never overflow. These stay so small that a product fits.
Value number(std::int64_t value) {
  if (value > INT32_MAX || value < INT32_MIN) throw Unsupported("makes too large a number");
  return {Value::integer, value};
}

// Unlike std::string::find, it takes linear time whatever is sought.
std::size_t index_of(std::string_view text, std::string_view part, std::size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : text.npos;
}

Value stripped(const Use& use, std::string_view text, bool left, bool right) {
  const std::u32string given = use.has(1) ? letters_of(use[1].text()) : U"";
  const auto is_stripped = [&](char32_t letter) {
    use.budget.spend(given.size());
    if (use.has(1)) return given.find(letter) != given.npos;
    return is_space(letter) || (letter >= 0x1C && letter <= 0x1F);
  };
  if (left) text.remove_prefix(skip(text, 0, is_stripped));
  return Value(std::string(right ? text.substr(0, skip_back(text, is_stripped)) : text));
}

// At the use's second argument, as often as the one at `limit` says.
Values split_at(const Use& use, const std::string& text, std::size_t limit) {
  const std::string& separator = use[1].text();
  if (separator.empty()) use.refuse();
  Values parts;
  std::size_t start = 0, most = limit < use.arguments.size() ? use[limit].whole() : -1;
  for (std::size_t end; most-- && (end = index_of(text, separator, start)) != text.npos;
       start = end + separator.size()) {
    use.budget.spend(2 * sizeof(Value));
    parts.emplace_back(text.substr(start, end - start));
  }
  parts.emplace_back(text.substr(start));
  return parts;
}

Value joined(const Use& use, const Values& parts, const std::string& separator) {
  std::string text;
  for (const Value& part : parts) {
    use.budget.spend(separator.size());
    text.append(&part == parts.data() ? "" : separator).append(part.printed());
    use.budget.check_text(text.size());
  }
  return Value(std::move(text));
}

Value sum(const Use& use) {
  if (use[0].kind == Value::string) return Value(use[0].text() + use[1].text());
  if (use[0].kind != Value::list || use[1].kind != Value::list)
    return number(use[0].whole() + use[1].whole());
  Values both = use[0].items();
  both.insert(both.end(), use[1].items().begin(), use[1].items().end());
  return {Value::list, std::move(both)};
}

std::int64_t quotient(const Use& use) {
  const std::int64_t above = use[0].whole(), below = use[1].whole();
  if (below == 0) use.refuse();
  return above / below - (above % below != 0 && (above < 0) != (below < 0));
}

bool contains(const Use& use) {
  if (use[1].kind == Value::string)
    return index_of(use[1].text(), use[0].text()) != std::string::npos;
  if (use[1].kind == Value::mapping) return find_key(use[1], use[0]);
  const Values items = iterate(use[1], use.budget);
  return std::any_of(items.begin(), items.end(),
                     [&](const Value& item) { return equal(item, use[0]); });
}

Value length(const Use& use) {
  if (use[0].kind == Value::string) return number(count_letters(use[0].text()));
  if (use[0].kind == Value::list) return number(use[0].items().size());
  return number(iterate(use[0], use.budget).size());
}

Value range(std::int64_t start, std::int64_t end, std::int64_t step, const Use& use) {
  if (step == 0) use.refuse();
  Values numbers;
  for (; step > 0 ? start < end : start > end; start += step) {
    use.budget.spend(2 * sizeof(Value));
    numbers.push_back(number(start));
  }
  return {Value::list, std::move(numbers)};
}

Value slice(const Use& use) {
  const bool is_text = use[0].kind == Value::string;
  if (!is_text && use[0].kind != Value::list) use.refuse();
  const std::u32string letters = is_text ? letters_of(use[0].text()) : U"";
  const std::int64_t size = is_text ? letters.size() : use[0].items().size();
  const std::int64_t step = use.has(3) ? use[3].whole() : 1, back = step < 0;
  if (step == 0) use.refuse();
  const auto bound = [&](std::size_t index, bool is_far) {
    if (!use.has(index)) return (is_far ? size : 0) - back;
    return std::clamp(use[index].whole() + (use[index].whole() < 0) * size, -back, size - back);
  };
  std::string text;
  Values items;
  for (auto at = bound(1, back), end = bound(2, !back); back ? at > end : at < end; at += step)
    is_text ? append(text, letters[at]) : items.push_back(use[0].items()[at]);
  return is_text ? Value(std::move(text)) : Value(Value::list, std::move(items));
}

Value end_item(const Use& use, bool is_last) {
  const Values items = iterate(use[0], use.budget);
  return items.empty() ? Value() : is_last ? items.back() : items.front();
}

Value has_end(const Use& use, bool is_last) {
  const std::string_view text = use[0].text(), end = use[1].text();
  const std::size_t at = is_last && end.size() < text.size() ? text.size() - end.size() : 0;
  return Value(starts_with(text.substr(at), end));
}

// Only ASCII: other letters' cases depend on the version of Unicode.
Value recased(const Use& use, std::string text, std::size_t capitals) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] & 0x80) use.refuse();
    const char lower = text[at] | 0x20;
    if (lower >= 'a' && lower <= 'z') text[at] = at < capitals ? lower ^ 0x20 : lower;
  }
  return Value(std::move(text));
}

// `selectattr` and `rejectattr`, as lists.
Value selected(const Use& use, bool wanted) {
  Values kept;
  for (const Value& item : iterate(use[0], use.budget)) {
    const Value* found = find_key(item, use[1]);
    Values tested{found ? *found : Value()};
    if (use.arguments.size() > 3) tested.push_back(use[3]);
    const Value result =
        use.has(2) ? apply("the test " + use[2].text(), tested, use.budget) : tested[0];
    if (result.is_true() == wanted) kept.push_back(item);
  }
  return {Value::list, std::move(kept)};
}

Value defaulted(const Use& use) {
  const bool wants_truth = use.has(2) && use[2].is_true();
  if (wants_truth ? use[0].is_true() : use[0].kind != Value::undefined) return use[0];
  return use.arguments.size() > 1 ? use[1] : Value(std::string());
}

// Of a number, or of plain digits, such as those of a date.
Value as_integer(const Use& use) {
  if (use[0].kind != Value::string) return number(use[0].whole());
  const std::string& text = use[0].text();
  if (text.empty() || text.size() > 9 || text.find_first_not_of("0123456789") != text.npos)
    use.refuse();
  return number(std::stoi(text));
}

Value got(const Use& use) {
  const Value* found = find_key(use[0], use[1]);
  return found ? *found : use.has(2) ? use[2] : Value(Value::none);
}

Value as_json(const Use& use) {
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t", escapes = "\"\\bfnrt";
  std::string json = "\"";
  for (const unsigned char byte : use[0].text()) {
    if (const std::size_t at = escaped.find(byte); at != escaped.npos) {
      json += {'\\', escapes[at]};
    } else if (byte < 0x20) {
      json += {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      json += byte;
    }
  }
  return Value(json + '"');
}

// In English, whatever locale the application has set.
Value now(const Use& use) {
  const std::string& format = use[0].text();
  if (format.size() > 100 || format.find('\0') != format.npos) use.refuse();
  for (std::size_t at = 0; (at = format.find('%', at)) != format.npos; ++at) {
    at += format[at + 1] == '-' ? 2 : 1;
    if (!format[at] || !strchr("aAbBdeHIjmMpSyY%", format[at])) use.refuse();
  }
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  const time_t seconds = time(nullptr);
  tm local;
  char text[1024];
  localtime_r(&seconds, &local);
  return Value(std::string(text, strftime_l(text, sizeof text, format.c_str(), &local, english)));
}

bool is_collection(const Value& value) {
  return value.kind == Value::undefined ||
         (value.kind >= Value::string && value.kind <= Value::mapping);
}

struct Builtin {
  std::string_view name;
  std::size_t least, most;  // arguments
  Value (*run)(const Use&);
};

#define GIVES(result) [](const Use& use) { return Value(result); }
constexpr Builtin kBuiltins[] = {
    {"==", 2, 2, GIVES(equal(use[0], use[1]))},
    {"!=", 2, 2, GIVES(!equal(use[0], use[1]))},
    {"<", 2, 2, GIVES(use[0].whole() < use[1].whole())},
    {"<=", 2, 2, GIVES(use[0].whole() <= use[1].whole())},
    {">", 2, 2, GIVES(use[0].whole() > use[1].whole())},
    {">=", 2, 2, GIVES(use[0].whole() >= use[1].whole())},
    {"in", 2, 2, GIVES(contains(use))},
    {"not in", 2, 2, GIVES(!contains(use))},
    {"not", 1, 1, GIVES(!use[0].is_true())},
    {"+", 2, 2, sum},
    {"-", 2, 2, GIVES(number(use[0].whole() - use[1].whole()))},
    {"*", 2, 2, GIVES(number(use[0].whole() * use[1].whole()))},
    {"//", 2, 2, GIVES(number(quotient(use)))},
    {"%", 2, 2, GIVES(number(use[0].whole() - quotient(use) * use[1].whole()))},
    {"~", 0, SIZE_MAX, GIVES(joined(use, use.arguments, ""))},
    {"a slice", 4, 4, slice},

    {"the test defined", 1, 1, GIVES(use[0].kind != Value::undefined)},
    {"the test undefined", 1, 1, GIVES(use[0].kind == Value::undefined)},
    {"the test none", 1, 1, GIVES(use[0].kind == Value::none)},
    {"the test boolean", 1, 1, GIVES(use[0].kind == Value::boolean)},
    {"the test true", 1, 1, GIVES(use[0].kind == Value::boolean && use[0].number)},
    {"the test false", 1, 1, GIVES(use[0].kind == Value::boolean && !use[0].number)},
    {"the test number", 1, 1, GIVES(use[0].kind == Value::integer || use[0].kind == Value::boolean)},
    {"the test string", 1, 1, GIVES(use[0].kind == Value::string)},
    {"the test mapping", 1, 1, GIVES(use[0].kind == Value::mapping)},
    {"the test sequence", 1, 1, GIVES(is_collection(use[0]))},
    {"the test iterable", 1, 1, GIVES(is_collection(use[0]) || use[0].kind == Value::loop)},
    {"the test equalto", 2, 2, GIVES(equal(use[0], use[1]))},
    {"the test eq", 2, 2, GIVES(equal(use[0], use[1]))},
    {"the test in", 2, 2, GIVES(contains(use))},

    {"the filter trim", 1, 2, GIVES(stripped(use, use[0].printed(), true, true))},
    {"the filter length", 1, 1, length},
    {"the filter count", 1, 1, length},
    {"the filter string", 1, 1, GIVES(use[0].printed())},
    {"the filter int", 1, 1, as_integer},
    {"the filter list", 1, 1, GIVES(Value(Value::list, iterate(use[0], use.budget)))},
    {"the filter first", 1, 1, GIVES(end_item(use, false))},
    {"the filter last", 1, 1, GIVES(end_item(use, true))},
    {"the filter join", 1, 2,
     GIVES(joined(use, iterate(use[0], use.budget), use.arguments.size() > 1 ? use[1].text() : ""))},
    {"the filter replace", 3, 3, GIVES(joined(use, split_at(use, use[0].printed(), 3), use[2].text()))},
    {"the filter default", 1, 3, defaulted},
    {"the filter lower", 1, 1, GIVES(recased(use, use[0].printed(), 0))},
    {"the filter capitalize", 1, 1, GIVES(recased(use, use[0].printed(), 1))},
    {"the filter upper", 1, 1, GIVES(recased(use, use[0].printed(), SIZE_MAX))},
    {"the filter tojson", 1, 1, as_json},
    {"the filter selectattr, as a list", 2, 4, GIVES(selected(use, true))},
    {"the filter rejectattr, as a list", 2, 4, GIVES(selected(use, false))},

    {"the method strip", 1, 2, GIVES(stripped(use, use[0].text(), true, true))},
    {"the method lstrip", 1, 2, GIVES(stripped(use, use[0].text(), true, false))},
    {"the method rstrip", 1, 2, GIVES(stripped(use, use[0].text(), false, true))},
    {"the method startswith", 2, 2, GIVES(has_end(use, false))},
    {"the method endswith", 2, 2, GIVES(has_end(use, true))},
    {"the method split", 2, 3, GIVES(Value(Value::list, split_at(use, use[0].text(), 2)))},
    {"the method replace", 3, 4, GIVES(joined(use, split_at(use, use[0].text(), 3), use[2].text()))},
    {"the method lower", 1, 1, GIVES(recased(use, use[0].text(), 0))},
    {"the method capitalize", 1, 1, GIVES(recased(use, use[0].text(), 1))},
    {"the method upper", 1, 1, GIVES(recased(use, use[0].text(), SIZE_MAX))},
    {"the method get", 2, 3, got},

    {"the function range", 1, 3,
     GIVES(use.has(1) ? range(use[0].whole(), use[1].whole(), use.has(2) ? use[2].whole() : 1, use)
                      : range(0, use[0].whole(), 1, use))},
    {"the function strftime_now", 1, 1, now},
    {"the function raise_exception", 1, 1,
     [](const Use& use) -> Value {
       const std::string cause = utf8_of(letters_of(use[0].printed()).substr(0, 500));
       throw ArgumentError("prompt", "the model's chat template failed: " + cause);
     }},
};
#undef GIVES

}  // namespace

Value apply(std::string_view name, const Values& arguments, Budget& budget) {
  const Use use{name, arguments, budget};
  for (const Builtin& builtin : kBuiltins) {
    if (builtin.name != name) continue;
    if (arguments.size() < builtin.least || arguments.size() > builtin.most) use.refuse();
    // These look at no more than a value's kind and length, and a template asks them in loops.
    const bool is_quick = arguments.size() == 1 && arguments[0].kind == Value::list;
    if (!is_quick)
      for (const Value& argument : arguments) budget.spend(argument.size());
    Value result = builtin.run(use);
    if (result.kind == Value::string) budget.check_text(result.text().size());
    return result;
  }
  throw Unsupported("uses " + std::string(name));
}

}  // namespace ssdc::text
