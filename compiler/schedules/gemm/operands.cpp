#include "compiler/schedules/gemm/operands.h"

#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"
#include "compiler/tiles/tiles.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;

Expr padded(const Expr& bytes) { return ceil_div(bytes, kUnit) * kUnit; }

/// Each thread writes one unit. With `transposes`, the units run down the value's columns.
void pack(const Case& c, NodeId id, DType type, bool transposes, const PlainMatrix& to) {
  Frame k(c, "pack", kThreads);
  const Shape& shape = k.node(id).shape;
  const Dim rows = transposes ? columns_of(shape) : rows_of(shape);
  const Dim columns = transposes ? rows_of(shape) : columns_of(shape);
  const int each = kUnit / info(type).bytes;
  const int width = transposes ? 1 : c.vector(columns, std::min(each, 8));
  const Expr items = Expr(rows) * (to.pitch / kUnit);
  const int64_t bound = c.bound(product(shape));
  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(ceil_div(items, kThreads), bound, [&](const Value& block) {
    const Value item = block.to(k.count(items, bound).type()) * kThreads + k.thread();
    k.when(item < k.count(items, bound), [&] {
      const Value units = k.narrow(to.pitch / kUnit);
      const Value row = (transposes ? item % k.narrow(rows) : item / units).to(Type::kU32);
      const Value unit = (transposes ? item / k.narrow(rows) : item % units).to(Type::kU32);
      Values all;
      for (int i = 0; i < each; i += width) {
        const Value column = unit * each + i;
        const Value last = min(column, k.narrow(columns) - width);
        for (const Value& x : k.read(id, transposes ? Index{last, row} : Index{row, last}, width, register_type(type)))
          all.push_back(select(column < k.narrow(columns), x, 0));
      }
      store_elements(k, c.lowering().features, type,
                     k.pointer(to.address).plus((row.to(Type::kU64) * units + unit) * kUnit, kUnit), all);
    });
  }));
}

}  // namespace

std::optional<DType> tensor_core_type(const Case& c, const Products& p) {
  using enum DType;
  if (!c.has(Feature::kMma)) return std::nullopt;
  const DType input = p.norm ? p.norm->type : c.kernel()[p.input].type;
  const auto all = [&](auto holds) { return std::ranges::all_of(p.matrices, holds); };
  const bool fast = all([](const Matrix& m) { return m.fast; });
  const bool wide = c.has(Feature::kWideMma);
  if (p.type != Type::kF32)
    return input == kI8 && all([](const Matrix& m) { return m.type == kI8; }) ? std::optional(kI8) : std::nullopt;
  // The tensor cores sum fp8 with fewer bits than f32 has.
  const bool has_fp8 = c.has(Feature::kFp8) || c.has(Feature::kWgmma);
  if (input == kF8e4m3 && fast && has_fp8 && all([](const Matrix& m) { return m.type == kF8e4m3; })) return kF8e4m3;
  const auto holds = [&](DType type) {
    return all([&](const Matrix& m) { return m.type == type || m.type == kF8e4m3 || (is_block(m.type) && m.fast); });
  };
  if (wide && (input == kBf16 || input == kF8e4m3) && holds(kBf16)) return kBf16;
  if ((input == kF16 || input == kF8e4m3 || fast) && holds(kF16)) return kF16;
  return wide && fast ? std::optional(kF32) : std::nullopt;
}

Operands::Operands(const Case& c, const Products& p, DType type) : case_(c), type_(type), linear_(p.linear) {
  const DType given = c.kernel()[p.input].type;
  const bool may_overflow = type == DType::kF16 && given != DType::kF16 && given != DType::kF8e4m3;
  input_ = p.norm || may_overflow ? scaled_input(p) : plain(p.input, false);
  // Only 16-bit elements can be transposed on their way to the tensor cores.
  const bool transposed = !p.linear && info(type).bytes == 2;
  for (const Matrix& matrix : p.matrices) {
    if (decodes(matrix) || weights_.contains(matrix.weight)) continue;
    (weights_[matrix.weight] = plain(matrix.weight, !p.linear && !transposed)).transposed = transposed;
  }
}

Operands::~Operands() {
  for (const Workspace::Slot& slot : slots_) case_.lowering().workspace.release(slot);
}

Expr Operands::take(const Expr& bytes) { return slots_.emplace_back(case_.lowering().workspace.take(bytes)).address; }

PlainMatrix Operands::plain(NodeId id, bool transposes) {
  const Node& node = case_.kernel()[id];
  const Dim rows = transposes ? columns_of(node.shape) : rows_of(node.shape);
  const Dim row_bytes = (transposes ? rows_of(node.shape) : columns_of(node.shape)) * Dim(info(type_).bytes);
  const Storage* storage = node.type == type_ && !transposes ? case_.dense_storage(id) : nullptr;
  if (storage && case_.vector(row_bytes, kUnit) == kUnit) return {storage->address, row_bytes, storage->is_const()};

  const Expr packs = storage ? negation(equal(Expr(row_bytes) % kUnit, 0)) : 1;
  PlainMatrix packed{take(packs * rows * padded(row_bytes)), padded(row_bytes)};
  pack(case_.where(packs), id, type_, transposes, packed);
  if (!packs.number()) packed.address = storage->address + packs * (packed.address - storage->address);
  return packed;
}

/// A block takes a row. A power of two brings its largest element to 2^14, so that f16 neither overflows nor loses
/// small ones; the factor undoes that, and holds the norm's.
PlainMatrix Operands::scaled_input(const Products& p) {
  const int size = info(type_).bytes;
  const PlainMatrix packed{take(Expr(p.tokens) * padded(Expr(p.depth) * size)), padded(Expr(p.depth) * size)};
  const Expr factors = *(factors_ = take(Expr(p.tokens) * 4));
  for (const Case& c : case_.by_alignment({p.depth})) {
    const int width = c.vector(p.depth, kUnit / size);
    const int64_t vectors = ceil_div(c.bound(p.depth), width);
    const auto team = static_cast<int>(vectors > 4096 ? kThreads
                                                      : std::bit_ceil<uint64_t>(std::max<int64_t>(
                                                            ceil_div(vectors, vectors > 1024 ? 4 : 2), kWarpSize)));
    Frame k(c, "pack_rows", team);
    k.release_next();
    k.prefetch_constants(p.step);
    k.await_previous();
    const Value depth = k.narrow(p.depth);
    const Address to =
        k.pointer(packed.address).plus(k.block().to(Type::kU64) * k.argument(packed.pitch, Type::kU64), kUnit);
    Var squares = k.variable(Value::f32(0));
    Row row(k, {width, team, vectors > 4096 ? 0 : static_cast<int>(ceil_div(vectors, team))}, Type::kF32, Value::u32(0),
            depth, [&](const Value& column) { return p.read_input(k, {k.block(), column}, width, squares); });
    Var top = k.variable(Value::f32(0));
    row.for_each([&](const Value&, const Values& x) {
      for (const Value& element : x) top = max(top, k.op("abs", {element}));
    });
    const Reducer both{
        .combine = [](const Values& a, const Values& b) { return Values{max(a[0], b[0]), a[1] + b[1]}; }};
    const Values totals = reduce_across(k, both, {top, squares}, team);
    const Value exponent = max(totals[0].as(Type::kU32) >> 23, 30) - 14;
    const Value inverse = ((254 - exponent) << 23).as(Type::kF32);
    row.for_each([&](const Value& column, Values x) {
      for (Value& element : x) element = element * inverse;
      store_elements(k, c.lowering().features, type_, to.plus(column.to(Type::kU64) * size, int64_t{width} * size), x);
    });
    k.when(width * size < kUnit ? (depth + k.thread()).to(Type::kU64) * size < k.argument(packed.pitch, Type::kU64)
                                : Value(false),
           [&] {
             store_elements(k, {}, type_, to.plus((depth + k.thread()).to(Type::kU64) * size, size),
                            {k.real(Type::kF32, 0)});
           });
    k.when(k.thread() == 0, [&] {
      const Value factor = (exponent << 23).as(Type::kF32);
      k.store(Space::kGlobal, k.pointer(factors).value + k.block().to(Type::kU64) * 4,
              {p.norm ? factor * p.norm_factor(k, totals[1]) : factor});
    });
    k.launch(p.tokens);
  }
  return packed;
}

}  // namespace kgen
