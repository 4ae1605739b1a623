#include "emit_ptx/llvm_text.h"

#include <bit>
#include <filesystem>
#include <map>

namespace kgen {
namespace {

std::string_view llvm_type(Type type) {
  if (is_float(type)) return is_wide(type) ? "double" : "float";
  return type == Type::kI1 ? "i1" : is_wide(type) ? "i64" : "i32";
}

std::string spell(const Operand& operand) {
  if (!operand.is_constant()) return strf("%v{}", operand.id);
  if (operand.type == Type::kI1) return operand.bits != 0 ? "true" : "false";
  if (is_float(operand.type)) return strf("0x{:016X}", std::bit_cast<uint64_t>(operand.as_real()));
  return strf("{}", is_wide(operand.type) ? static_cast<int64_t>(operand.bits) : static_cast<int32_t>(operand.bits));
}

std::string typed(const Operand& operand) { return strf("{} {}", llvm_type(operand.type), spell(operand)); }

const char* constraint(Type type) {
  if (is_float(type)) return is_wide(type) ? "d" : "f";
  return type == Type::kI1 ? "b" : is_wide(type) ? "l" : "r";
}

class FunctionWriter {
 public:
  /// `scope` is the function's node of debug metadata, or empty.
  FunctionWriter(Version ptx, std::string scope) : ptx_(ptx), scope_(std::move(scope)) {}

  std::string write(const ThreadFunction& function, const std::string& symbol) {
    region(function.body);
    std::string attributes = strf(R"("nvvm.maxntid"="{}")", join(function.entry.block, ","));
    if (function.resident_blocks > 0) attributes += strf(R"( "nvvm.minctasm"="{}")", function.resident_blocks);
    if (function.cluster > 1) attributes += strf(R"( "nvvm.cluster_dim"="{},1,1")", function.cluster);
    if (!scope_.empty()) attributes += " !dbg " + scope_;
    const std::string parameters = join(function.parameters, ", ", [&](const ThreadParameter& p) {
      if (!p.is_map()) return typed(p.value);
      variables_ += strf("{} = ptrtoint ptr %map{} to i64\n", spell(p.value), p.value.id);
      return strf(R"(ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %map{})", p.value.id);
    });
    return strf("define ptx_kernel void @{}({}) convergent nounwind {} {{\nentry:\n{}{}ret void\n}}\n\n", symbol,
                parameters, attributes, variables_, body_);
  }

 private:
  void region(const Region& instructions) {
    for (const Instruction& instruction : instructions) {
      serial_++;
      if (instruction.opcode->effect == Opcode::kControl) {
        control(instruction);
        continue;
      }
      const size_t start = body_.size();
      instruction.opcode->form.starts_with("ptx:") ? inline_ptx(instruction) : fill_form(instruction);
      if (!scope_.empty()) locate(start, instruction.line);
    }
  }

  /// Gives a source line to each statement from `start` on.
  void locate(size_t start, int line) {
    const std::vector<std::string> statements = split(body_.substr(start), "\n");
    body_.resize(start);
    for (const std::string& statement : statements)
      body_ += strf("{}, !dbg !DILocation(line: {}, scope: {})\n", statement, line, scope_);
  }

  void control(const Instruction& instruction) {
    const int n = serial_;
    const std::vector<Operand>& in = instruction.operands;
    if (instruction.is("if")) {
      body_ += strf("br {0}, label %then{1}, label %else{1}\nthen{1}:\n", typed(in[0]), n);
      region(instruction.regions[0]);
      body_ += strf("br label %end{0}\nelse{0}:\n", n);
      region(instruction.regions[1]);
      body_ += strf("br label %end{0}\nend{0}:\n", n);
    } else if (instruction.is("loop")) {
      body_ += strf("br label %loop{0}\nloop{0}:\n", n);
      loops_.push_back(n);
      region(instruction.regions[0]);
      loops_.pop_back();
      body_ += strf("br label %loop{0}\nend{0}:\n", n);
    } else if (instruction.is("break_if")) {
      body_ += strf("br {0}, label %end{1}, label %stay{2}\nstay{2}:\n", typed(in[0]), loops_.back(), n);
    } else if (instruction.is("variable")) {
      variables_ += strf("{} = alloca {}\n", spell(instruction.results[0]), llvm_type(in[0].type));
      body_ += strf("store {}, ptr {}\n", typed(in[0]), spell(instruction.results[0]));
    } else if (instruction.is("get")) {
      body_ += strf("{} = load {}, ptr {}\n", spell(instruction.results[0]), llvm_type(in[0].type), spell(in[0]));
    } else {
      body_ += strf("store {}, ptr {}\n", typed(in[1]), spell(in[0]));
    }
  }

  static Type generic_type(const Instruction& instruction) {
    const std::string letters = instruction.opcode->results + instruction.opcode->operands;
    const size_t at = letters.find_first_of("AVNBSUFWX");
    const size_t results = instruction.results.size();
    if (at == std::string::npos) return results > 0 ? instruction.results[0].type : Type::kU32;
    return at < results ? instruction.results[at].type : instruction.operands[at - results].type;
  }

  void fill_form(const Instruction& instruction) {
    const std::string& form = instruction.opcode->form;
    const Type type = generic_type(instruction);
    for (size_t i = 0; i < form.size(); i++) {
      if (form[i] != '$') {
        body_ += form[i];
        continue;
      }
      switch (const char key = form[++i]; key) {
        case 'r': body_ += spell(instruction.results[form[++i] - '0']); break;
        case 't': body_ += llvm_type(type); break;
        case 's': body_ += is_float(type) ? name_of(type) : llvm_type(type); break;
        default: body_ += key <= '9' ? spell(instruction.operands[key - '0']) : strf("%{}{}", key, serial_);
      }
    }
    body_ += '\n';
  }

  void inline_ptx(const Instruction& instruction) {
    const Opcode& opcode = *instruction.opcode;
    std::string text = opcode.form_for(ptx_).substr(4);
    std::ranges::replace(text, '%', '$');
    std::vector<std::string> constraints;
    std::vector<std::string> arguments;
    for (const Operand& result : instruction.results) constraints.push_back(strf("={}", constraint(result.type)));
    for (size_t i = 0; i < instruction.operands.size(); i++) {
      const Operand& operand = instruction.operands[i];
      const bool tied = opcode.in_place && i < instruction.results.size();
      constraints.push_back(tied ? std::to_string(i) : opcode.operands[i] == '#' ? "n" : constraint(operand.type));
      arguments.push_back(typed(operand));
      if (opcode.operands[i] != 's') continue;
      body_ += strf("%s{}.{} = add i32 ptrtoint (ptr addrspace(3) @shared to i32), {}\n", serial_, i, spell(operand));
      arguments.back() = strf("i32 %s{}.{}", serial_, i);
    }
    const bool pure = opcode.effect <= Opcode::kWarpWide;
    if (!pure) constraints.emplace_back("~{memory}");

    const std::vector<Operand>& results = instruction.results;
    std::string type = join(results, ", ", [](const Operand& r) { return std::string(llvm_type(r.type)); });
    type = results.empty() ? "void" : results.size() == 1 ? type : "{" + type + "}";
    if (!results.empty()) body_ += strf("{} = ", results.size() == 1 ? spell(results[0]) : strf("%a{}", serial_));
    body_ += strf("call {} asm {}\"{}\", \"{}\"({}) nounwind{}{}\n", type,
                  opcode.effect == Opcode::kPure ? "" : "sideeffect ", text, join(constraints, ","), join(arguments),
                  opcode.effect == Opcode::kPure ? " willreturn memory(none)" : " convergent",
                  opcode.effect == Opcode::kWarpWide ? " memory(inaccessiblemem: readwrite)" : "");
    for (size_t i = 0; i < results.size() && results.size() > 1; i++)
      body_ += strf("{} = extractvalue {} %a{}, {}\n", spell(results[i]), type, serial_, i);
  }

  Version ptx_;
  std::string scope_;
  std::string variables_;
  std::string body_;
  std::vector<int> loops_;
  int serial_ = 0;
};

/// The constant data that the kernels' instructions name.
std::string globals_of(std::span<const ThreadKernel> kernels) {
  std::map<std::string_view, std::span<const uint32_t>> used;
  for (const ThreadKernel& kernel : kernels) {
    for (const ThreadFunction& function : kernel.functions) {
      walk(function.body, [&](const Instruction& instruction) {
        if (!instruction.opcode->data.empty()) used[instruction.opcode->name] = instruction.opcode->data;
      });
    }
  }
  std::string text;
  for (const auto& [name, data] : used)
    text += strf("@{} = internal addrspace(1) constant [{} x i32] [{}], align 16\n\n", name, data.size(),
                 join(data, ", ", [](uint32_t word) { return strf("i32 {}", static_cast<int32_t>(word)); }));
  return text;
}

/// A profiler opens the file by this name, from any folder. A PTX string cannot hold a quote or a control character.
std::string debug_file(const ThreadKernel& kernel) {
  std::string name;
  for (const unsigned char byte : std::filesystem::absolute(kernel.source).lexically_normal().string())
    name += byte < ' ' || byte == '"' || byte == '\\' ? "_" : strf("\\{:02X}", byte);
  return strf(R"(!DIFile(filename: "{}", directory: ""))", name);
}

std::string debug_unit(const ThreadKernel& first) {
  return strf(
      "!llvm.module.flags = !{{!0}}\n!0 = !{{i32 2, !\"Debug Info Version\", i32 3}}\n!llvm.dbg.cu = !{{!1}}\n"
      "!1 = distinct !DICompileUnit(language: DW_LANG_C, file: {}, emissionKind: DebugDirectivesOnly)\n",
      debug_file(first));
}

std::string debug_scope(const std::string& node, const ThreadKernel& kernel, const std::string& symbol) {
  return strf(
      "{} = distinct !DISubprogram(name: \"{}\", file: {}, type: !DISubroutineType(types: !{{}}), "
      "spFlags: DISPFlagDefinition, unit: !1)\n",
      node, symbol, debug_file(kernel));
}

}  // namespace

std::string llvm_text(std::span<const ThreadKernel> kernels, Version ptx, bool line_info) {
  // All shared memory is dynamic, so one launch attribute covers sizes above 48 KiB too.
  std::string text = "@shared = external addrspace(3) global [0 x i8], align 1024\n\n";
  text += globals_of(kernels);
  if (line_info && !kernels.empty()) text += debug_unit(kernels[0]);
  int nodes = 2;
  for (const ThreadKernel& kernel : kernels) {
    for (const ThreadFunction& function : kernel.functions) {
      const std::string scope = line_info ? strf("!{}", nodes++) : "";
      text += FunctionWriter(ptx, scope).write(function, kernel.symbol(function));
      if (line_info) text += debug_scope(scope, kernel, kernel.symbol(function));
    }
  }
  return text;
}

}  // namespace kgen
