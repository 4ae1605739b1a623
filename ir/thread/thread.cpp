#include "ir/thread/thread.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kgen {
namespace {

constexpr std::array<std::string_view, 7> kTypeNames = {"i1", "i32", "u32", "i64", "u64", "f32", "f64"};
constexpr std::string_view kFixedLetters = "piulqfd";

bool in_class(char letter, Type t) {
  switch (letter) {
    case 'V': return t != Type::kI1;
    case 'N': return t != Type::kI1 && !is_float(t);
    case 'B': return !is_float(t);
    case 'S': return is_signed(t);
    case 'U': return t == Type::kU32 || t == Type::kU64;
    case 'F': return is_float(t);
    case 'W': return t != Type::kI1 && !is_wide(t);
    case 'X': return is_wide(t);
    default: return true;
  }
}

std::optional<Type> fixed_type(char letter) {
  const size_t index = kFixedLetters.find(letter == 's' || letter == '#' ? 'u' : letter);
  return index == std::string_view::npos ? std::nullopt : std::optional(static_cast<Type>(index));
}

}  // namespace

std::string_view name_of(Type type) { return kTypeNames[static_cast<size_t>(type)]; }

std::optional<Type> find_register_type(std::string_view name) {
  for (size_t i = 0; i < kTypeNames.size(); i++)
    if (kTypeNames[i] == name) return static_cast<Type>(i);
  return std::nullopt;
}

Type register_type(DType type) { return find_register_type(name_of(compute_type(type))).value_or(Type::kF32); }

Operand Operand::integer(Type type, int64_t value) {
  if (is_float(type)) return real(type, static_cast<double>(value));
  const uint64_t mask = type == Type::kI1 ? 1 : is_wide(type) ? ~uint64_t{0} : 0xffffffff;
  return {type, -1, static_cast<uint64_t>(value) & mask};
}

Operand Operand::real(Type type, double value) {
  return {type, -1,
          type == Type::kF64 ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value))};
}

int64_t Operand::as_integer() const {
  return type == Type::kI32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
}

double Operand::as_real() const {
  return type == Type::kF64 ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<uint32_t>(bits));
}

bool unify(const Opcode& opcode, std::span<std::optional<Type>> results, std::span<std::optional<Type>> operands) {
  if (results.size() != opcode.results.size() || operands.size() != opcode.operands.size()) return false;
  const auto each = [&](auto step) {
    for (size_t i = 0; i < results.size(); i++)
      if (!step(opcode.results[i], results[i])) return false;
    for (size_t i = 0; i < operands.size(); i++)
      if (!step(opcode.operands[i], operands[i])) return false;
    return true;
  };
  std::optional<Type> generic;
  const bool fits = each([&](char letter, const std::optional<Type>& type) {
    if (!type) return true;
    if (fixed_type(letter)) return fixed_type(letter) == type;
    if (!generic) generic = type;
    return generic == type && in_class(letter, *type);
  });
  return fits && each([&](char letter, std::optional<Type>& type) {
           type = fixed_type(letter) ? fixed_type(letter) : generic;
           return type.has_value();
         });
}

void walk(const Region& region, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : region) {
    visit(instruction);
    for (const Region& inner : instruction.regions) walk(inner, visit);
  }
}

std::string ThreadKernel::symbol(const ThreadFunction& function) const {
  return signature.name + "__" + function.entry.name;
}

std::vector<std::string> ThreadKernel::parameter_names(size_t function) const {
  const std::vector<ThreadParameter>& parameters = functions[function].parameters;
  const auto name_of_argument = [&](const Launch& launch, size_t i) {
    const std::vector<Expr::Term>& terms = launch.arguments[i].terms();
    const bool is_address = parameters[i].kind != ThreadParameter::kValue;
    std::string name = terms.size() == 1 || is_address ? terms[0].name : "";
    if (name == kWorkspaceName) name = "workspace";
    std::ranges::replace(name, '.', '_');
    return parameters[i].is_map() ? name + "_map" : name;
  };
  std::vector<std::string> names;
  for (const Launch& launch : launches) {
    for (size_t i = 0; launch.entry == function && i < parameters.size(); i++) {
      if (i == names.size()) names.push_back(name_of_argument(launch, i));
      if (names[i] != name_of_argument(launch, i)) names[i].clear();
    }
  }
  names.resize(parameters.size());
  return names;
}

Plan ThreadKernel::plan() const {
  Plan result{.launches = launches, .workspace_bytes = workspace_bytes};
  for (const ThreadFunction& function : functions) result.entries.emplace_back(function.entry).name = symbol(function);
  for (Launch& launch : result.launches) {
    const Expr reserved = std::exchange(launch.reserved_bytes, 0);
    const EntryPoint& entry = result.entries[launch.entry];
    if (reserved != Expr(0))
      launch.block = {entry.block[0], entry.block[1], entry.block[2],
                      max(entry.shared_bytes, min(reserved, Expr::named(kSharedLimitName)))};
  }
  result.bind(signature);
  return result;
}

Features ThreadKernel::features() const {
  Features used;
  for (const ThreadFunction& function : functions) {
    walk(function.body, [&](const Instruction& instruction) { used = used | Features{instruction.opcode->feature}; });
    if (function.cluster > 1 || std::ranges::any_of(function.parameters, &ThreadParameter::is_map))
      used = used | Features{Feature::kBulkCopy};
  }
  return used;
}

}  // namespace kgen
