// The instructions of the tensor cores.
#include "ir/thread/opcode_rows.h"

namespace kgen {
namespace {

using enum Opcode::Effect;
using enum Feature;

/// Operands: the sums; A, as a descriptor or as four registers; B's descriptor; and 0 to drop the old sums. A
/// descriptor's low word is given. Its high word says that tiles are swizzled in groups of 8 rows of 128 bytes.
Opcode warpgroup_product(std::string_view type, int columns, bool from_registers, bool transposed) {
  const bool integer = type == "s8";
  const int depth = type == "tf32" ? 8 : type.ends_with("16") ? 16 : 32;
  const std::string sums(columns / 2, integer ? 'i' : 'f');
  int next = 0;
  const std::string results = registers(next, columns / 2);
  next = columns;
  const std::string first = from_registers ? registers(next, 4) : strf("%{}", next++);
  const auto descriptor = [](const char* name, const std::string& low) {
    return strf(".reg .b64 {0}; mov.b64 {0}, {{{1}, 0x40000040}}; ", name, low);
  };
  const std::string layouts = depth != 16 ? "" : strf("{}, {}", from_registers ? "" : ", 0", transposed ? 1 : 0);
  const std::string form = strf(
      "ptx:{{ {}{}.reg .pred add; setp.ne.u32 add, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, b, "
      "add{}{}; }}",
      from_registers ? "" : descriptor("a", first), descriptor("b", strf("%{}", next)), next + 1, columns, depth,
      integer ? "s32" : "f32", type, type, results, from_registers ? first : "a", integer ? "" : ", 1, 1", layouts);
  return {strf("wgmma.{}{}", type, transposed ? ".trans" : ""),
          sums,
          sums + std::string(from_registers ? 6 : 3, 'u'),
          form,
          kOrdered,
          kWgmma,
          true};
}

void add_warpgroups(Rows& rows) {
  for (const int columns : {8, 16, 32, 64, 80, 96, 128, 160, 176, 192, 224, 256}) {
    for (const char* type : {"f16", "bf16"})
      for (const bool from_registers : {false, true})
        for (const bool transposed : {false, true})
          rows.push_back(warpgroup_product(type, columns, from_registers, transposed));
    for (const char* type : {"tf32", "e4m3", "s8"}) rows.push_back(warpgroup_product(type, columns, false, false));
  }
  // A head of attention's values, and the tokens of a GEMM's tile, may be any multiple of 16.
  for (const int columns : {48, 112, 144, 208, 240})
    for (const char* type : {"f16", "bf16"})
      for (const bool of_attention : {false, true})
        rows.push_back(warpgroup_product(type, columns, of_attention, of_attention));
  append(rows, {
                   {"wgmma.fence", "", "", "ptx:wgmma.fence.sync.aligned;", kOrdered, kWgmma},
                   {"wgmma.commit", "", "", "ptx:wgmma.commit_group.sync.aligned;", kOrdered, kWgmma},
                   {"wgmma.wait", "", "#", "ptx:wgmma.wait_group.sync.aligned %0;", kOrdered, kWgmma},
                   {"registers.release", "", "#", "ptx:setmaxnreg.dec.sync.aligned.u32 %0;", kOrdered, kWgmma},
                   {"registers.claim", "", "#", "ptx:setmaxnreg.inc.sync.aligned.u32 %0;", kOrdered, kWgmma},
               });
}

}  // namespace

void add_tensor_cores(Rows& rows) {
  add_warpgroups(rows);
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
  mma("m16n8k32", "e4m3", "e4m3", 4, 2, 4, kFp8);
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

}  // namespace kgen
