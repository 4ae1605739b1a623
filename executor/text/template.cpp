// Text, tags and statements.
#include "executor/text/template.h"

#include <utility>

#include "support/error.h"

namespace kgen::jinja {
namespace {

constexpr int kDeepest = 64;
constexpr size_t kLongestTemplate = 1 << 20;
constexpr std::string_view kBlank = " \t\r\n";

using Statement = std::function<void(State&)>;

void assign(State& s, const std::vector<std::string>& names, const Value& value) {
  for (size_t i = 0; i < names.size(); i++) s.scopes.back()[names[i]] = names.size() == 1 ? value : item(value, i);
}

std::string captured(State& s, const Statement& body) {
  std::string outer = std::exchange(s.output, "");
  body(s);
  return std::exchange(s.output, std::move(outer));
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) {}

  /// Up to one of the tags `ends`, whose name is left in `end_` and whose rest is unread.
  Statement block(std::initializer_list<std::string_view> ends) {
    if (++depth_ > kDeepest) tag().fail("blocks are nested too deeply");
    std::vector<Statement> parts;
    for (end_.clear(); end_.empty();) {
      const char kind = literal(parts);
      if (kind == 0 && ends.size() > 0) tag().fail(strf("it ends before {{% {} %}}", *std::prev(ends.end())));
      if (kind == 0) break;
      if (kind == '#') {
        at_ = std::min(source_.find("#}", at_), source_.size());
        if (source_[at_ - 1] == '-') at_--;
        close("#}");
      } else if (kind == '{') {
        parts.emplace_back([value = tag().expression()](State& s) {
          const std::string more = text(value(s));
          s.spend(more.size());
          s.output += more;
        });
        close("}}");
      } else if (const std::string word = tag().name(); std::ranges::count(ends, word) > 0) {
        end_ = word;
      } else {
        parts.push_back(statement(word));
        end_.clear();
      }
    }
    depth_--;
    return [parts](State& s) {
      for (size_t i = 0; i < parts.size() && s.jump == State::kNone; i++) parts[i](s);
    };
  }

 private:
  Reader tag() { return {source_, at_}; }

  /// Adds the text before the next tag, and returns that tag's second character; 0 at the end.
  char literal(std::vector<Statement>& parts) {
    const size_t start = at_;
    while ((at_ = std::min(source_.find('{', at_), source_.size())) < source_.size() &&
           source_.substr(at_ + 1, 1).find_first_of("{%#") != 0)
      at_++;
    std::string_view run = source_.substr(start, at_ - start);
    const char kind = at_ < source_.size() ? source_[at_ + 1] : '\0';
    const std::string_view sign = source_.substr(std::min(at_ + 2, source_.size()), 1);
    if (const size_t indent = run.find_last_not_of(" \t") + 1; sign == "-") {
      run = run.substr(0, run.find_last_not_of(kBlank) + 1);
    } else if (kind != 0 && kind != '{' && sign != "+" &&
               (start + indent == 0 || source_[start + indent - 1] == '\n')) {
      run = run.substr(0, indent);
    }
    if (kind != 0) at_ += sign == "-" || sign == "+" ? 3 : 2;
    parts.emplace_back([run](State& s) { s.spend(run.size()), s.output += run; });
    return kind;
  }

  void close(std::string_view mark = "%}") {
    const bool strips = tag().accept(strf("-{}", mark));
    const bool keeps = !strips && tag().accept(strf("+{}", mark));
    if (!strips && !keeps) tag().expect(mark);
    if (strips) at_ = std::min(source_.find_first_not_of(kBlank, at_), source_.size());
    if (!strips && !keeps && mark != "}}" && source_.substr(at_, 1) == "\n") at_++;
  }

  Statement body(std::string_view end) {
    close();
    Statement inside = block({end});
    close();
    return inside;
  }

  std::vector<std::string> names() {
    std::vector<std::string> all = {tag().name()};
    while (tag().accept(",")) all.push_back(tag().name());
    return all;
  }

  Statement statement(const std::string& word) {
    if (word == "if") return branches();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro();
    if (word == "generation") return body("endgeneration");
    if (word != "break" && word != "continue") tag().fail(strf("kgen lacks the tag '{}'", word));
    close();
    return [jump = word == "break" ? State::kBreak : State::kContinue](State& s) { s.jump = jump; };
  }

  Statement branches() {
    std::vector<std::pair<Expression, Statement>> all;
    for (end_ = "if"; end_ != "endif";) {
      const Expression condition = end_ == "else" ? [](State&) { return Value(true); } : tag().expression();
      close();
      all.emplace_back(condition, block({"elif", "else", "endif"}));
    }
    close();
    return [all](State& s) {
      const auto taken = std::ranges::find_if(all, [&](const auto& branch) { return truth(branch.first(s)); });
      if (taken != all.end()) taken->second(s);
    };
  }

  Statement loop() {
    const std::vector<std::string> targets = names();
    tag().expect("in");
    const Expression list = tag().expression(false);
    const Expression wanted = tag().accept("if") ? tag().expression() : Expression();
    close();
    const Statement inside = block({"else", "endfor"});
    const Statement otherwise = end_ == "else" ? body("endfor") : (close(), Statement());
    return [=](State& s) {
      std::vector<Value> all = items(list(s));
      s.scopes.push_back(Value::object());
      if (wanted) std::erase_if(all, [&](const Value& value) { return assign(s, targets, value), !truth(wanted(s)); });
      for (size_t i = 0, n = all.size(); i < n && std::exchange(s.jump, State::kNone) != State::kBreak; i++) {
        s.spend(1024);
        s.scopes.back() = {{"loop",
                            {{"index", i + 1},
                             {"index0", i},
                             {"revindex", n - i},
                             {"revindex0", n - i - 1},
                             {"first", i == 0},
                             {"last", i + 1 == n},
                             {"length", n},
                             {"previtem", i > 0 ? all[i - 1] : undefined()},
                             {"nextitem", i + 1 < n ? all[i + 1] : undefined()}}}};
        assign(s, targets, all[i]);
        inside(s);
      }
      s.jump = State::kNone;
      s.scopes.pop_back();
      if (all.empty() && otherwise) otherwise(s);
    };
  }

  Statement assignment() {
    const std::vector<std::string> targets = names();
    const std::string member = tag().accept(".") ? tag().name() : "";
    Expression value;
    if (tag().accept("=")) {
      value = tag().expression();
      close();
    } else {
      value = [inside = body("endset")](State& s) { return Value(captured(s, inside)); };
    }
    return [=](State& s) {
      const Value result = value(s);
      if (member.empty()) return assign(s, targets, result);
      Value* space = s.find(targets[0]);
      if (!space || !space->is_object()) reject(strf("'{}' is not a namespace", targets[0]));
      (*space)[member] = result;
    };
  }

  Statement macro() {
    const std::string name = tag().name();
    std::vector<std::pair<std::string, Expression>> parameters;
    for (tag().expect("("); !tag().accept(")"); tag().accept(",")) {
      const std::string parameter = tag().name();
      parameters.emplace_back(parameter, tag().accept("=") ? tag().expression() : [](State&) { return undefined(); });
    }
    const auto run = [parameters, inside = body("endmacro")](State& s, const Arguments& arguments) {
      if (s.scopes.size() > kDeepest) reject("its macros call one another too deeply");
      s.spend(1024);
      Value scope = Value::object();
      for (size_t i = 0; i < parameters.size(); i++)
        scope[parameters[i].first] = arguments.get(i, parameters[i].first.c_str(), parameters[i].second(s));
      s.scopes.push_back(scope);
      const std::string result = captured(s, inside);
      s.scopes.pop_back();
      return Value(result);
    };
    return [=](State& s) { s.macros.emplace(name, run); };
  }

  std::string_view source_;
  size_t at_ = 0;
  int depth_ = 0;
  std::string end_;
};

}  // namespace

Value* State::find(const std::string& name) {
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
    if (scope->contains(name)) return &(*scope)[name];
  return nullptr;
}

void State::spend(size_t amount) {
  constexpr int64_t kMostWork = int64_t{1} << 30;
  if ((work += static_cast<int64_t>(amount)) > kMostWork) reject("it runs for too long");
}

std::string render(std::string_view source, const Value& variables) {
  if (source.size() > kLongestTemplate) reject("it is longer than 1 MiB");
  std::string lines;
  for (size_t i = 0; i < source.size(); i++)
    if (source.substr(i, 2) != "\r\n") lines += source[i];
  if (lines.ends_with('\n')) lines.pop_back();
  State state{.scopes = {variables}};
  try {
    Parser(lines).block({})(state);
  } catch (const Value::exception& error) {
    reject(strf("a value has the wrong type ({})", error.what()));
  }
  return state.output;
}

}  // namespace kgen::jinja
