#include "ir/thread/thread.h"

namespace kgen {
namespace {

std::string constant_text(const Operand& c) {
  if (c.type == Type::kI1) return c.bits != 0 ? "true" : "false";
  if (c.type == Type::kF32) return strf("{}", static_cast<float>(c.as_real()));
  if (c.type == Type::kF64) return strf("{}", c.as_real());
  if (is_signed(c.type)) return strf("{}", c.as_integer());
  return c.bits > 0xffffff ? strf("0x{:x}", c.bits) : strf("{}", c.bits);
}

/// Whether the parser would choose the same row if the constants had no types.
bool constants_need_no_types(const Instruction& instruction) {
  for (const Opcode& row : find_opcodes(instruction.opcode->name)) {
    std::vector<std::optional<Type>> results;
    std::vector<std::optional<Type>> operands;
    for (const Operand& r : instruction.results) results.emplace_back(r.type);
    for (const Operand& o : instruction.operands)
      operands.push_back(o.is_constant() ? std::nullopt : std::optional(o.type));
    if (unify(row, results, operands)) return &row == instruction.opcode;
  }
  return false;
}

class Printer {
 public:
  explicit Printer(const ThreadFunction& function) : function_(function), numbers_(function.value_count) {}

  std::string print() {
    const EntryPoint& entry = function_.entry;
    const std::string parameters = join(function_.parameters, ", ", [&](const ThreadParameter& p) {
      return define(p.value, p.kind == ThreadParameter::kValue
                                 ? ""
                                 : strf("{}{}", p.is_const() ? "const " : "", p.is_map() ? "map" : "ptr"));
    });
    const size_t rank = entry.block[2] > 1 ? 3 : entry.block[1] > 1 ? 2 : 1;
    text_ = strf("  function {}({}) threads({})", entry.name, parameters, join(std::span(entry.block).first(rank)));
    if (entry.shared_bytes > 0) text_ += strf(" shared({})", entry.shared_bytes);
    if (function_.resident_blocks > 0) text_ += strf(" resident({})", function_.resident_blocks);
    if (function_.cluster > 1) text_ += strf(" cluster({})", function_.cluster);
    if (entry.dependent) text_ += " dependent";
    region(function_.body, "  ");
    return text_ + "\n";
  }

 private:
  /// Values are numbered in the order of the text, whatever the order in which they were made.
  std::string define(const Operand& value, std::string_view type = "") {
    numbers_[value.id] = next_++;
    return strf("%{}: {}", numbers_[value.id], type.empty() ? name_of(value.type) : type);
  }

  void region(const Region& body, const std::string& indent) {
    text_ += " {\n";
    for (const Instruction& instruction : body) line(instruction, indent + "  ");
    text_ += indent + "}";
  }

  void line(const Instruction& instruction, const std::string& indent) {
    text_ += indent + join(instruction.results, ", ", [&](const Operand& r) { return define(r); });
    text_ += (instruction.results.empty() ? "" : " = ") + instruction.opcode->name +
             (instruction.operands.empty() ? "" : " ");
    const bool bare = constants_need_no_types(instruction);
    text_ += join(instruction.operands, ", ", [&](const Operand& o) {
      if (!o.is_constant()) return strf("%{}", numbers_[o.id]);
      return bare ? constant_text(o) : strf("{}:{}", constant_text(o), name_of(o.type));
    });
    if (!instruction.regions.empty()) region(instruction.regions[0], indent);
    if (instruction.regions.size() == 2 && !instruction.regions[1].empty()) {
      text_ += " else";
      region(instruction.regions[1], indent);
    }
    text_ += "\n";
  }

  const ThreadFunction& function_;
  std::vector<int> numbers_;
  int next_ = 0;
  std::string text_;
};

std::string list_text(std::span<const Expr> list) {
  return join(list, ", ", [](const Expr& e) { return e.text(); });
}

std::string arguments_text(const Launch& launch) {
  std::vector<std::string> texts;
  for (const Expr& argument : launch.arguments) texts.push_back(argument.text());
  for (const TensorMap& map : launch.maps) {
    const std::string axes = join(map.axes, ", ", [](const TensorMap::Axis& axis) {
      return strf("[{}, {}, {}]", axis.size.text(), axis.stride.text(), axis.box);
    });
    texts[map.argument] = strf("map({}, {}{}, {})", texts[map.argument], kMapElementNames[map.element],
                               map.swizzled ? " swizzled" : "", axes);
  }
  return join(texts);
}

}  // namespace

std::string print(const ThreadFunction& function) { return Printer(function).print(); }

std::string print(const ThreadKernel& kernel) {
  std::string text = strf("thread kernel {} {{\n", kernel.signature.text());
  const std::vector<Parameter>& parameters = kernel.signature.parameters;
  for (const Parameter& output : parameters)
    for (const uint32_t input : output.may_alias) text += strf("  alias {}, {}\n", output.name, parameters[input].name);
  if (kernel.workspace_bytes != Expr(0)) text += strf("  workspace {}\n", kernel.workspace_bytes.text());
  for (const Launch& launch : kernel.launches) {
    const size_t rank = launch.grid[2] != Expr(1) ? 3 : launch.grid[1] != Expr(1) ? 2 : 1;
    text += strf("  launch {}({}) grid({}){}{}\n", kernel.functions[launch.entry].entry.name, arguments_text(launch),
                 list_text(std::span(launch.grid).first(rank)),
                 launch.reserved_bytes == Expr(0) ? "" : strf(" reserve({})", launch.reserved_bytes.text()),
                 launch.when == Expr(1) ? "" : " when " + launch.when.text());
  }
  for (const ThreadFunction& function : kernel.functions) text += print(function);
  return text + "}\n";
}

}  // namespace kgen
