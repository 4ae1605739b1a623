#include "ir/op/rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kgen {
namespace {

/// False if `whole` is known not to be a multiple of `part`.
bool require_multiple(const Dim& whole, const Dim& part, Signature& signature) {
  if (whole.factor == 0 || divide(whole, part)) return true;
  if (part.factor == 0 || (whole.is_fixed() && part.is_fixed())) return false;
  if (part.is_fixed() && known_multiple(whole, signature.symbols) % part.factor == 0) return true;
  if (part.is_fixed() && whole.names.size() == 1) {
    Symbol& symbol = *std::ranges::find(signature.symbols, whole.names[0], &Symbol::name);
    const int64_t step = part.factor / std::gcd(part.factor, whole.factor);
    symbol.multiple = saturating_product(symbol.multiple / std::gcd(symbol.multiple, step), step);
    return symbol.multiple <= std::min(symbol.max, kMaxElements);
  }
  if (std::ranges::count(signature.multiples, std::pair(whole, part)) == 0)
    signature.multiples.emplace_back(whole, part);
  return true;
}

std::string describe(const Node& node) { return std::string(name_of(node.type)) + shape_text(node.shape); }

class Rules {
 public:
  Rules(Node& node, const std::vector<Node>& nodes, Signature& signature)
      : node_(node), nodes_(nodes), signature_(signature), op_(info(node.op)) {}

  void apply() {
    for (size_t i = 0; i < op_.operands.size(); i++) {
      if (i < op_.required && !has(i))
        throw RuleError(strf("{} needs its argument '{}'", op_.name, op_.operands[i]), usage());
      if (has(i) && in(i).op == Op::kStore) reject(i, "store gives no value", "use the cache itself after the store");
    }
    switch (node_.op) {
      case Op::kParameter:
      case Op::kNumber:
      case Op::kExtent: return;
      case Op::kAdd:
      case Op::kSub:
      case Op::kMul:
      case Op::kDiv: arithmetic(); break;
      case Op::kSilu:
      case Op::kGelu:
      case Op::kExp:
      case Op::kTanh: result(float_type({0}), in(0).shape); break;
      case Op::kRelu: result(common_type({0}), in(0).shape); break;
      case Op::kCast: node_.shape = in(0).shape; break;
      case Op::kReshape: reshape(); break;
      case Op::kSlice: slice(); break;
      case Op::kEmbed: embed(); break;
      case Op::kRope: rope(); break;
      case Op::kStore: store(); break;
      case Op::kMatmul:
      case Op::kLinear: contraction(); break;
      case Op::kRmsnorm:
      case Op::kSoftmax:
      case Op::kArgmax:
      case Op::kSum:
      case Op::kMax: rowwise(); break;
      case Op::kAttention: attention(); break;
    }
    check_tensor(node_.type, node_.shape, signature_);
  }

 private:
  bool has(size_t i) const { return node_.operands[i] != kAbsent; }
  const Node& in(size_t i) const { return nodes_[node_.operands[i]]; }
  std::string subject(size_t i) const { return strf("'{}' of {} is {}", op_.operands[i], op_.name, describe(in(i))); }
  std::string usage() const {
    return strf("write {}({})", op_.name, join(std::span(op_.operands).first(op_.required)));
  }

  void result(DType type, Shape shape) { node_.type = type, node_.shape = std::move(shape); }

  [[noreturn]] static void reject(size_t operand, std::string message, std::string hint) {
    throw RuleError(std::move(message), std::move(hint), {}, static_cast<int>(operand));
  }

  void expect_shape(size_t i, const Shape& shape) const {
    if (in(i).shape != shape) reject(i, subject(i), strf("it must have the shape {}", shape_text(shape)));
  }

  void expect_rank(size_t i, size_t lowest, size_t highest, std::string_view form) const {
    if (in(i).shape.size() < lowest || in(i).shape.size() > highest)
      reject(i, subject(i), strf("it must have the shape {}; reshape() costs nothing", form));
  }

  void expect_indices(size_t i) const {
    if (!is_integer(in(i).type) || in(i).is_literal()) reject(i, subject(i), "it must be an integer type, such as i32");
  }

  /// An optional setting: a number, or a tensor without dimensions.
  void expect_setting(size_t i, double lowest) const {
    if (!has(i)) return;
    if (!in(i).shape.empty()) reject(i, subject(i), "it must be a number or a scalar parameter");
    if (in(i).op == Op::kNumber && in(i).real < lowest)
      reject(i, strf("'{}' of {} is {}", op_.operands[i], op_.name, in(i).real),
             lowest == 0 ? "it must not be negative" : "it must be greater than 0");
  }

  /// The type in which the operands are combined.
  DType common_type(std::initializer_list<size_t> which) const {
    std::optional<DType> common;
    for (const size_t i : which) {
      if (!has(i) || in(i).is_literal()) continue;
      const DType type = compute_type(in(i).type);
      if (common && is_integer(type) != is_integer(*common))
        reject(i, strf("{} cannot mix {} with {}", op_.name, name_of(type), name_of(*common)),
               "convert the integer side with cast(x, f32)");
      if (common && is_integer(type) && type != *common && info(type).bytes == info(*common).bytes)
        reject(i, strf("{} cannot mix {} with {}", op_.name, name_of(type), name_of(*common)),
               "cast one side to the other's type");
      if (!common || info(type).bytes > info(*common).bytes) common = type;
    }
    for (const size_t i : which)
      if (common && is_integer(*common) && has(i) && in(i).is_literal() && !is_integer(in(i).type))
        reject(i, strf("{} cannot mix the real number {} with {}", op_.name, in(i).real, name_of(*common)),
               "convert the integer side with cast(x, f32)");
    return common.value_or(DType::kF32);
  }

  DType float_type(std::initializer_list<size_t> which) const {
    for (const size_t i : which)
      if (has(i) && !in(i).is_literal() && is_integer(in(i).type))
        reject(i, subject(i) + ", but it must be a float type", "convert it with cast(x, f32)");
    return common_type(which);
  }

  void arithmetic() {
    const Shape& a = in(0).shape;
    const Shape& b = in(1).shape;
    Shape shape = a.size() >= b.size() ? a : b;
    for (size_t back = 1; back <= std::min(a.size(), b.size()); back++) {
      const Dim& x = a[a.size() - back];
      const Dim& y = b[b.size() - back];
      if (x != y && x != Dim(1) && y != Dim(1))
        reject(1,
               strf("the shapes {} and {} do not broadcast: {} is not {}", shape_text(a), shape_text(b), x.text(),
                    y.text()),
               "from the last dimension back, each pair must be equal or hold a 1");
      shape[shape.size() - back] = x == Dim(1) ? y : x;
    }
    result(common_type({0, 1}), shape);
  }

  DType view_type() const {
    int depth = 0;
    for (const Node* view = &in(0); info(view->op).kind == OpInfo::kView; view = &nodes_[view->operands[0]]) depth++;
    if (depth >= kMaxNesting)
      reject(0, strf("this is a view of more than the limit of {} views", kMaxNesting),
             "merge the reshapes and slices");
    return in(0).is_literal() ? DType::kF32 : in(0).type;
  }

  void reshape() {
    if (product(node_.shape) != product(in(0).shape))
      reject(0,
             strf("{} has {} elements, but {} has {}", describe(in(0)), product(in(0).shape).text(),
                  shape_text(node_.shape), product(node_.shape).text()),
             "reshape keeps the number of elements");
    node_.type = view_type();
  }

  void slice() {
    Shape shape = in(0).shape;
    if (node_.integer < 0) node_.integer += std::ssize(shape);
    if (node_.integer < 0 || node_.integer >= std::ssize(shape))
      reject(0, strf("{} has no such axis", describe(in(0))), "axes count from 0, or back from -1");
    Dim& extent = shape[node_.integer];
    const Dim& from = node_.from;
    Dim length = node_.to;
    const bool comparable = (from.factor == 0 || from.names == length.names) && length.names == extent.names;
    if (!comparable || from.factor > length.factor || length.factor > extent.factor)
      reject(0,
             strf("the range from {} to {} is not known to lie within {}", from.text(), length.text(), extent.text()),
             "use 0 <= from <= to <= the dimension, all numbers or all multiples of the same names");
    length.factor -= from.factor;
    extent = length * Dim(1);
    const bool last = node_.integer + 1 == std::ssize(shape);
    if (last && !require_multiple(from, info(in(0).type).block, signature_))
      reject(0, strf("{} is not at the start of a {} block", from.text(), name_of(in(0).type)),
             strf("slice at multiples of {}", info(in(0).type).block));
    result(view_type(), shape);
  }

  void embed() {
    expect_rank(0, 2, 2, "[rows, width]");
    expect_indices(1);
    Shape shape = in(1).shape;
    shape.push_back(in(0).shape[1]);
    result(compute_type(in(0).type), shape);
  }

  void rope() {
    using enum RopeOperand::Index;
    expect_rank(kX, 3, 4, "[tokens, heads, head size]");
    const Shape& x = in(kX).shape;
    if (!require_multiple(x.back(), 2, signature_))
      reject(kX, subject(kX), "rope turns pairs: the head size must be even");
    expect_indices(kPositions);
    expect_shape(kPositions, Shape(x.begin(), x.end() - 2));
    expect_setting(kTheta, std::numeric_limits<double>::min());
    expect_setting(kScale, 0);
    if (has(kFactors) && (in(kFactors).shape.size() != 1 || in(kFactors).shape[0] * Dim(2) != x.back()))
      reject(kFactors, subject(kFactors), strf("it needs one value for each pair: half of {}", x.back().text()));
    float_type({kFactors});
    node_.choice = node_.chosen();
    result(float_type({kX}), x);
  }

  void store() {
    const Node* base = &in(0);
    while (info(base->op).kind == OpInfo::kView) base = &nodes_[base->operands[0]];
    if (base->op != Op::kParameter || signature_.parameters[base->integer].role != Parameter::kInout)
      reject(0, "store can only write an inout parameter", "declare the cache as `inout name: type[...]`");
    expect_indices(2);
    const Shape& cache = in(0).shape;
    const Shape& rows = in(1).shape;
    const Shape& slots = in(2).shape;
    if (rows.size() <= slots.size() || !std::equal(slots.begin(), slots.end(), rows.begin()))
      reject(2, strf("{}, and {}", subject(1), subject(2)), "give one slot for each row: rows [T, ...] and slots [T]");
    const Shape row(rows.begin() + std::ssize(slots), rows.end());
    if (cache.size() <= row.size() || !std::equal(row.rbegin(), row.rend(), cache.rbegin()))
      reject(1, strf("{}, and {}", subject(0), subject(1)),
             strf("the cache must end in the shape of a row, {}; reshape() costs nothing", shape_text(row)));
    result(in(0).type, rows);
  }

  void contraction() {
    const bool linear = node_.op == Op::kLinear;
    expect_rank(0, 1, kMaxRank, "[M, K]");
    expect_rank(1, 2, 2, linear ? "[N, K]" : "[K, N]");
    Shape shape = in(0).shape;
    const Dim& k = in(1).shape[linear ? 1 : 0];
    const Dim& n = in(1).shape[linear ? 0 : 1];
    if (k != shape.back())
      reject(1,
             strf("the shapes of {} do not match: {} has K = {}, but {} has K = {}", op_.name, describe(in(0)),
                  shape.back().text(), describe(in(1)), k.text()),
             n == shape.back() ? strf("this operand is laid out the other way: use {}", linear ? "matmul" : "linear")
             : linear          ? "linear takes x[M, K] and w[N, K]"
                               : "matmul takes a[M, K] and b[K, N]");
    shape.back() = n;
    if (!node_.choice)
      node_.choice = is_block(in(1).type) || (in(0).type == DType::kF8e4m3 && in(1).type == DType::kF8e4m3);
    result(common_type({0, 1}), shape);
  }

  void rowwise() {
    expect_rank(0, 1, kMaxRank, "[..., N]");
    Shape shape = in(0).shape;
    if (node_.op == Op::kRmsnorm) {
      if (has(1)) expect_shape(1, {shape.back()});
      expect_setting(2, 0);
      result(float_type({0, 1}), shape);
    } else if (node_.op == Op::kSoftmax) {
      result(float_type({0}), shape);
    } else {
      const bool wide = shape.back().factor > std::numeric_limits<int32_t>::max();
      shape.pop_back();
      result(node_.op != Op::kArgmax ? common_type({0}) : wide ? DType::kI64 : DType::kI32, shape);
    }
  }

  void attention() {
    using enum AttentionOperand::Index;
    expect_rank(kQ, has(kStarts) ? 3 : 4, 4, has(kStarts) ? "[tokens, H, D]" : "[B, S, H, D]");
    expect_rank(kK, 4, 4, has(kPages) ? "[pages, page size, G, D]" : "[B, T, G, D]");
    const Shape& q = in(kQ).shape;
    const Shape& k = in(kK).shape;
    expect_shape(kV, k);
    if (k[3] != q.back()) reject(kK, strf("{}, and {}", subject(kQ), subject(kK)), "their head sizes must be equal");
    if (!require_multiple(q[q.size() - 2], k[2], signature_))
      reject(kK, strf("{} key heads do not divide {} query heads", k[2].text(), q[q.size() - 2].text()),
             "G must divide H");
    if (has(kPages)) expect_rank(kPages, 2, 2, "[B, pages of a sequence]");
    const Dim batch = has(kPages) ? in(kPages).shape[0] : k[0];
    if (!has(kStarts) && q[0] != batch)
      reject(kQ, strf("{}, but there are {} sequences of keys", subject(kQ), batch.text()), "their B must be equal");
    if (has(kLengths)) expect_shape(kLengths, {batch});
    if (has(kStarts)) expect_rank(kStarts, 1, 1, "[B] or [B + 1]");
    for (const size_t i : {kLengths, kPages, kStarts})
      if (has(i)) expect_indices(i);
    if (has(kStarts) && batch.is_fixed() && in(kStarts).shape[0].is_fixed() &&
        in(kStarts).shape[0] != Dim(batch.factor + 1))
      expect_shape(kStarts, {batch});
    expect_setting(kScale, -HUGE_VAL);
    expect_setting(kWindow, 1);
    if (has(kWindow) && !is_integer(in(kWindow).type)) reject(kWindow, subject(kWindow), "it must be a whole number");
    node_.choice = node_.choice.value_or(true);
    result(float_type({kQ, kK, kV}), q);
  }

  Node& node_;
  const std::vector<Node>& nodes_;
  Signature& signature_;
  const OpInfo& op_;
};

}  // namespace

void check_tensor(DType type, const Shape& shape, Signature& signature) {
  if (shape.size() > kMaxRank)
    throw RuleError(strf("a tensor has at most {} dimensions", kMaxRank), "merge some into a product, such as B * S");
  int64_t least = 1;  // An empty dimension must not hide others whose product overflows.
  for (const Dim& dim : shape) least = saturating_product(least, std::max<int64_t>(dim.factor, 1));
  if (least > kMaxElements)
    throw RuleError(strf("{} is past the limit of 2^44 elements", shape_text(shape)), "use smaller dimensions");
  const int block = info(type).block;
  if (!require_multiple(columns_of(shape), block, signature))
    throw RuleError(strf("the last dimension of {}{} is not a multiple of its block of {}", name_of(type),
                         shape_text(shape), block),
                    block > 32
                        ? strf("pad it to a multiple of {}, or use a format with blocks of 32, such as q8_0", block)
                        : strf("pad it to a multiple of {}, or use f16", block));
}

void infer(Node& node, const std::vector<Node>& nodes, Signature& signature) { Rules(node, nodes, signature).apply(); }

}  // namespace kgen
