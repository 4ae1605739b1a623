#include "formats/signature.h"

#include <algorithm>

#include "support/error.h"

namespace kgen {
namespace {

template <class Items>
std::optional<size_t> index_by_name(const Items& items, std::string_view name) {
  for (size_t i = 0; i < items.size(); i++)
    if (items[i].name == name) return i;
  return std::nullopt;
}

std::string declaration(const Parameter& p) {
  const char* role = p.role == Parameter::kConst ? "const " : p.role == Parameter::kInout ? "inout " : "";
  return strf("{}{}{}: {}", role, p.strided ? "strided " : "", p.name, p.type_text());
}

size_t symbol_index(const Signature& signature, const std::string& name) {
  const std::optional<size_t> index = signature.find_symbol(name);
  if (!index) bug("a dimension's name is not in the signature");
  return *index;
}

enum class Fit : uint8_t { kNothingNew, kLearnt, kContradicts };

/// Checks `dim == extent` if no name in it is open. Solves it if one is, once and outside any quotient.
Fit match(const Signature& signature, const Dim& dim, int64_t extent, std::span<int64_t> dims) {
  if (extent < 0) return Fit::kContradicts;
  // This is on the path of every launch, so the names are visited in place.
  struct Search {
    const Signature& signature;
    std::span<int64_t> dims;
    int64_t* open = nullptr;
    int occurrences = 0;
    int64_t guess = 0;
  } search{signature, dims};
  const auto value_of = [&search](const std::string& name) {
    int64_t& value = search.dims[symbol_index(search.signature, name)];
    if (value >= 0) return value;
    search.open = &value;
    search.occurrences++;
    return search.guess;
  };
  const int64_t offset = evaluate(dim, value_of);
  if (search.occurrences == 0) return offset == extent ? Fit::kNothingNew : Fit::kContradicts;
  if (search.occurrences > 1 || dim.has_quotient()) return Fit::kNothingNew;
  search.guess = 1;
  const int64_t slope = saturating_sum(evaluate(dim, value_of), -offset);
  if (slope == 0) return offset == extent ? Fit::kNothingNew : Fit::kContradicts;
  const int64_t distance = saturating_sum(extent, -offset);
  if (distance % slope != 0 || distance / slope < 0) return Fit::kContradicts;
  *search.open = distance / slope;
  return Fit::kLearnt;
}

std::string describe_names(const Signature& signature, const Dim& dim, std::span<const int64_t> dims) {
  return join(dim.names(), ", ", [&](const std::string& name) {
    const int64_t value = dims[symbol_index(signature, name)];
    return value < 0 ? name + " is a whole number" : strf("{} is {} in this call", name, value);
  });
}

}  // namespace

std::string Parameter::stride_name(size_t axis) const { return strf("{}.stride{}", name, axis); }

std::string Parameter::type_text() const {
  return std::string(name_of(type)) + (scalar ? "" : unshaped ? "*" : shape_text(shape));
}

std::string Signature::text() const {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> conditions;
  for (const Parameter& p : parameters) (p.role == Parameter::kOutput ? outputs : inputs).push_back(declaration(p));
  for (const Symbol& s : symbols) {
    if (s.min != 0) conditions.push_back(strf("{} >= {}", s.name, s.min));
    if (s.max != kUnbounded) conditions.push_back(strf("{} <= {}", s.name, s.max));
    if (s.multiple != 1) conditions.push_back(strf("{} % {} == 0", s.name, s.multiple));
  }
  return strf("{}({}){}{}", name, join(inputs), outputs.empty() ? "" : " -> (" + join(outputs) + ")",
              conditions.empty() ? "" : " where " + join(conditions));
}

std::optional<size_t> Signature::find_symbol(std::string_view symbol) const { return index_by_name(symbols, symbol); }

std::optional<size_t> Signature::find_parameter(std::string_view parameter) const {
  return index_by_name(parameters, parameter);
}

int64_t Signature::evaluate(const Dim& dim, std::span<const int64_t> dims) const {
  // Two references fit in a std::function with no allocation.
  return kgen::evaluate(dim, [this, &dims](const std::string& symbol) { return dims[symbol_index(*this, symbol)]; });
}

std::vector<int64_t> Signature::evaluate(const Shape& shape, std::span<const int64_t> dims) const {
  std::vector<int64_t> extents(shape.size());
  std::ranges::transform(shape, extents.begin(), [&](const Dim& dim) { return evaluate(dim, dims); });
  return extents;
}

void Signature::check_dims(std::span<const int64_t> dims) const {
  for (size_t i = 0; i < symbols.size(); i++) {
    const Symbol& s = symbols[i];
    if (dims[i] < 0 || dims[i] > kMaxElements)
      refuse("kernel '{}': {} is {}. A dimension goes from 0 to 2^44", name, s.name, dims[i]);
    if (dims[i] > s.max)
      refuse("kernel '{}': {} is {}, but the kernel was compiled for {} <= {}. Raise the bound in its `where` clause",
             name, s.name, dims[i], s.name, s.max);
    if (dims[i] < s.min)
      refuse("kernel '{}': {} is {}, but the kernel was compiled for {} >= {}. Lower the bound in its `where` clause",
             name, s.name, dims[i], s.name, s.min);
    if (dims[i] % s.multiple != 0)
      refuse("kernel '{}': {} is {}, but the kernel needs {} % {} == 0. Pad it to {}", name, s.name, dims[i], s.name,
             s.multiple, round_up(dims[i], s.multiple));
  }
  for (const auto& [whole, part] : multiples) {
    const int64_t a = evaluate(whole, dims);
    const int64_t b = evaluate(part, dims);
    if (b == 0 ? a != 0 : a % b != 0)
      refuse("kernel '{}': {} is {}, but it must be a multiple of {}{}. Pad the tensors that have it", name,
             whole.text(), a, part.text(), part.is_fixed() ? "" : strf(" = {}", b));
  }
  for (const auto& [smaller, larger] : orders) {
    if (evaluate(smaller, dims) <= evaluate(larger, dims)) continue;
    refuse("kernel '{}' needs {} <= {}, but {}. Pad the tensors that have it", name, smaller.text(), larger.text(),
           describe_names(*this, larger - smaller, dims));
  }
}

void Signature::solve_dims(std::span<int64_t> dims, const ShapeOf& shape_of) const {
  for (bool progress = true; progress;) {
    progress = false;
    for (size_t i = 0; i < parameters.size(); i++) {
      const Parameter& p = parameters[i];
      const std::optional<std::span<const int64_t>> shape = p.scalar || p.unshaped ? std::nullopt : shape_of(i);
      if (!shape) continue;
      if (shape->size() != p.shape.size())
        refuse("'{}' has shape [{}], but kernel '{}' declares it {}. Give it {} dimension(s)", p.name, join(*shape),
               name, p.type_text(), p.shape.size());
      for (size_t axis = 0; axis < p.shape.size(); axis++) {
        const Dim& dim = p.shape[axis];
        const Fit fit = match(*this, dim, (*shape)[axis], dims);
        progress |= fit == Fit::kLearnt;
        if (fit != Fit::kContradicts) continue;
        refuse("'{}' has shape [{}], but kernel '{}' declares it {}. Its dimension {} must be {}{}", p.name,
               join(*shape), name, p.type_text(), axis, dim.text(),
               dim.is_fixed() ? "" : ", and " + describe_names(*this, dim, dims));
      }
    }
  }
}

}  // namespace kgen
