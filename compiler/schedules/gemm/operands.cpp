#include "compiler/schedules/gemm/operands.h"

#include "compiler/quant/block_format.h"
#include "compiler/schedules/gemm/pack_rows.h"
#include "compiler/tiles/shared_tile.h"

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

TileSource PlainMatrix::source(Frame& k, DType type, const Boxes& boxes) const {
  const int size = info(type).bytes;
  TensorMap map{.element = size == 1   ? TensorMap::kB8
                           : size == 2 ? TensorMap::kB16
                                       : TensorMap::kB32,
                .swizzled = true,
                .axes = {{.size = boxes.length, .box = kPanel / size},
                         {.size = boxes.rows, .stride = pitch, .box = boxes.box_rows}}};
  // An operand of f32 is rounded on its way to the tensor cores. A result is described as u32.
  if (type == DType::kF32) map.element = TensorMap::kTf32;
  if (boxes.stack.number() != 0) map.axes.push_back({.size = boxes.stack, .stride = boxes.height * pitch});
  return TileSource::of(k, address, constant, map);
}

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
  // A power of two as a block's scale may lie outside the range of f16.
  const bool ranges_far =
      !all([](const Matrix& m) { return !is_block(m.type) || block_format(m.type).scale_type != ScaleType::kE8m0; });
  if (wide && (input == kBf16 || input == kF8e4m3 || ranges_far) && holds(kBf16)) return kBf16;
  if ((input == kF16 || input == kF8e4m3 || fast) && holds(kF16)) return kF16;
  return wide && fast ? std::optional(kF32) : std::nullopt;
}

Operands::Operands(const Case& c, const Products& p, Rows rows, Expr unpacks)
    : case_(c), p_(p), unpacks_(std::move(unpacks)), type_(tensor_core_type(c, p).value()), order_(c, p) {
  const DType given = c.kernel()[p.input].type;
  // Such long products run at the card's power limit, and bf16 takes less power than f16 does.
  if (this->unpacks() && given != DType::kF16) type_ = DType::kBf16;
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

TileSource Operands::input_source(Frame& k, int rows) const {
  return input_.source(k, type_, {.length = p_.depth, .rows = order_.packed_rows(), .box_rows = rows});
}

PlainMatrix Operands::sorted_input() {
  const Expr pitch = padded(Expr(p_.depth) * info(type_).bytes);
  const PlainMatrix packed{.address = take(Expr(p_.tokens) * pitch), .pitch = pitch};
  const auto read = [&](Frame& k, const Index& at, int count) {
    return k.read(p_.input, {order_.source_row(k, at.row), at.column}, count);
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
  // The workspace is that of all calls, and those with fewer tokens need no room for decoded weights.
  const Expr needed = unpacks() && is_block(node.type) ? unpacks_ : packs;
  PlainMatrix packed{take(needed * source.rows * padded(row_bytes)), padded(row_bytes)};
  pack(case_.where(packs), source, type_, packed);
  if (!packs.number()) packed.address = storage->address + packs * (packed.address - storage->address);
  return packed;
}

PlainMatrix Operands::scaled_input() {
  const int size = info(type_).bytes;
  const Expr pitch = padded(Expr(p_.depth) * size);
  const PlainMatrix packed{.address = take(Expr(order_.packed_rows()) * pitch), .pitch = pitch};
  const Expr factors = take(Expr(order_.packed_rows()) * 4);
  factors_ = factors;
  const auto write = [&](Frame& k, const Index& at, const Values& x) {
    const Value offset = at.row.to(Type::kU64) * k.argument(pitch, Type::kU64) + at.column.to(Type::kU64) * size;
    store_elements(k, case_.lowering().features, type_, k.pointer(packed.address).plus(offset, std::ssize(x) * size),
                   x);
  };
  pack_rows(case_, p_, order_, {.width = kUnit / size, .length = pitch / size, .factors = factors, .write = write});
  return packed;
}

}  // namespace kgen
