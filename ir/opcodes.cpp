// The instructions of the thread IR. `Opcode` in thread.h explains the letters and the forms.
#include <map>

#include "ir/thread.h"

namespace kgen {
namespace {

using enum Opcode::Effect;
using enum Feature;
using Rows = std::vector<Opcode>;

void append(Rows& rows, std::initializer_list<Opcode> more) { rows.insert(rows.end(), more); }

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
  append(rows, {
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
                   {"prefetch", "", "q", "ptx:prefetch.global.L2 [%0];", kReadsGlobal},
                   {"fence", "", "", "ptx:membar.gl;", kOrdered},
               });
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
          {"barrier", "", "", "ptx:bar.sync 0;", kOrdered},
          {"barrier.warp", "", "", "ptx:bar.warp.sync -1;", kOrdered, kWarpSync},
          {"barrier.group", "", "##", "ptx:bar.sync %0, %1;", kOrdered},
          {"grid.wait", "", "", "ptx:griddepcontrol.wait;", kOrdered, kDependentLaunch},
          {"grid.release", "", "", "ptx:griddepcontrol.launch_dependents;", kOrdered, kDependentLaunch},
      });
}

void add_asynchronous_copies(Rows& rows) {
  append(
      rows,
      {
          {"copy.async", "", "squ", "ptx:cp.async.cg.shared.global [%0], [%1], 16, %2;", kReadsGlobal, kAsyncCopy},
          {"copy.commit", "", "", "ptx:cp.async.commit_group;", kOrdered, kAsyncCopy},
          {"copy.wait", "", "#", "ptx:cp.async.wait_group %0;", kOrdered, kAsyncCopy},
          {"copy.bulk", "", "squs",
           "ptx:cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", kReadsGlobal,
           kBulkCopy},
          // Weights that are read once must not push activations out of L2.
          {"copy.bulk.once", "", "squs",
           "ptx:{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
           "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
           "policy; }",
           kReadsGlobal, kBulkCopy},
          {"fence.async", "", "", "ptx:fence.proxy.async.shared::cta;", kOrdered, kBulkCopy},
          {"mbarrier.init", "", "su", "ptx:mbarrier.init.shared::cta.b64 [%0], %1;", kOrdered, kBulkCopy},
          {"mbarrier.arrive", "", "s", "ptx:mbarrier.arrive.shared::cta.b64 _, [%0];", kOrdered, kBulkCopy},
          {"mbarrier.expect", "", "su", "ptx:mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", kOrdered,
           kBulkCopy},
          {"mbarrier.wait", "", "su",
           "ptx:{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }",
           kOrdered, kBulkCopy},
      });
}

/// "{%2, %3}" for two registers, counting on from `next`.
std::string registers(int& next, int count) {
  std::string list;
  for (int i = 0; i < count; i++) list += strf("{}%{}", i == 0 ? "" : ", ", next++);
  return "{" + list + "}";
}

void add_tensor_cores(Rows& rows) {
  const auto mma = [&](const char* shape, const char* a, const char* b, int a_count, int b_count, int c_count,
                       Feature feature) {
    const bool integer = std::string_view(b) == "s8";
    const std::string sums(c_count, integer ? 'i' : 'f');
    int next = 0;
    std::string form = strf("ptx:mma.sync.aligned.{0}.row.col.{1}.{2}.{3}.{1} ", shape, integer ? "s32" : "f32", a, b);
    for (const int count : {c_count, a_count, b_count}) form += registers(next, count) + ", ";
    form += registers(next, c_count) + ";";
    rows.push_back(
        {strf("mma.{}.{}", shape, a), sums, std::string(a_count + b_count, 'u') + sums, form, kWarpWide, feature});
  };
  mma("m16n8k8", "f16", "f16", 2, 1, 4, kMma);
  mma("m16n8k8", "tf32", "tf32", 4, 2, 4, kWideMma);
  for (const char* type : {"f16", "bf16"}) mma("m16n8k16", type, type, 4, 2, 4, kWideMma);
  for (const char* type : {"s8", "u8"}) {
    mma("m8n8k16", type, "s8", 1, 1, 2, kMma);
    mma("m16n8k16", type, "s8", 2, 1, 4, kWideMma);
    mma("m16n8k32", type, "s8", 4, 2, 4, kWideMma);
  }
  for (const char* transposed : {"", ".trans"}) {
    for (const int count : {1, 2, 4}) {
      int next = 0;
      const std::string results = registers(next, count);
      rows.push_back(
          {strf("ldmatrix{}", transposed), std::string(count, 'u'), "s",
           strf("ptx:ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [%{}];", count, transposed, results, next),
           kOrdered, kMma});
    }
  }
}

const std::map<std::string, Rows, std::less<>>& table() {
  static const auto kTable = [] {
    Rows rows;
    for (const auto add : {add_control, add_arithmetic, add_conversions, add_memory, add_synchronisation,
                           add_asynchronous_copies, add_tensor_cores})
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
