#include "executor/text/jinja/statements.h"

#include <algorithm>
#include <utility>

#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

constexpr int kMostNesting = 64;
constexpr int kTurnCost = 100;
constexpr size_t kClosureBytes = 128;

using Names = std::vector<std::string_view>;

void assign(Scope& scope, const Names& names, const Value& value) {
  if (names.size() == 1) {
    scope.variables[names[0]] = value;
    return;
  }
  const Values parts = elements(value);
  if (parts.size() != names.size()) reject(strf("it unpacks {} values into {} names", parts.size(), names.size()));
  for (size_t i = 0; i < names.size(); i++) scope.variables[names[i]] = parts[i];
}

/// What `body` writes, which then does not reach the output.
Text captured(Output& out, const Statement& body, Scope& scope) {
  Text outer = std::exchange(out.text, {});
  body(scope);
  return std::exchange(out.text, std::move(outer));
}

/// The `loop` variable. One object serves all turns.
class LoopVariable {
 public:
  explicit LoopVariable(const Values& all) : all_(all), value_(Dict()) {
    Dict& dict = *value_.dict();
    dict.is_object = true;
    for (const char* name : kNames) dict.set(name, Undefined{name});
    dict.set("length", all.size());
    dict.set("depth", 1);
    dict.set("cycle", Value::function([&dict](const Arguments& given) {
               if (given.positional.empty()) reject("loop.cycle has nothing to cycle through");
               return given.positional[dict.find("index0")->whole() % given.positional.size()];
             }));
  }

  const Value& at(size_t i) {
    const size_t left = all_.size() - i;
    const Value previous = i > 0 ? all_[i - 1] : Undefined{"previtem"};
    const Value next = left > 1 ? all_[i + 1] : Undefined{"nextitem"};
    const std::array<Value, kNames.size()> values = {i + 1, i, left, left - 1, i == 0, left == 1, previous, next};
    for (size_t n = 0; n < values.size(); n++) value_.dict()->value_at(n) = values[n];
    return value_;
  }

 private:
  static constexpr std::array kNames = {"index", "index0", "revindex", "revindex0",
                                        "first", "last",   "previtem", "nextitem"};

  const Values& all_;
  Value value_;
};

struct Loop {
  Names targets;
  Expression list;
  Expression wanted;
  Statement body;
  Statement otherwise;

  void run(Output& out, Scope& scope) const {
    Values all = elements(list(scope));
    const auto scope_of = [&](const Value& element) {
      Budget::spend(kTurnCost);
      std::shared_ptr<Scope> inner = scope.inner();
      assign(*inner, targets, element);
      return inner;
    };
    if (wanted) std::erase_if(all, [&](const Value& element) { return !wanted(*scope_of(element)).truth(); });
    if (all.empty()) {
      if (otherwise) otherwise(*scope.inner());
      return;
    }
    LoopVariable loop(all);
    for (size_t i = 0; i < all.size(); i++) {
      const std::shared_ptr<Scope> inner = scope_of(all[i]);
      inner->variables["loop"] = loop.at(i);
      body(*inner);
      if (std::exchange(out.jump, Output::kNone) == Output::kBreak) break;
    }
  }
};

struct Macro {
  std::string_view name;
  Names parameters;
  std::vector<Expression> defaults;
  Statement body;

  Value run(Output& out, Scope& home, const Arguments& given) const {
    if (given.positional.size() > parameters.size()) reject(strf("the macro '{}' gets too many arguments", name));
    Budget::spend(kTurnCost * std::ssize(parameters) * (1 + std::ssize(given.named)));
    for (const auto& [key, value] : given.named)
      if (std::ranges::count(parameters, key) == 0) reject(strf("the macro '{}' has no parameter '{}'", name, key));
    const std::shared_ptr<Scope> scope = home.inner();
    for (size_t i = 0; i < parameters.size(); i++) {
      const bool is_given =
          i < given.positional.size() ||
          std::ranges::any_of(given.named, [&](const auto& one) { return one.first == parameters[i]; });
      scope->variables[parameters[i]] =
          is_given || !defaults[i] ? given.required(i, parameters[i]) : defaults[i](*scope);
    }
    const size_t position = out.position;
    Text text = captured(out, body, *scope);
    out.position = position;
    return text;
  }
};

class Parser {
 public:
  Parser(Scanner& in, Output& out) : in_(in), out_(out) {}

  /// Up to one of the tags `ends`, whose name is left in `end_` and whose rest is unread.
  Statement block(std::initializer_list<std::string_view> ends) {
    if (++nesting_ > kMostNesting) reject("blocks are nested too deeply");
    std::vector<std::pair<size_t, Statement>> parts;
    for (bool open = true; open;) {
      Budget::take_memory(kClosureBytes);
      if (Statement text = literal(find_tag())) parts.emplace_back(in_.at, std::move(text));
      if (kind_ == 0 && ends.size() > 0) reject(strf("it ends before {{% {} %}}", *std::prev(ends.end())));
      const size_t position = in_.at;
      end_ = kind_ == '%' ? in_.name() : "";
      open = kind_ != 0 && std::ranges::count(ends, end_) == 0;
      if (open) parts.emplace_back(position, kind_ == '%' ? statement(end_) : kind_ == '{' ? printed() : comment());
    }
    nesting_--;
    return [&out = out_, parts = std::make_shared<const decltype(parts)>(std::move(parts))](Scope& scope) {
      for (const auto& [position, part] : *parts) {
        const Budget::Level level;
        out.position = position;
        part(scope);
        if (out.jump != Output::kNone) return;
      }
    };
  }

 private:
  size_t find_tag() const {
    size_t at = in_.at;
    while ((at = in_.source.find('{', at)) != std::string_view::npos &&
           in_.source.substr(at + 1, 1).find_first_of("{%#") != 0)
      at++;
    return std::min(at, in_.source.size());
  }

  /// The text up to the tag at `tag`, less the white space that the tags on its sides strip. Opens that tag.
  Statement literal(size_t tag) {
    const bool starts_line = in_.at == 0 || in_.source[in_.at - 1] == '\n';
    const Text whole = text_from(in_.source.substr(in_.at, tag - in_.at));
    kind_ = tag < in_.source.size() ? in_.source[tag + 1] : '\0';
    const std::string_view sign = in_.source.substr(std::min(tag + 2, in_.source.size()), 1);
    if (kind_ != 0) in_.at = tag + (sign == "-" || sign == "+" ? 3 : 2);
    if (kind_ == 0) in_.at = tag;

    TextView run = std::exchange(strips_next_, false) ? stripped(whole, Ends::kLeft) : whole;
    const size_t line = run.rfind('\n') + 1;
    const bool indents = (line > 0 || starts_line) && stripped(run.substr(line), Ends::kLeft).empty();
    if (sign == "-") {
      run = stripped(run, Ends::kRight);
    } else if (indents && sign != "+" && (kind_ == '%' || kind_ == '#')) {
      run = run.substr(0, line);
    }
    if (run.empty()) return {};
    return [&out = out_, text = Value(run)](Scope&) { out.text += text.text(); };
  }

  void close(std::string_view mark = "%}") {
    strips_next_ = in_.accept(strf("-{}", mark));
    if (strips_next_ || in_.accept(strf("+{}", mark))) return;
    in_.expect(mark);
    if (mark != "}}" && in_.source.substr(in_.at).starts_with('\n')) in_.at++;
  }

  Statement comment() {
    const size_t end = std::min(in_.source.find("#}", in_.at), in_.source.size());
    const bool signed_end = end > in_.at && (in_.source[end - 1] == '-' || in_.source[end - 1] == '+');
    in_.at = end - (signed_end ? 1 : 0);
    close("#}");
    return [](Scope&) {};
  }

  Statement printed() {
    const Expression value = read_tuple(in_);
    close("}}");
    return print(value);
  }

  Statement print(const Expression& value) const {
    return [&out = out_, value](Scope& scope) {
      const Text text = str(value(scope));
      out.text += text;
    };
  }

  /// The rest of this tag, the block, and its end tag.
  Statement body(std::string_view end) {
    close();
    Statement inside = block({end});
    close();
    return inside;
  }

  Names names() {
    const bool bracketed = in_.accept("(");
    Names all = {in_.name()};
    while (in_.accept(",")) all.push_back(in_.name());
    if (bracketed) in_.expect(")");
    return all;
  }

  Statement statement(std::string_view word) {
    if (word == "if") return branches();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro();
    if (word == "filter") return print(filtered_body(true, "endfilter"));
    if (word == "generation") return body("endgeneration");
    if (word != "break" && word != "continue") reject(strf("kgen lacks the tag '{}', or it is out of place", word));
    if (loops_ == 0) reject(strf("'{}' is outside a loop", word));
    close();
    return [&out = out_, jump = word == "break" ? Output::kBreak : Output::kContinue](Scope&) { out.jump = jump; };
  }

  Statement branches() {
    std::vector<std::pair<Expression, Statement>> all;
    for (end_ = "if"; end_ != "endif";) {
      const Expression condition = end_ == "else" ? Expression() : read_tuple(in_);
      close();
      all.emplace_back(condition, condition ? block({"elif", "else", "endif"}) : block({"endif"}));
    }
    close();
    return [all = std::move(all)](Scope& scope) {
      const auto holds = [&](const auto& branch) { return !branch.first || branch.first(scope).truth(); };
      if (const auto taken = std::ranges::find_if(all, holds); taken != all.end()) taken->second(scope);
    };
  }

  Statement loop() {
    Loop loop{.targets = names()};
    in_.expect("in");
    loop.list = read_tuple(in_, false);
    if (in_.accept("if")) loop.wanted = read_expression(in_);
    close();
    loops_++;
    loop.body = block({"else", "endfor"});
    loops_--;
    if (end_ == "else") {
      loop.otherwise = body("endfor");
    } else {
      close();
    }
    return [&out = out_, loop = std::move(loop)](Scope& scope) { loop.run(out, scope); };
  }

  /// The text of the block that follows, through the filters that end this tag if it has any.
  Expression filtered_body(bool has_filters, std::string_view end) {
    const auto inside = std::make_shared<Statement>();
    const Expression text(
        [&out = out_, inside](Scope& scope) { return Value(captured(out, *inside, *scope.inner())); });
    Expression result = has_filters ? read_filters(in_, text) : text;
    *inside = body(end);
    return result;
  }

  Statement assignment() {
    const Names targets = names();
    const Value member = in_.accept(".") ? Value(text_from(in_.name())) : Value();
    Expression value;
    if (in_.accept("=")) {
      value = read_tuple(in_);
      close();
    } else {
      value = filtered_body(in_.accept("|"), "endset");
    }
    if (member.is_undefined()) return [=](Scope& scope) { assign(scope, targets, value(scope)); };
    return [=](Scope& scope) {
      const Value space = scope.find(targets[0]);
      if (!space.dict() || space.is_mapping()) space.reject_as("a namespace");
      space.dict()->set(member, value(scope));
    };
  }

  Statement macro() {
    const auto macro = std::make_shared<Macro>(Macro{.name = in_.name()});
    for (in_.expect("("); !in_.accept(")"); in_.accept(",")) {
      macro->parameters.push_back(in_.name());
      macro->defaults.push_back(in_.accept("=") ? read_expression(in_) : Expression());
    }
    const int loops = std::exchange(loops_, 0);
    macro->body = body("endmacro");
    loops_ = loops;
    return [&out = out_, macro](Scope& scope) {
      // The scope holds the macro, so the macro must not hold the scope.
      scope.variables[macro->name] =
          Value::function([&out, macro, home = scope.weak_from_this()](const Arguments& given) {
            if (home.expired()) reject(strf("the macro '{}' is called after the end of its block", macro->name));
            return macro->run(out, *home.lock(), given);
          });
    };
  }

  Scanner& in_;
  Output& out_;
  char kind_ = 0;  ///< The second character of the tag that is open; 0 at the end of the source.
  bool strips_next_ = false;
  std::string_view end_;
  int nesting_ = 0;
  int loops_ = 0;
};

}  // namespace

Statement read_template(Scanner& in, Output& out) { return Parser(in, out).block({}); }

}  // namespace kgen::jinja
