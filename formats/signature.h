// What a kernel takes and gives.
#pragma once

#include <functional>

#include "formats/dim.h"
#include "formats/types.h"

namespace kgen {

constexpr size_t kMaxParameters = 2048;
constexpr size_t kMaxSymbols = 64;

struct Parameter {
  /// The values are those of `kgen_role`.
  enum Role : uint8_t { kInput, kConst, kInout, kOutput };

  std::string name;
  DType type = DType::kF32;
  Shape shape;
  Role role = kInput;
  bool scalar = false;    ///< Passed by value.
  bool strided = false;   ///< The strides of all but its last dimension come at launch, in elements.
  bool unshaped = false;  ///< A pointer of a CUDA kernel: any shape fits, and as u8 any type.
  /// For an output: the inputs whose own buffer it may be.
  std::vector<uint32_t> may_alias;

  bool operator==(const Parameter&) const = default;
  bool written() const { return role == kInout || role == kOutput; }
  size_t stride_count() const { return strided && !shape.empty() ? shape.size() - 1 : 0; }
  /// The name by which plans refer to a stride.
  std::string stride_name(size_t axis) const;
  std::string type_text() const;
};

struct Signature {
  std::string name;
  std::vector<Symbol> symbols;        ///< In order of first appearance.
  std::vector<Parameter> parameters;  ///< Inputs, then outputs.
  /// Conditions that the ops need of the dimensions: `first` must be a multiple of `second`.
  std::vector<std::pair<Dim, Dim>> multiples;
  /// More such conditions: `first` must be at most `second`.
  std::vector<std::pair<Dim, Dim>> orders;

  bool operator==(const Signature&) const = default;
  /// As written in source, from the name to the end of `where`.
  std::string text() const;
  /// The index of the symbol, or of the parameter, with this name.
  std::optional<size_t> find_symbol(std::string_view symbol) const;
  std::optional<size_t> find_parameter(std::string_view parameter) const;

  /// The value of `dim`, given one value for each symbol; kUnbounded on overflow.
  int64_t evaluate(const Dim& dim, std::span<const int64_t> dims) const;
  std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> dims) const;
  /// Refuses values that break a `where` clause or a condition of the ops.
  void check_dims(std::span<const int64_t> dims) const;

  /// The shape, in elements, that is given for a parameter; empty if none is.
  using ShapeOf = std::function<std::optional<std::span<const int64_t>>(size_t parameter)>;
  /// Fills in those of `dims` that are -1 and that the shapes settle. Refuses shapes that contradict each other.
  void solve_dims(std::span<int64_t> dims, const ShapeOf& shape_of) const;
};

}  // namespace kgen
