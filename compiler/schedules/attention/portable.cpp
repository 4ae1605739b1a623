// Portable attention in one pass, with an online softmax. A warp owns one head of one query. It scores 32 keys at a
// time, one in each lane, then adds their values with the lanes spread over the head.
#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/schedules/attention/attention.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

constexpr int kWarps = 4;
/// A larger head is split into slabs of this many columns, each with a warp that scores the keys again.
constexpr int kLargestSlab = 256;

class Attention {
 public:
  Attention(const Case& c, const Group& group)
      : k_(c, "attention", kWarps * kWarpSize),
        group_(group),
        op_(k_.node(group.anchors[0])),
        type_(register_type(op_.type)),
        size_(op_.shape.back()),
        width_(c.vector(size_, 4)),
        vectors_(static_cast<int>(
            ceil_div(std::clamp<int64_t>(c.bound(size_), 1, kLargestSlab), int64_t{kWarpSize} * width_))) {}

  void build() {
    k_.function().resident_blocks = 1;
    const int slab = vectors_ * width_ * kWarpSize;
    const int64_t bound = k_.facts().bound(product(op_.shape));
    const Expr slabs = k_.facts().bound(size_) <= slab ? min(size_, 1) : ceil_div(Expr(size_), slab);
    const Expr items = Expr(rows_of(op_.shape)) * slabs;
    const Value total = k_.count(items, bound);
    k_.release_next();
    k_.await_previous();
    k_.launch(k_.for_each_block(ceil_div(items, kWarps), bound, [&](const Value& block) {
      const Value item = block.to(total.type()) * kWarps + k_.warp();
      const Value each = k_.count(slabs, bound);
      k_.when(item < total, [&] { attend(item / each, item % each * slab + k_.lane() * width_); });
    }));
  }

 private:
  Value zero() const { return Value::of(type_, 0); }

  Value element_of(AttentionOperand::Index operand, const Value& row, const Value& position) {
    const Shape scores = scores_shape(k_.facts().kernel(), op_);
    return k_.read_broadcast(scores, op_.operands[operand], {score_row(k_, op_, row), position}, 1)[0];
  }

  Value score(const Value& row, const Value& key_row, const Value& position) {
    const Dim& size = k_.node(op_.operands[kK]).shape.back();
    const int width = k_.facts().vector(size, 8);
    Var sum = k_.variable(zero());
    k_.loop(0, k_.dim(size), width, [&](const Value& column) {
      const Values q = k_.read(op_.operands[kQ], {row, column}, width, type_);
      const Values key = k_.read(op_.operands[kK], {key_row, column}, width, type_);
      for (int i = 0; i < width; i++) sum = fma(q[i], key[i], sum);
    });
    Value result = sum * (op_.has_operand(kScale) ? k_.setting(op_.operands[kScale], type_, 0)
                                                  : inverse_root(k_, max(k_.dim(size), 1).to(type_)));
    if (op_.has_operand(kSoftcap)) {
      const Value cap = k_.setting(op_.operands[kSoftcap], type_, 0);
      result = cap * hyperbolic_tangent(k_, result / cap);
    }
    return op_.has_operand(kBias) ? result + element_of(kBias, row, position).to(type_) : result;
  }

  void for_each_vector(const Value& first, const std::function<void(int, const Value&)>& body) {
    for (int v = 0; v < vectors_; v++) {
      const Value column = first + v * width_ * kWarpSize;
      k_.when(column < k_.dim(size_), [&] { body(v * width_, column); });
    }
  }

  void attend(const Value& row, const Value& first_column) {
    const Value heads = k_.dim(op_.shape[op_.shape.size() - 2]);
    const Value groups = k_.dim(k_.node(op_.operands[kK]).shape[2]);
    const Value group = row % heads / (heads / groups);
    Sequences sequences(k_, op_);
    const Sequences::Keys keys = sequences.keys_of(row / heads);

    Var top = k_.variable(Value::of(type_, -HUGE_VAL));
    Var total = k_.variable(zero());
    Vars out = k_.variables(static_cast<size_t>(vectors_) * width_, zero());
    k_.loop(keys.begin, keys.end, kWarpSize, [&](const Value& first_key) {
      const Value position = first_key + k_.lane();
      const Sequences::Slot slot = sequences.slot_of(keys.sequence, min(position, keys.end - 1));
      Value seen = (position < keys.end) & slot.valid;
      if (op_.has_operand(kMask)) seen = seen & (element_of(kMask, row, min(position, keys.end - 1)) != 0);
      const Value key_row = slot.row * groups + group;
      const Value logit =
          k_.guarded(seen, Value::of(type_, -HUGE_VAL), 1, [&] { return Values{score(row, key_row, position)}; })[0];

      const Value new_top = max(top, across_lanes(k_, logit, larger));
      const Value shift = select(new_top == -HUGE_VAL, 0, new_top);
      const Value fade = exponential(k_, top - shift);
      const Value weight = exponential(k_, logit - shift);
      top = new_top;
      total = fma(total, fade, weight);
      for (Var& sum : out) sum = sum * fade;

      // Unseen keys are not read at all: their slots may hold NaN.
      const Value seen_lanes = k_.op("vote.ballot", {seen});
      k_.loop(0, min(keys.end - first_key, kWarpSize).to(Type::kU32), 1, [&](const Value& lane) {
        const Value share = k_.shuffle("from", weight, lane);
        const Value value_row = k_.shuffle("from", key_row, lane);
        k_.when((seen_lanes >> lane & 1) != 0, [&] {
          for_each_vector(first_column, [&](int first, const Value& column) {
            const Values v = k_.read(op_.operands[kV], {value_row, column}, width_, type_);
            for (int i = 0; i < width_; i++) out[first + i] = fma(share, v[i], out[first + i]);
          });
        });
      });
    });

    const Value sum = across_lanes(k_, total, add);
    const Value all = op_.has_operand(kSinks)
                          ? sum + exponential(k_, k_.read_flat(op_.operands[kSinks], row % heads).to(type_) - top)
                          : sum;
    for_each_vector(first_column, [&](int first, const Value& column) {
      Values result(width_);
      for (int i = 0; i < width_; i++) result[i] = select(sum == 0, 0, out[first + i] / all);
      k_.finish(group_, {row, column}, {result});
    });
  }

  Frame k_;
  const Group& group_;
  const Node& op_;
  Type type_;
  Dim size_;
  int width_;
  int vectors_;
};

}  // namespace

Offer attention_portable(const Case& /*c*/, const Step& step) {
  return Offer::take([group = step[0]](const Case& c) {
    const NodeId op = group.anchors[0];
    for (const Case& variant : c.by_alignment({c.kernel()[op].shape.back(), c.kernel().operand(op, kK).shape.back()}))
      Attention(variant, group).build();
  });
}

}  // namespace kgen
