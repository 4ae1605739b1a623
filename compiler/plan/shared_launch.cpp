#include "compiler/plan/shared_launch.h"

#include <algorithm>

#include "ir/thread/builder.h"

namespace kgen {
namespace {

/// A slight step gets at most one SM of this many.
constexpr int kSlightShare = 4;

/// A function with its launch, outside any kernel.
struct Part {
  ThreadFunction function;
  Launch launch;
  LaunchNote note;
};

std::vector<Part> parts_of(const LoweredKernel& built) {
  std::vector<Part> parts;
  for (size_t i = 0; i < built.kernel.launches.size(); i++) {
    const Launch& launch = built.kernel.launches[i];
    parts.push_back({.function = built.kernel.functions[launch.entry], .launch = launch, .note = built.notes[i]});
    // The kernel that it joins gives it another number.
    std::string& name = parts.back().function.entry.name;
    name.resize(name.rfind('_'));
  }
  return parts;
}

bool can_join(const Part& a, const Part& b) {
  const auto is_plain = [](const Part& part) { return part.function.cluster == 1 && part.launch.maps.empty(); };
  return is_plain(a) && is_plain(b) && a.launch.when == b.launch.when &&
         a.launch.arguments.size() + b.launch.arguments.size() < kMaxLaunchArguments;
}

/// Schedules size their grids by the count of SMs, so a launch that is told of fewer leaves the others free.
void limit_sms(Launch& launch, const Expr& sms) {
  const auto replace = [&](Expr& expr) {
    std::vector<Expr::Term> terms;
    for (const Expr::Term& term : expr.terms()) {
      if (term.op == Expr::kName && term.name == kSmCountName) {
        terms.insert(terms.end(), sms.terms().begin(), sms.terms().end());
      } else {
        terms.push_back(term);
      }
    }
    expr = Expr::from_terms(std::move(terms)).value();
  };
  replace(launch.grid[0]);
  std::ranges::for_each(launch.arguments, replace);
}

/// Copies a function's code into another, where it has some of the blocks and perhaps not all of the threads.
class Transplant {
 public:
  Transplant(Builder& k, const ThreadFunction& function) : k_(k), function_(function), values_(function.value_count) {
    for (const ThreadParameter& p : function.parameters) values_[p.value.id] = k.parameter(p.value.type, p.kind);
  }

  void run(const Value& block, const Value& blocks) {
    block_ = block;
    blocks_ = blocks;
    const int threads = function_.entry.threads();
    k_.when(
        threads == k_.threads() ? Value(true) : k_.thread() < threads, [&] { copy(function_.body); },
        [&] {
          if (function_.entry.dependent) k_.run("grid.wait");
        });
  }

 private:
  void copy(const Region& region) {
    for (const Instruction& instruction : region) {
      k_.set_line(instruction.line);
      const Values results = copy(instruction);
      for (size_t i = 0; i < results.size(); i++) values_[instruction.results[i].id] = results[i];
    }
  }

  Values copy(const Instruction& instruction) {
    if (instruction.is("block.x")) return {block_};
    if (instruction.is("blocks.x")) return {blocks_};
    if (instruction.is("barrier")) return k_.emit("barrier.group", {0, function_.entry.threads()});
    Values operands;
    for (const Operand& operand : instruction.operands)
      operands.push_back(operand.is_constant() ? Value(&k_, operand) : values_[operand.id]);
    if (instruction.is("if")) {
      k_.when(operands[0], [&] { copy(instruction.regions[0]); }, [&] { copy(instruction.regions[1]); });
      return {};
    }
    if (instruction.is("loop")) {
      k_.repeat([&] { copy(instruction.regions[0]); });
      return {};
    }
    std::vector<Type> types(instruction.results.size());
    std::ranges::transform(instruction.results, types.begin(), &Operand::type);
    return k_.emit(instruction.opcode->name, operands, types);
  }

  Builder& k_;
  const ThreadFunction& function_;
  Values values_;  ///< By their numbers in `function_`.
  Value block_, blocks_;
};

ThreadFunction joined_function(const ThreadFunction& a, const ThreadFunction& b) {
  Builder k(strf("{}_beside_{}", a.entry.name, b.entry.name), std::max(a.entry.threads(), b.entry.threads()));
  Transplant first(k, a);
  Transplant second(k, b);
  const Value first_blocks = k.parameter(Type::kU32);
  k.when(
      k.block() < first_blocks, [&] { first.run(k.block(), first_blocks); },
      [&] { second.run(k.block() - first_blocks, k.blocks() - first_blocks); });
  ThreadFunction& function = k.function();
  function.entry.shared_bytes = std::max(a.entry.shared_bytes, b.entry.shared_bytes);
  function.entry.dependent = a.entry.dependent;
  // The bound on the registers holds for all threads, so only that of the larger block is known to suit both.
  function.resident_blocks = a.entry.threads() > b.entry.threads() ? a.resident_blocks : b.resident_blocks;
  return std::move(function);
}

Part joined(Part slight, Part partner) {
  const Expr sms = Expr::named(kSmCountName);
  limit_sms(slight.launch, ceil_div(sms, kSlightShare));
  const Expr slight_blocks = slight.launch.grid[0];
  limit_sms(partner.launch, max(sms - min(slight_blocks, ceil_div(sms, kSlightShare)), 1));

  Part both{
      .function = joined_function(slight.function, partner.function), .launch = slight.launch, .note = partner.note};
  std::vector<Expr>& arguments = both.launch.arguments;
  arguments.insert(arguments.end(), partner.launch.arguments.begin(), partner.launch.arguments.end());
  arguments.push_back(slight_blocks);
  both.launch.grid[0] = slight_blocks + partner.launch.grid[0];
  if (slight.launch.reserved_bytes == Expr(0)) both.launch.reserved_bytes = partner.launch.reserved_bytes;
  both.note.lines.merge(slight.note.lines);
  both.note.bytes = both.note.bytes + slight.note.bytes;
  both.note.workspace_bytes = both.note.workspace_bytes + slight.note.workspace_bytes;
  return both;
}

}  // namespace

void add_side_by_side(LoweredKernel& output, const LoweredKernel& slight, const LoweredKernel& partner) {
  std::vector<Part> parts = parts_of(slight);
  std::vector<Part> others = parts_of(partner);
  if (parts.size() == 1 && others.size() == 1 && can_join(parts[0], others[0])) {
    parts[0] = joined(std::move(parts[0]), std::move(others[0]));
  } else {
    std::ranges::move(others, std::back_inserter(parts));
  }
  for (Part& part : parts) {
    output.current = std::move(part.note);
    output.add(std::move(part.function), std::move(part.launch));
  }
}

}  // namespace kgen
