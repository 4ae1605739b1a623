#include <algorithm>
#include <utility>

#include "ir/thread/sums_in_flight.h"

namespace kgen {
namespace {

/// Which kinds of pointer parameter a value may derive from, as a set of bits.
enum Origin : uint8_t { kFromConst = 1, kFromMutable = 2 };

class Verifier {
 public:
  explicit Verifier(const ThreadFunction& function)
      : function_(function), state_(function.value_count), origins_(function.value_count) {}

  void run() {
    for (const ThreadParameter& p : function_.parameters) {
      state_[p.value.id] = kValue;
      origins_[p.value.id] = p.is_const() ? kFromConst : p.kind != ThreadParameter::kValue ? kFromMutable : 0;
    }
    if (function_.entry.threads() > kMaxBlockThreads)
      throw RuleError(strf("a block has at most {} threads", kMaxBlockThreads), "use fewer", function_.at);
    waited_ = !function_.entry.dependent;
    // A loop can carry a pointer back into an earlier instruction, so origins settle before anything is judged.
    while (spread_origins()) {
    }
    region(function_.body, false);
    verify_sums_in_flight(function_);
    if (!waited_)
      throw RuleError("a dependent function never executes grid.wait", "add grid.wait on every path, outside any loop",
                      function_.at);
  }

 private:
  enum State : uint8_t { kUndefined, kValue, kVariable };

  bool spread_origins() {
    bool changed = false;
    walk(function_.body, [&](const Instruction& instruction) {
      if (instruction.opcode->effect != Opcode::kPure && instruction.opcode->effect != Opcode::kControl) return;
      uint8_t from = instruction.opcode->data.empty() ? 0 : kFromConst;
      for (const Operand& operand : instruction.operands) from |= origin(operand);
      for (const Operand& to : instruction.is("set") ? std::span(instruction.operands).first(1) : instruction.results) {
        if (to.is_constant() || to.type != Type::kU64) continue;
        changed |= (origins_[to.id] | from) != origins_[to.id];
        origins_[to.id] |= from;
      }
    });
    return changed;
  }

  uint8_t origin(const Operand& operand) const { return operand.is_constant() ? 0 : origins_[operand.id]; }

  void region(const Region& body, bool in_loop) {
    for (const Instruction& instruction : body) {
      check_operands(instruction);
      check_ordering(instruction);
      if (instruction.is("break_if") && !in_loop)
        throw RuleError("break_if is outside a loop", "move it into one", instruction.at);
      const bool before = waited_;
      bool on_both_sides = instruction.is("if");
      for (const Region& inner : instruction.regions) {
        region(inner, in_loop || instruction.is("loop"));
        on_both_sides &= std::exchange(waited_, before);
      }
      waited_ |= on_both_sides;
      for (const Operand& result : instruction.results)
        state_[result.id] = instruction.is("variable") ? kVariable : kValue;
    }
    for (const Instruction& instruction : body)
      for (const Operand& result : instruction.results) state_[result.id] = kUndefined;
  }

  void check_operands(const Instruction& instruction) const {
    const Opcode& opcode = *instruction.opcode;
    const auto broken = [&](size_t i, std::string_view what, const std::string& hint) {
      throw RuleError(strf("operand {} of {} {}", i + 1, opcode.name, what), hint, instruction.at);
    };
    std::vector<std::optional<Type>> results;
    std::vector<std::optional<Type>> operands;
    for (const Operand& result : instruction.results) results.emplace_back(result.type);
    for (const Operand& operand : instruction.operands) operands.emplace_back(operand.type);
    if (!unify(opcode, results, operands))
      throw RuleError(strf("the types of {} do not fit it", opcode.name), "convert its operands", instruction.at);
    for (size_t i = 0; i < operands.size(); i++) {
      const Operand& operand = instruction.operands[i];
      const State state = operand.is_constant() ? kValue : state_[operand.id];
      const bool wants_variable = i == 0 && (instruction.is("get") || instruction.is("set"));
      if (state == kUndefined) broken(i, "is used outside the region that defines it", "carry it out in a variable");
      if (wants_variable && state != kVariable) broken(i, "is not a variable", "make one with `variable`");
      if (!wants_variable && state == kVariable) broken(i, "is a variable", "read it with `get`");
      if (opcode.operands[i] == '#' && !operand.is_constant()) broken(i, "is not a constant", "write a number");
    }
  }

  void check_ordering(const Instruction& instruction) {
    const Opcode& opcode = *instruction.opcode;
    const auto broken = [&](std::string_view what, const std::string& hint) {
      throw RuleError(strf("{} {}", opcode.name, what), hint, instruction.at);
    };
    const size_t position = opcode.operands.find('q');
    const uint8_t address = position == std::string::npos ? 0 : origin(instruction.operands[position]);
    if (opcode.effect == Opcode::kReadsConst && address != kFromConst)
      broken("reads through a pointer that is not const", "use load.global, or declare the parameter `const ptr`");
    if (opcode.effect == Opcode::kWritesGlobal && address == kFromConst)
      broken("writes through a const pointer", "declare the parameter `ptr`");
    if (instruction.is("grid.wait")) waited_ = true;
    if (waited_) return;
    if (opcode.effect == Opcode::kWritesGlobal) broken("writes before grid.wait", "move it after the wait");
    if (opcode.effect == Opcode::kReadsGlobal && address != kFromConst)
      broken("reads a pointer that is not const before grid.wait",
             "move it after the wait: earlier work may still write there");
  }

  const ThreadFunction& function_;
  std::vector<State> state_;
  std::vector<uint8_t> origins_;
  bool waited_ = false;
};

}  // namespace

void verify(const ThreadFunction& function) { Verifier(function).run(); }

}  // namespace kgen
