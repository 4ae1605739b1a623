// The functions of a source file, and the files that it imports.
#pragma once

#include <list>
#include <map>

#include "ir/text/lexer.h"

namespace kgen {

struct SourceUnit;

/// A function is kept as text, and parsed again for each call, when the types of its arguments are known.
struct Function {
  struct Parameter {
    std::string name;
    std::optional<size_t> fallback;  ///< Where the expression of its default starts.
  };

  const SourceUnit* module = nullptr;
  std::vector<Parameter> parameters;
  size_t body = 0;   ///< Where its first statement starts.
  size_t bytes = 0;  ///< Of its whole text.
};

struct SourceUnit {
  const Source* source = nullptr;
  bool built_in = false;
  std::map<std::string, Function, std::less<>> functions;
  std::vector<const SourceUnit*> imports;

  /// The functions that its code can call. Its own hide imported ones, and all others hide those that are built in.
  std::map<std::string_view, const Function*> visible() const;
};

/// The files of models/, by their names.
const std::map<std::string_view, std::string_view>& built_in_sources();

/// Passes over statements, from after an opening brace to its closing one. `purpose` completes "expected '}' ...".
void skip_block(Lexer& lexer, std::string_view purpose);
/// Reads a function from after `fn` to its closing brace.
Function parse_function(Lexer& lexer);

class Library {
 public:
  /// An import is looked for beside the file that names it, then in `folders`, and then among those built in.
  explicit Library(std::vector<std::string> folders = {}) : folders_(std::move(folders)) {}

  /// Finds the functions of `source`, which must outlive their use, and reads all that it imports.
  const SourceUnit& add(const Source& source, bool built_in = false);

  bool has_imports() const { return !by_path_.empty(); }
  /// The files that imports have read.
  const std::vector<std::string>& files() const { return files_; }

 private:
  void scan(SourceUnit& module, int depth);
  const SourceUnit& import(const SourceUnit& from, const Token& name, int depth);

  std::vector<std::string> folders_;
  std::list<Source> sources_;
  std::list<SourceUnit> modules_;
  std::map<std::string, const SourceUnit*> by_path_;
  std::vector<std::string> files_;
};

}  // namespace kgen
