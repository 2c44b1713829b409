#include "text/template.h"

namespace ssdc::text {
namespace {

constexpr int kDeepestNode = 128;  // also of a rendering, with its calls of macros
constexpr std::size_t kNodeWork = 64, kWork = 1 << 26, kWorkAMessage = 1 << 20, kWorkAByte = 256;
constexpr std::size_t kMostWork = std::size_t{1} << 32;

struct Scope {
  const Value* find(std::string_view name) const {
    const auto found = values.find(name);
    return found != values.end() ? &found->second : outer ? outer->find(name) : nullptr;
  }

  const Scope* outer = nullptr;
  std::map<std::string_view, Value> values{};
};

class Rendering {
 public:
  Rendering(const std::set<std::string_view>& functions, const std::set<std::string_view>& methods,
            Budget budget)
      : functions_(functions), methods_(methods), budget_(budget) {}

  std::string render(const Node& root, Value messages) {
    top_.values["messages"] = std::move(messages);
    return captured(root, top_).text();
  }

 private:
  enum class Flow { onward, leave, next_turn };

  struct Visit {
    explicit Visit(Rendering& rendering) : depth(rendering.depth_) {
      rendering.budget_.spend(kNodeWork);
      if (++depth > kDeepestNode) throw Unsupported("nests too deeply");
    }
    ~Visit() { --depth; }
    int& depth;
  };

  Value captured(const Node& body, Scope& scope) {
    std::string text;
    if (run(body, scope, text) != Flow::onward) throw Unsupported("leaves a loop from a block");
    return Value(std::move(text));
  }

  Flow run(const Node& node, Scope& scope, std::string& text) {
    const Visit visit(*this);
    switch (node.kind) {
      case Node::output:
        for (const Node& part : node.children) {
          const std::string printed = evaluate(part, scope).printed();
          budget_.spend(printed.size());
          budget_.check_text((text += printed).size());
        }
        break;
      case Node::block:
        for (const Node& statement : node.children)
          if (const Flow flow = run(statement, scope, text); flow != Flow::onward) return flow;
        break;
      case Node::scope: {
        Scope inner{&scope};
        return run(node[0], inner, text);
      }
      case Node::branch:
        for (std::size_t at = 0; at < node.children.size(); at += 2)
          if (evaluate(node[at], scope).is_true()) return run(node[at + 1], scope, text);
        break;
      case Node::loop:
        return run_loop(node, scope, text);
      case Node::set:
        assign(node[0], evaluate(node[1], scope), scope);
        break;
      case Node::set_field: {
        const Value space = evaluate(node[0], scope), value = evaluate(node[1], scope);
        if (space.kind != Value::space) throw Unsupported("sets a field outside a namespace");
        spaces_[space.number].values[node.text] = value;
        break;
      }
      case Node::macro:
        if (&scope != &top_) throw Unsupported("defines a macro within a block");
        macros_.push_back(&node);
        scope.values[node.text] = Value(Value::function, macros_.size());
        break;
      case Node::leave:
        return Flow::leave;
      case Node::next_turn:
        return Flow::next_turn;
      default:
        throw Unsupported("uses " + std::string(node.text));
    }
    return Flow::onward;
  }

  Flow run_loop(const Node& node, Scope& scope, std::string& text) {
    Values items;
    for (const Value& item : iterate(evaluate(node[1], scope), budget_)) {
      Scope inner{&scope};
      assign(node[0], item, inner);
      if (evaluate(node[2], inner).is_true()) items.push_back(item);
    }
    Value loop(Value::loop, std::move(items));
    for (const Value& item : loop.items()) {
      Scope inner{&scope};
      inner.values["loop"] = loop;
      assign(node[0], item, inner);
      if (run(node[3], inner, text) == Flow::leave) break;
      ++loop.number;
    }
    return Flow::onward;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    const Visit visit(*this);
    if (target.kind == Node::name) return void(scope.values[target.text] = value);
    const Values items = iterate(value, budget_);
    if (target.kind != Node::list || items.size() != target.children.size())
      throw Unsupported("unpacks the wrong number of values");
    for (std::size_t at = 0; at < items.size(); ++at) assign(target[at], items[at], scope);
  }

  Values evaluate_all(const Node& node, const Scope& scope) {
    Values values;
    for (const Node& child : node.children) values.push_back(evaluate(child, scope));
    return values;
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Visit visit(*this);
    budget_.spend(node.text.size());
    switch (node.kind) {
      case Node::undefined:
        return {};
      case Node::none:
        return Value::none;
      case Node::boolean:
        return Value(node.number != 0);
      case Node::integer:
        return {Value::integer, node.number};
      case Node::string:
        return Value(std::string(node.text));
      case Node::list:
        return {Value::list, evaluate_all(node, scope)};
      case Node::mapping:
        if (node.children.size() % 2) damaged("a template's key has no value");
        return {Value::mapping, evaluate_all(node, scope)};
      case Node::name:
        if (const Value* value = scope.find(node.text)) return *value;
        return functions_.count(node.text) ? Value::function : Value::undefined;
      case Node::attribute:
        return attribute(evaluate(node[0], scope), node.text);
      case Node::item: {
        const Value whole = evaluate(node[0], scope);
        return item(whole, evaluate(node[1], scope));
      }
      case Node::builtin:
        return text::apply(node.text, evaluate_all(node, scope), budget_);
      case Node::call:
        return call(node, scope);
      case Node::space: {
        Scope fields;
        for (const Node& field : node.children)
          fields.values[field.text] = evaluate(field[0], scope);
        spaces_.push_back(std::move(fields));
        return Value(Value::space, spaces_.size() - 1);
      }
      case Node::both:
      case Node::either: {
        const Value first = evaluate(node[0], scope);
        return first.is_true() == (node.kind == Node::both) ? evaluate(node[1], scope) : first;
      }
      case Node::choice:
        return evaluate(node[evaluate(node[0], scope).is_true() ? 1 : 2], scope);
      case Node::capture: {
        Scope inner{&scope};
        return captured(node[0], inner);
      }
      default:
        throw Unsupported("uses " + std::string(node.text));
    }
  }

  Value attribute(const Value& whole, std::string_view name) {
    const Value* found = nullptr;
    if (whole.kind == Value::space) {
      found = spaces_[whole.number].find(name);
    } else if (whole.kind == Value::loop) {
      return loop_attribute(whole, name);
    } else if (whole.kind == Value::undefined || whole.kind == Value::function ||
               methods_.count(name)) {
      throw Unsupported("reads " + std::string(name) + " of a value that has no such field");
    } else if (whole.kind == Value::mapping) {
      budget_.spend(sizeof(Value) * whole.items().size());
      found = find_key(whole, Value(std::string(name)));
    }
    return found ? *found : Value();
  }

  static Value loop_attribute(const Value& loop, std::string_view name) {
    const std::int64_t index = loop.number, left = loop.items().size() - index - 1;
    if (name == "first") return Value(index == 0);
    if (name == "last") return Value(left == 0);
    if (name == "index" || name == "index0") return {Value::integer, index + (name == "index")};
    if (name == "revindex" || name == "revindex0")
      return {Value::integer, left + (name == "revindex")};
    if (name == "length") return {Value::integer, index + left + 1};
    if (name == "previtem") return index ? loop.items()[index - 1] : Value();
    if (name == "nextitem") return left ? loop.items()[index + 1] : Value();
    throw Unsupported("uses loop." + std::string(name));
  }

  Value item(const Value& whole, const Value& key) {
    budget_.spend(key.size());
    if (whole.kind == Value::mapping) {
      budget_.spend(sizeof(Value) * whole.items().size());
      if (const Value* found = find_key(whole, key)) return *found;
    }
    if (key.kind == Value::string) return attribute(whole, key.text());
    if (whole.kind == Value::mapping || whole.kind == Value::none) return {};
    const Value list =
        whole.kind == Value::string ? Value(Value::list, iterate(whole, budget_)) : whole;
    if (list.kind != Value::list) throw Unsupported("indexes a value that is not a list");
    const std::int64_t size = list.items().size(), index = key.whole() + (key.whole() < 0) * size;
    return index >= 0 && index < size ? list.items()[index] : Value();
  }

  // Its children are the arguments, each under its keyword or none.
  Value call(const Node& node, const Scope& scope) {
    const Value* callee = scope.find(node.text);
    if (!callee) {
      Values arguments;
      for (const Node& argument : node.children) {
        if (!argument.text.empty())
          throw Unsupported("gives a keyword to " + std::string(node.text));
        arguments.push_back(evaluate(argument[0], scope));
      }
      return text::apply("the function " + std::string(node.text), arguments, budget_);
    }
    if (callee->kind != Value::function || callee->number == 0)
      throw Unsupported("calls " + std::string(node.text) + ", which is not a macro");
    const Node& macro = *macros_[callee->number - 1];
    const Node& parameters = macro[0];
    Scope inner{&top_};
    for (std::size_t at = 0; at < node.children.size(); ++at) {
      const bool is_placed = node[at].text.empty() && at < parameters.children.size();
      inner.values[is_placed ? parameters[at].text : node[at].text] = evaluate(node[at][0], scope);
    }
    const std::size_t given = inner.values.size();
    for (const Node& parameter : parameters.children) {
      budget_.spend(kNodeWork);
      if (!inner.values.count(parameter.text)) {
        const Value fallback = evaluate(parameter[0], inner);
        inner.values[parameter.text] = fallback;
      }
    }
    if (given != node.children.size() || inner.values.size() != parameters.children.size())
      throw Unsupported("gives the wrong arguments to " + std::string(node.text));
    return captured(macro[1], inner);
  }

  const std::set<std::string_view>&functions_, &methods_;
  Budget budget_;
  Scope top_;
  std::vector<Scope> spaces_;        // values name them by number, so that none can own itself
  std::vector<const Node*> macros_;  // a value's number counts from 1, as 0 is a global function
  int depth_ = 0;
};

}  // namespace

Node::Node(Reader& tables, int depth)
    : kind(Kind(tables.number(next_turn))), text(tables.text()), number(tables.number(INT32_MAX)) {
  if (depth > kDeepestNode) damaged("the template nests too deeply");
  for (std::size_t left = tables.count(); left > 0; --left)
    children.emplace_back(tables, depth + 1);
}

Template::Template(Reader& tables) : root_(tables, 0) {
  for (std::set<std::string_view>* names : {&functions_, &methods_})
    for (std::size_t left = tables.count(); left > 0; --left) names->insert(tables.text());
}

std::string Template::render(const std::vector<Message>& messages,
                             std::size_t most_characters) const {
  const Value role(std::string("role")), content(std::string("content"));
  Values all;
  for (const Message& each : messages)
    all.emplace_back(Value::mapping, Values{role, Value(each.role), content, Value(each.content)});
  Value chat(Value::list, std::move(all));
  const std::size_t work = kWork + kWorkAMessage * messages.size() + kWorkAByte * chat.size();
  return Rendering(functions_, methods_, {std::min(work, kMostWork), most_characters})
      .render(root_, std::move(chat));
}

}  // namespace ssdc::text
