#include "ir/text/parser.h"

#include "ir/text/grammar.h"

namespace kgen {

Defines::Defines(const std::vector<std::string>& flags) {
  for (const std::string& flag : flags) {
    const std::vector<std::string> parts = split(flag, "= ");
    if (parts.size() != 2 || !is_identifier(parts[0]))
      refuse("-D '{}' is not NAME=VALUE. Write, for example, -D M=8 or -D W=q6_k", printable(flag));
    const std::string& first = values_.try_emplace(parts[0], parts[1]).first->second;
    if (lower_case(first) != lower_case(parts[1]))
      refuse("-D gives {} both {} and {}. Leave one out", parts[0], printable(first), printable(parts[1]));
  }
}

const std::string* Defines::find(std::string_view name) {
  asked_.emplace(name);
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

void Defines::refuse_unused() const {
  for (const auto& [name, value] : values_)
    if (!asked_.contains(name))
      refuse("-D {}={} names no dimension, type or number of these kernels; {}", name, printable(value),
             suggest(name, {asked_.begin(), asked_.end()}, "their names are"));
}

const Signature& signature_of(const ParsedKernel& kernel) {
  return std::visit([](const auto& k) -> const Signature& { return k.signature; }, kernel);
}

std::vector<ParsedKernel> parse(const Source& source, Defines& defines, Library& library) {
  const SourceUnit& module = library.add(source);
  Lexer lexer(source);
  std::vector<ParsedKernel> kernels;
  std::set<std::string_view> names;
  while (kernels.empty() || lexer.peek().kind != Token::kEnd) {
    if (lexer.accept("import")) {
      if (lexer.peek().kind != Token::kString) lexer.unexpected("a file's name in quotes", "write import \"nn.kg\"");
      lexer.next();
      lexer.accept(";");
      continue;
    }
    if (lexer.accept("fn")) {
      parse_function(lexer);
      continue;
    }
    const bool thread_level = lexer.accept("thread");
    if (!lexer.accept("kernel"))
      lexer.unexpected("'kernel'",
                       "a file is a list of kernels, such as: kernel twice(x: f32[N]) -> (y: f32[N]) { y = 2 * x }");
    if (!names.insert(lexer.peek().text).second)
      lexer.error(lexer.peek().at, strf("the kernel '{}' is defined twice", lexer.peek().text), "rename one of them");
    Header header(lexer, defines);
    if (thread_level) {
      kernels.emplace_back(parse_thread_body(lexer, header));
    } else {
      kernels.emplace_back(parse_op_body(lexer, header, module, defines));
    }
  }
  return kernels;
}

std::vector<ParsedKernel> parse(const Source& source, Defines& defines) {
  Library library;
  return parse(source, defines, library);
}

}  // namespace kgen
