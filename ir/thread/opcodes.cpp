// The instructions of the thread IR. `Opcode` in thread.h explains the letters and the forms.
#include <map>

#include "ir/grids.h"
#include "ir/thread/opcode_rows.h"

namespace kgen {
namespace {

using enum Opcode::Effect;
using enum Feature;

void add_control(Rows& rows) {
  append(rows, {
                   {"if", "", "p", "", kControl},
                   {"loop", "", "", "", kControl},
                   {"break_if", "", "p", "", kControl},
                   {"variable", "A", "A", "", kControl},
                   {"get", "A", "A", "", kControl},
                   {"set", "", "AA", "", kControl},
               });
  for (const char* axis : {"x", "y", "z"})
    for (const auto& [name, ptx] : {std::pair{"thread", "tid"}, {"block", "ctaid"}, {"blocks", "nctaid"}})
      rows.push_back(
          {strf("{}.{}", name, axis), "u", "", strf("$r0 = call i32 @llvm.nvvm.read.ptx.sreg.{}.{}()", ptx, axis)});
}

void add_arithmetic(Rows& rows) {
  const auto binary = [&](const char* name, char letter, const std::string& llvm) {
    rows.push_back({name, {letter}, {letter, letter}, "$r0 = " + llvm + " $t $0, $1"});
  };
  const auto intrinsic = [&](const char* name, char letter, size_t count, const char* llvm) {
    std::string arguments = "$t $0";
    for (size_t i = 1; i < count; i++) arguments += strf(", $t ${}", i);
    rows.push_back(
        {name, {letter}, std::string(count, letter), strf("$r0 = call $t @llvm.{}.$s({})", llvm, arguments)});
  };
  for (const char* name : {"add", "sub", "mul"}) binary(name, 'N', name), binary(name, 'F', strf("f{}", name));
  for (const char* name : {"div", "rem"}) binary(name, 'S', strf("s{}", name)), binary(name, 'U', strf("u{}", name));
  for (const char* name : {"and", "or", "xor"}) binary(name, 'B', name);
  binary("div", 'F', "fdiv");
  binary("shl", 'N', "shl");
  binary("shr", 'S', "ashr");
  binary("shr", 'U', "lshr");
  intrinsic("min", 'S', 2, "smin");
  intrinsic("min", 'U', 2, "umin");
  intrinsic("min", 'F', 2, "minnum");
  intrinsic("max", 'S', 2, "smax");
  intrinsic("max", 'U', 2, "umax");
  intrinsic("max", 'F', 2, "maxnum");
  intrinsic("fma", 'F', 3, "fma");
  intrinsic("abs", 'F', 1, "fabs");
  intrinsic("sqrt", 'F', 1, "sqrt");
  intrinsic("round", 'F', 1, "rint");
  intrinsic("trunc", 'F', 1, "trunc");
  intrinsic("popcount", 'u', 1, "ctpop");
  for (const char* name : {"lt", "le", "gt", "ge"})
    append(rows, {{name, "p", "SS", strf("$r0 = icmp s{} $t $0, $1", name)},
                  {name, "p", "UU", strf("$r0 = icmp u{} $t $0, $1", name)},
                  {name, "p", "FF", strf("$r0 = fcmp o{} $t $0, $1", name)}});
  for (const char* name : {"ex2", "rcp", "rsqrt", "sin", "cos"})
    rows.push_back({strf("{}.approx", name), "f", "f", strf("ptx:{}.approx.ftz.f32 %0, %1;", name)});
  append(
      rows,
      {
          {"eq", "p", "BB", "$r0 = icmp eq $t $0, $1"},
          {"ne", "p", "BB", "$r0 = icmp ne $t $0, $1"},
          {"eq", "p", "FF", "$r0 = fcmp oeq $t $0, $1"},
          {"ne", "p", "FF", "$r0 = fcmp une $t $0, $1"},
          {"neg", "F", "F", "$r0 = fneg $t $0"},
          {"select", "A", "pAA", "$r0 = select i1 $0, $t $1, $t $2"},
          {"permute", "u", "uuu", "$r0 = call i32 @llvm.nvvm.prmt(i32 $0, i32 $1, i32 $2)"},
          {"funnel", "u", "uuu", "$r0 = call i32 @llvm.fshr.i32(i32 $1, i32 $0, i32 $2)"},
          {"dp4a.s8", "i", "uui", "ptx:dp4a.s32.s32 %0, %1, %2, %3;", kPure, kDp4a},
          {"dp4a.u8", "i", "uui", "ptx:dp4a.u32.s32 %0, %1, %2, %3;", kPure, kDp4a},
          {"fma.f16x2", "u", "uuu", "ptx:fma.rn.f16x2 %0, %1, %2, %3;"},
          {"fma.bf16x2", "u", "uuu", "ptx:fma.rn.bf16x2 %0, %1, %2, %3;", kPure, kBf16},
          // One half of a register in both halves, in a form that the assembler folds into the next instruction.
          {"spread.low", "u", "u", "ptx:{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low}; }"},
          {"spread.high", "u", "u", "ptx:{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high}; }"},
      });
}

void add_conversions(Rows& rows) {
  struct Form {
    char letter;
    Type type;
    const char* llvm;
    int bits;
  };
  constexpr auto kForms = std::to_array<Form>({{'p', Type::kI1, "i1", 1},
                                               {'i', Type::kI32, "i32", 32},
                                               {'u', Type::kU32, "i32", 32},
                                               {'l', Type::kI64, "i64", 64},
                                               {'q', Type::kU64, "i64", 64},
                                               {'f', Type::kF32, "float", 32},
                                               {'d', Type::kF64, "double", 64}});
  for (const Form& to : std::span(kForms).subspan(1)) {
    for (const Form& from : kForms) {
      const auto form = [&](const char* verb) { return strf("$r0 = {} {} $0 to {}", verb, from.llvm, to.llvm); };
      const char* resize = to.bits == from.bits  ? "bitcast"
                           : is_float(to.type)   ? (to.bits > from.bits ? "fpext" : "fptrunc")
                           : to.bits < from.bits ? "trunc"
                                                 : (is_signed(from.type) ? "sext" : "zext");
      // PTX's conversion to an integer saturates, where LLVM's would be undefined.
      const std::string convert = is_float(to.type) == is_float(from.type) ? form(resize)
                                  : is_float(to.type) ? form(is_signed(from.type) ? "sitofp" : "uitofp")
                                                      : strf("ptx:cvt.rzi.{}{}.f{} %0, %1;",
                                                             is_signed(to.type) ? 's' : 'u', to.bits, from.bits);
      rows.push_back({"convert", {to.letter}, {from.letter}, convert});
      if (to.bits == from.bits) rows.push_back({"bitcast", {to.letter}, {from.letter}, form("bitcast")});
    }
  }
  append(
      rows,
      {
          {"from_f16", "f", "u", "$a = trunc i32 $0 to i16\n$b = bitcast i16 $a to half\n$r0 = fpext half $b to float"},
          {"to_f16", "u", "F", "$a = fptrunc $t $0 to half\n$b = bitcast half $a to i16\n$r0 = zext i16 $b to i32"},
          {"to_f16x2", "u", "ff", "ptx:cvt.rn.f16x2.f32 %0, %2, %1;", kPure, kBf16},
          {"to_bf16x2", "u", "ff", "ptx:cvt.rn.bf16x2.f32 %0, %2, %1;", kPure, kBf16},
          {"to_tf32", "u", "f", "ptx:cvt.rna.tf32.f32 %0, %1;", kPure, kWideMma},
      });
}

struct Space {
  std::string name;
  std::string address;  ///< The operand's letter.
  std::string pointer;  ///< Its LLVM type.
  std::string to_pointer;
  Opcode::Effect reading;
  Opcode::Effect writing;
};

void add_accesses(Rows& rows, const Space& space) {
  const std::string at = strf("{} $a, align", space.pointer);
  const std::string tag = space.reading == kReadsConst ? ", !invariant.load !{}" : "";
  const auto add = [&](const std::string& suffix, const std::string& letters, const std::string& load,
                       const std::string& store) {
    rows.push_back({"load." + space.name + suffix, letters, space.address, space.to_pointer + load, space.reading});
    if (space.reading != kReadsConst && !store.empty())
      rows.push_back(
          {"store." + space.name + suffix, "", space.address + letters, space.to_pointer + store, space.writing});
  };
  for (const auto& [letter, size] : {std::pair{'W', 4}, {'X', 8}}) {
    add("", {letter}, strf("$r0 = load $t, {} {}{}", at, size, tag), strf("store $t $1, {} {}", at, size));
    for (int count = 2; count * size <= 16; count *= 2) {
      const std::string vector = strf("<{} x $t>", count);
      std::string load = strf("$b = load {}, {} {}{}", vector, at, count * size, tag);
      std::string store;
      std::string built = "poison";
      for (int i = 0; i < count; i++) {
        const std::string next = strf("${}", static_cast<char>('b' + i));
        load += strf("\n$r{} = extractelement {} $b, i32 {}", i, vector, i);
        store += strf("{} = insertelement {} {}, $t ${}, i32 {}\n", next, vector, built, i + 1, i);
        built = next;
      }
      add("", std::string(count, letter), load, store + strf("store {} {}, {} {}", vector, built, at, count * size));
    }
  }
  for (const int bits : {8, 16}) {
    const std::string load = strf("$b = load i{}, {} {}{}\n$r0 = ", bits, at, bits / 8, tag);
    add(strf(".u{}", bits), "u", load + strf("zext i{} $b to i32", bits),
        strf("$b = trunc i32 $1 to i{0}\nstore i{0} $b, {1} {2}", bits, at, bits / 8));
    add(strf(".s{}", bits), "i", load + strf("sext i{} $b to i32", bits), "");
  }
}

void add_atomics(Rows& rows, const Space& space) {
  const auto add = [&](const char* name, char letter, const char* llvm) {
    rows.push_back({strf("atomic.{}.{}", name, space.name),
                    {letter},
                    space.address + letter,
                    space.to_pointer + strf("$r0 = atomicrmw {} {} $a, $t $1 monotonic", llvm, space.pointer),
                    space.writing});
  };
  for (const char* name : {"add", "and", "or", "xor"}) add(name, 'N', name);
  add("exchange", 'N', "xchg");
  add("min", 'S', "min");
  add("min", 'U', "umin");
  add("max", 'S', "max");
  add("max", 'U', "umax");
  rows.push_back({"atomic.cas." + space.name, "u", space.address + "uu",
                  strf("ptx:atom.{}.cas.b32 %0, [%1], %2, %3;", space.name), space.writing});
}

void add_memory(Rows& rows) {
  const Space global{"global",     "q",          "ptr addrspace(1)", "$a = inttoptr i64 $0 to ptr addrspace(1)\n",
                     kReadsGlobal, kWritesGlobal};
  const Space shared{"shared", "s",     "ptr addrspace(3)", "$a = getelementptr i8, ptr addrspace(3) @shared, i32 $0\n",
                     kOrdered, kOrdered};
  Space constant = global;
  constant.name = "const";
  constant.reading = kReadsConst;
  for (const Space& space : {global, shared, constant}) add_accesses(rows, space);
  for (const Space& space : {global, shared}) add_atomics(rows, space);
  append(rows, {
                   {"load.volatile", "u", "q", "ptx:ld.volatile.global.b32 %0, [%1];", kReadsGlobal},
                   {"prefetch", "", "q", "ptx:prefetch.global.L2 [%0];", kOrdered},
                   {"fence", "", "", "ptx:membar.gl;", kOrdered},
                   {"shared.address", "u", "s", "$r0 = add i32 ptrtoint (ptr addrspace(3) @shared to i32), $0"},
               });
}

void add_codebooks(Rows& rows) {
  for (const Grid& grid : all_grids()) {
    const std::string name = strf("codebook_{}", grid.name);
    rows.push_back({.name = name,
                    .results = "q",
                    .form = strf("$r0 = ptrtoint ptr addrspace(1) @{} to i64", name),
                    .data = grid.entries});
  }
}

void add_synchronisation(Rows& rows) {
  for (const auto& [name, mode, clamp] :
       {std::tuple{"xor", "bfly", 31}, {"from", "idx", 31}, {"down", "down", 31}, {"up", "up", 0}})
    rows.push_back({strf("shuffle.{}", name), "W", "Wu", strf("ptx:shfl.sync.{}.b32 %0, %1, %2, {}, -1;", mode, clamp),
                    kWarpWide, kWarpSync});
  append(
      rows,
      {
          {"vote.any", "p", "p", "$r0 = call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 $0)", kWarpWide, kWarpSync},
          {"vote.all", "p", "p", "$r0 = call i1 @llvm.nvvm.vote.all.sync(i32 -1, i1 $0)", kWarpWide, kWarpSync},
          {"vote.ballot", "u", "p", "$r0 = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 $0)", kWarpWide, kWarpSync},
          // Keeps LLVM from moving the arithmetic on either side of it across a barrier, a fence or a wait.
          {"pin", "W", "W", "ptx:", kOrdered, kBase, true},
          {"barrier", "", "", "ptx:bar.sync 0;", kOrdered},
          {"barrier.warp", "", "", "ptx:bar.warp.sync -1;", kOrdered, kWarpSync},
          {"barrier.group", "", "u#", "ptx:bar.sync %0, %1;", kOrdered},
          {"barrier.arrive", "", "u#", "ptx:bar.arrive %0, %1;", kOrdered},
          {"grid.wait", "", "", "ptx:griddepcontrol.wait;", kOrdered, kDependentLaunch},
          {"grid.release", "", "", "ptx:griddepcontrol.launch_dependents;", kOrdered, kDependentLaunch},
      });
}

void add_clocks(Rows& rows) {
  append(rows, {
                   {"clock.nanoseconds", "q", "", "$r0 = call i64 @llvm.nvvm.read.ptx.sreg.globaltimer()", kOrdered},
                   {"clock.cycles", "q", "", "$r0 = call i64 @llvm.nvvm.read.ptx.sreg.clock64()", kOrdered},
                   // These two only tell an instrumented build where to take a timestamp.
                   {"phase.stream", "", "", "ptx:", kOrdered},
                   {"phase.epilogue", "", "", "ptx:", kOrdered},
               });
}

const std::map<std::string, Rows, std::less<>>& table() {
  static const auto kTable = [] {
    Rows rows;
    for (const auto add : {add_control, add_arithmetic, add_conversions, add_memory, add_codebooks, add_synchronisation,
                           add_clocks, add_asynchronous_copies, add_tensor_cores})
      add(rows);
    std::map<std::string, Rows, std::less<>> by_name;
    for (const Opcode& row : rows) by_name[row.name].push_back(row);
    return by_name;
  }();
  return kTable;
}

}  // namespace

std::span<const Opcode> find_opcodes(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? std::span<const Opcode>() : found->second;
}

std::vector<std::string> opcode_names() {
  std::vector<std::string> names;
  for (const auto& entry : table()) names.push_back(entry.first);
  return names;
}

}  // namespace kgen
