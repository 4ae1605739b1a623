#include "compiler/schedules/gemm/operands.h"

#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"
#include "compiler/tiles/tiles.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;

Expr padded(const Expr& bytes) { return ceil_div(bytes, kUnit) * kUnit; }

/// A matrix that is to be packed.
struct Unpacked {
  Dim rows, columns;
  bool transposes = false;  ///< Neighbouring rows, and not columns, are neighbours in memory.
  std::function<Values(Frame&, const Index&, int count)> read;
};

/// Each thread writes one unit.
void pack(const Case& c, const Unpacked& from, DType type, const PlainMatrix& to) {
  Frame k(c, "pack", kThreads);
  const int each = kUnit / info(type).bytes;
  const int width = from.transposes ? 1 : c.vector(from.columns, std::min(each, 8));
  const Expr items = Expr(from.rows) * (to.pitch / kUnit);
  const int64_t bound = c.bound(from.rows * from.columns);
  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(ceil_div(items, kThreads), bound, [&](const Value& block) {
    const Value item = block.to(k.count(items, bound).type()) * kThreads + k.thread();
    k.when(item < k.count(items, bound), [&] {
      const Value units = k.narrow(to.pitch / kUnit);
      const Value row = (from.transposes ? item % k.narrow(from.rows) : item / units).to(Type::kU32);
      const Value unit = (from.transposes ? item / k.narrow(from.rows) : item % units).to(Type::kU32);
      Values all;
      for (int i = 0; i < each; i += width) {
        const Value column = unit * each + i;
        for (const Value& x : from.read(k, {row, min(column, k.narrow(from.columns) - width)}, width))
          all.push_back(select(column < k.narrow(from.columns), x.to(register_type(type)), 0));
      }
      store_elements(k, c.lowering().features, type,
                     k.pointer(to.address).plus((row.to(Type::kU64) * units + unit) * kUnit, kUnit), all);
    });
  }));
}

/// With `transposes`, each matrix of a stack is transposed by itself.
Unpacked source_of(const Node& node, NodeId id, bool transposes) {
  if (!transposes)
    return {.rows = rows_of(node.shape),
            .columns = columns_of(node.shape),
            .read = [id](Frame& k, const Index& at, int count) { return k.read(id, at, count); }};
  const Dim height = node.shape[node.shape.size() - 2];
  const Dim width = node.shape.back();
  const Dim matrices = product(leading(node.shape, 2));
  return {.rows = matrices * width, .columns = height, .transposes = true, .read = [=](Frame& k, const Index& at, int) {
            if (matrices == Dim(1)) return k.read(id, {at.column, at.row}, 1);
            return k.read(id, {at.row / k.narrow(width) * k.narrow(height) + at.column, at.row % k.narrow(width)}, 1);
          }};
}

}  // namespace

std::optional<DType> tensor_core_type(const Case& c, const Products& p) {
  using enum DType;
  if (!c.has(Feature::kMma)) return std::nullopt;
  const DType input = c.kernel()[p.input].type;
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

Operands::Operands(const Case& c, const Products& p, Rows rows)
    : case_(c), p_(p), type_(tensor_core_type(c, p).value()), order_(c, p) {
  const DType given = c.kernel()[p.input].type;
  const bool may_overflow = type_ == DType::kF16 && given != DType::kF16 && given != DType::kF8e4m3;
  if (p.scales() || may_overflow) {
    input_ = scaled_input();
  } else {
    // Only a tile copy rounds f32 to TF32.
    gathers_ = order_.is_sorted() && rows == Rows::kMayGather && type_ != DType::kF32;
    input_ = order_.is_sorted() && !gathers_ ? sorted_input() : plain(p.input, false);
  }
  // Only 16-bit elements can be transposed on their way to the tensor cores.
  const bool transposed = !p.linear && info(type_).bytes == 2;
  for (const Matrix& matrix : p.matrices) {
    if (decodes(matrix) || weights_.contains(matrix.weight)) continue;
    (weights_[matrix.weight] = plain(matrix.weight, !p.linear && !transposed)).transposed = transposed;
  }
}

Operands::~Operands() {
  for (const Workspace::Slot& slot : slots_) case_.lowering().workspace.release(slot);
}

Expr Operands::take(const Expr& bytes) { return slots_.emplace_back(case_.lowering().workspace.take(bytes)).address; }

Dim Operands::input_rows() const { return order_.is_sorted() ? p_.tokens : rows_of(case_.kernel()[p_.input].shape); }

Value Operands::input_row(Frame& k, const Value& place) const {
  return order_.is_sorted() ? place : p_.input_row(k, place).to(Type::kU32);
}

/// From a row of the packed input to that of the value.
Value Operands::source_row(Frame& k, const Value& row) const {
  return order_.is_sorted() ? p_.input_row(k, order_.token_at(k, row)) : row;
}

PlainMatrix Operands::sorted_input() {
  const Expr pitch = padded(Expr(p_.depth) * info(type_).bytes);
  const PlainMatrix packed{.address = take(Expr(p_.tokens) * pitch), .pitch = pitch};
  const auto read = [&](Frame& k, const Index& at, int count) {
    return k.read(p_.input, {source_row(k, at.row), at.column}, count);
  };
  pack(case_, {.rows = p_.tokens, .columns = p_.depth, .read = read}, type_, packed);
  return packed;
}

PlainMatrix Operands::plain(NodeId id, bool transposes) {
  const Node& node = case_.kernel()[id];
  const Unpacked source = source_of(node, id, transposes);
  const Dim row_bytes = source.columns * Dim(info(type_).bytes);
  const std::optional<Storage> storage = node.type == type_ && !transposes ? case_.dense_storage(id) : std::nullopt;
  if (storage && case_.vector(row_bytes, kUnit) == kUnit) return {storage->address, row_bytes, storage->is_const()};

  const Expr packs = storage ? negation(equal(Expr(row_bytes) % kUnit, 0)) : 1;
  PlainMatrix packed{take(packs * source.rows * padded(row_bytes)), padded(row_bytes)};
  pack(case_.where(packs), source, type_, packed);
  if (!packs.number()) packed.address = storage->address + packs * (packed.address - storage->address);
  return packed;
}

/// A block takes a row. A power of two brings its largest element to 2^14, so that f16 neither overflows nor loses
/// small ones; the factor undoes that, and holds the input's own scale.
PlainMatrix Operands::scaled_input() {
  const int size = info(type_).bytes;
  const PlainMatrix packed{take(Expr(input_rows()) * padded(Expr(p_.depth) * size)), padded(Expr(p_.depth) * size)};
  const Expr factors = *(factors_ = take(Expr(input_rows()) * 4));
  for (const Case& c : case_.by_alignment({p_.depth})) {
    const int width = c.vector(p_.depth, kUnit / size);
    const int64_t vectors = ceil_div(c.bound(p_.depth), width);
    const auto team = static_cast<int>(vectors > 4096 ? kThreads
                                                      : std::bit_ceil<uint64_t>(std::max<int64_t>(
                                                            ceil_div(vectors, vectors > 1024 ? 4 : 2), kWarpSize)));
    Frame k(c, "pack_rows", team);
    k.release_next();
    k.prefetch_constants(p_.step);
    k.await_previous();
    const Value depth = k.narrow(p_.depth);
    const Address to =
        k.pointer(packed.address).plus(k.block().to(Type::kU64) * k.argument(packed.pitch, Type::kU64), kUnit);
    Var statistic = k.variable(Value::f32(0));
    const Value from = source_row(k, k.block());
    const int held = vectors > 4096 ? 0 : static_cast<int>(ceil_div(vectors, team));
    Row row(k, {.width = width, .team = team, .vectors = held}, from, Value::u32(0), depth);
    const Row::Source input =
        row.source(Type::kF32, [&](const Index& at) { return p_.read_input(k, at, width, statistic); });
    Var top = k.variable(Value::f32(0));
    row.for_each(input, [&](const Index&, const Values& x) {
      for (const Value& element : x) top = max(top, k.op("abs", {element}));
    });
    const Reducer both{
        .combine = [](const Values& a, const Values& b) { return Values{max(a[0], b[0]), a[1] + b[1]}; }};
    const Values totals = reduce_across(k, both, {top, statistic}, team);
    const Value exponent = max(totals[0].as(Type::kU32) >> 23, 30) - 14;
    const Value inverse = ((254 - exponent) << 23).as(Type::kF32);
    row.for_each(input, [&](const Index& at, Values x) {
      for (Value& element : x) element = element * inverse;
      store_elements(k, c.lowering().features, type_, to.plus(at.column.to(Type::kU64) * size, int64_t{width} * size),
                     x);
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
              {p_.scales() ? factor * p_.row_factor(k, from, totals[1]) : factor});
    });
    k.launch(input_rows());
  }
  return packed;
}

}  // namespace kgen
