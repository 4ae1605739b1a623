#include "ir/text/library.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "built_in_library.h"
#include "support/files.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

/// Passes over tokens up to one of `ends` that is outside any brackets, or to the end of the file.
void skip_to(Lexer& lexer, std::initializer_list<std::string_view> ends) {
  for (int depth = 0; lexer.peek().kind != Token::kEnd; lexer.next()) {
    if (depth <= 0 && std::ranges::count(ends, lexer.peek().text) > 0) return;
    if (lexer.at("(") || lexer.at("[")) depth++;
    if (lexer.at(")") || lexer.at("]")) depth--;
  }
}

}  // namespace

const std::map<std::string_view, std::string_view>& built_in_sources() {
  static const std::map<std::string_view, std::string_view> kSources(std::begin(kBuiltInFiles),
                                                                     std::end(kBuiltInFiles));
  return kSources;
}

void skip_block(Lexer& lexer, std::string_view purpose) {
  // Only a branch opens another block. Any other brace belongs to what follows a block that was never closed.
  bool in_branch = false;
  for (int depth = 0; lexer.peek().kind != Token::kEnd; lexer.next()) {
    if (lexer.at("if") || lexer.at("else")) in_branch = true;
    if (lexer.at("}") && depth-- == 0) break;
    if (lexer.at("{") && !std::exchange(in_branch, false)) break;
    if (lexer.at("{")) depth++;
  }
  lexer.expect("}", purpose);
}

Function parse_function(Lexer& lexer) {
  Function function;
  const Location start = lexer.expect_name("the function's name").at;
  lexer.expect("(", "before the parameters");
  std::set<std::string_view> names;
  lexer.list(")", [&] {
    const Token name = lexer.expect_name("a parameter's name");
    if (!names.insert(name.text).second)
      lexer.error(name.at, strf("'{}' already names a parameter", name.text), "choose another name");
    if (lexer.at(":"))
      lexer.error(lexer.peek().at, "a function's parameters have no types", "it takes any: remove this");
    Function::Parameter& parameter = function.parameters.emplace_back(Function::Parameter{std::string(name.text)});
    if (!lexer.accept("=")) return;
    parameter.fallback = lexer.peek().at.offset;
    skip_to(lexer, {",", ")"});
  });
  function.body = lexer.expect("{", "before the function's body").at.offset + 1;
  skip_block(lexer, "to close the function");
  function.bytes = lexer.since(start).length;
  return function;
}

std::map<std::string_view, const Function*> SourceUnit::visible() const {
  std::vector<const SourceUnit*> modules = {this};
  for (size_t i = 0; i < modules.size(); i++)
    for (const SourceUnit* imported : modules[i]->imports)
      if (std::ranges::count(modules, imported) == 0) modules.push_back(imported);
  std::map<std::string_view, const Function*> all;
  for (const bool later : {false, true})
    for (const SourceUnit* module : modules)
      for (const auto& [name, function] : module->functions)
        if (module->built_in == later) all.emplace(name, &function);
  return all;
}

const SourceUnit& Library::add(const Source& source, bool built_in) {
  SourceUnit& module = modules_.emplace_back(SourceUnit{.source = &source, .built_in = built_in});
  scan(module, 0);
  return module;
}

/// Everything else is passed over here, so that a function may follow the kernel that calls it.
void Library::scan(SourceUnit& module, int depth) {
  Lexer lexer(*module.source);
  for (int braces = 0; lexer.peek().kind != Token::kEnd;) {
    const Token word = lexer.next();
    braces += word.text == "{" ? 1 : word.text == "}" ? -1 : 0;
    if (braces != 0) continue;
    if (word.text == "import" && lexer.peek().kind == Token::kString) {
      module.imports.push_back(&import(module, lexer.next(), depth + 1));
    } else if (word.text == "fn" && lexer.peek().kind == Token::kName) {
      const Token name = lexer.peek();
      Function function = parse_function(lexer);
      function.module = &module;
      if (!module.functions.emplace(name.text, std::move(function)).second)
        lexer.error(name.at, strf("the function '{}' is defined twice", name.text), "rename one of them");
    }
  }
}

const SourceUnit& Library::import(const SourceUnit& from, const Token& name, int depth) {
  if (depth > kMaxNesting)
    from.source->error(name.at, strf("imports nest deeper than the limit of {}", kMaxNesting), "merge some files");
  const std::string wanted(name.text.substr(1, name.text.size() - 2));
  std::vector<fs::path> places = {fs::path(from.source->name()).parent_path() / wanted};
  for (const std::string& folder : folders_) places.push_back(fs::path(folder) / wanted);
  // What is built in does not depend on the user's files.
  if (from.built_in) places.clear();
  std::error_code ignored;
  const auto place = std::ranges::find_if(places, [&](const fs::path& p) { return fs::is_regular_file(p, ignored); });
  const bool built_in = place == places.end();
  if (built_in && !built_in_sources().contains(wanted))
    from.source->error(name.at, strf("cannot find '{}' to import", printable(wanted)),
                       "put it beside this file, or name its folder with -I; only nn.kg and the models are built in");

  const SourceUnit*& known = by_path_[built_in ? wanted : fs::canonical(*place, ignored).string()];
  if (known) return *known;
  if (!built_in) files_.push_back(*place);
  const Source& source = sources_.emplace_back(built_in ? Source(strf("<{}>", wanted), built_in_sources().at(wanted))
                                                        : Source(*place, read_file(*place, kMaxSourceBytes)));
  SourceUnit& module = modules_.emplace_back(SourceUnit{.source = &source, .built_in = built_in});
  known = &module;
  scan(module, depth);
  return module;
}

}  // namespace kgen
