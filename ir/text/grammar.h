// The parts of the parser.
#pragma once

#include "ir/text/library.h"
#include "ir/text/parser.h"

namespace kgen {

/// A kernel's signature as parsed, and the scope of dimensions and types that it opens for the body.
class Header {
 public:
  Header(Lexer& lexer, Defines& defines);

  const Signature& signature() const { return signature_; }
  Location name_location() const { return name_at_; }
  Location parameter_location(size_t index) const { return parameter_at_[index]; }

  /// The dimension with this name, which -D may have fixed.
  std::optional<Dim> find_dim(std::string_view name) const;
  std::vector<std::string> dim_names() const;

 private:
  Dim parse_dim();
  Dim parse_dim_term();
  Dim parse_dim_factor();
  Shape parse_shape();
  void parse_parameter(bool output);
  void parse_condition();
  Dim declare_dim(const Token& name);
  void check_fresh(const Token& name) const;

  Lexer& lexer_;
  Defines& defines_;
  Signature signature_;
  Location name_at_;
  std::vector<Location> parameter_at_;
  std::map<std::string, Dim, std::less<>> dims_;
  bool declaring_ = true;
};

/// The name of a type, or a name that -D gives one.
DType parse_type(Lexer& lexer, Defines& defines);
/// `a` and `b` joined by one of + - * /, as integers. Empty if that is no dimension, or is past the limit.
std::optional<Dim> combine_dims(std::string_view op, const Dim& a, const Dim& b);

OpKernel parse_op_body(Lexer& lexer, Header& header, const SourceUnit& module, Defines& defines);
ThreadKernel parse_thread_body(Lexer& lexer, Header& header);
ThreadFunction parse_thread_function(Lexer& lexer);

}  // namespace kgen
