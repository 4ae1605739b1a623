// Marks the largest elements of a row, up to a count and to a share of the probability, without sorting it.
//
// Each element has a key of 64 bits: its order as a float, and then its column, so no two are equal. Top-k and top-p
// both ask for the lowest key that is kept. A round sums the weights of the keys in a range into a histogram, finds the
// bucket in which the budget runs out, and makes that the next range. The sums are integers, so their order does not
// matter.
#include <bit>

#include "compiler/kernel/frame.h"
#include "compiler/kernel/math.h"
#include "compiler/kernel/reduction.h"
#include "compiler/schedules/scan/scan.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

using enum NucleusOperand::Index;

constexpr int kMostThreads = 512;
constexpr int kElementsInFlight = 16;
/// A cluster shares a row where there are few rows, and they are long.
constexpr int kFewRows = 64;
constexpr int kLongRow = 16384;
/// The largest element's weight, and the distance below it from which a weight rounds to zero.
constexpr double kFullWeight = 0x1p31;
constexpr double kWeightless = 23;
constexpr uint32_t kSignBit = 0x80000000;

/// Unsigned, and in the order of `argmax`.
Value order_of(const Value& x) {
  const Reducer argmax = reduction_lowerings().at("argmax")(Type::kF32, Type::kI32);
  return argmax.lift(x, Value::u32(0))[0].as(Type::kU32) ^ kSignBit;
}

Value float_of(const Value& order) {
  return select(order >= kSignBit, order ^ kSignBit, (kSignBit - order) | kSignBit).as(Type::kF32);
}

Value joined(const Value& high, const Value& low) { return high.to(Type::kU64) << 32 | low.to(Type::kU64); }

Value high_half(const Value& key) { return (key >> 32).to(Type::kU32); }

class Nucleus {
 public:
  Nucleus(const Case& c, const Group& group, int parts)
      : group_(group),
        op_(c.kernel()[group.anchors[0]]),
        parts_(parts),
        width_(c.vector(op_.shape.back(), 4)),
        k_(c, "nucleus", std::min(threads_for_row(c, op_.shape.back(), 4), kMostThreads)),
        buckets_(k_.shared(int64_t{k_.threads()} * 8)),
        chosen_(k_.shared(24)) {}

  void build() {
    const Case& c = k_.facts();
    const Dim rows = rows_of(op_.shape);
    Workspace& workspace = c.lowering().workspace;
    if (parts_ > 1) {
      k_.function().cluster = parts_;
      mail_ = workspace.take(min(Expr(rows), kFewRows) * (2 * parts_ * k_.threads() * 8));
    }
    k_.release_next();
    k_.await_previous();
    k_.launch(k_.for_each_block(Expr(rows) * parts_, saturating_product(c.bound(rows), parts_),
                                [&](const Value& block) { mark_row(block); }));
    if (mail_) workspace.release(*mail_);
  }

 private:
  using Weight = std::function<Value(const Value& order)>;

  /// Visits this block's vectors of the row. Those past its end repeat the last one, and are not `live`.
  void for_each_vector(int in_flight,
                       const std::function<void(const Value& column, const Values& orders, const Value& live)>& visit) {
    const Value columns = k_.dim(op_.shape.back());
    const int step = parts_ * k_.threads() * width_;
    const int64_t needed = ceil_div(k_.facts().bound(op_.shape.back()), step);
    const auto vectors = static_cast<int>(std::clamp<int64_t>(needed, 1, in_flight / width_));
    const Value own = ((part_ * k_.threads() + k_.thread()) * width_).to(columns.type());
    k_.loop(own, columns, step * vectors, [&](const Value& first) {
      std::vector<Values> loaded;
      for (int i = 0; i < vectors; i++)
        loaded.push_back(
            k_.read(op_.operands[kX], {row_, min(first + i * step, columns - width_)}, width_, Type::kF32));
      for (int i = 0; i < vectors; i++) {
        Values orders;
        for (const Value& x : loaded[i]) orders.push_back(order_of(x));
        visit(first + i * step, orders, first + i * step < columns);
      }
    });
  }

  /// Of equal elements, the first has the highest key.
  static Value key_of(const Value& order, const Value& column) {
    return joined(order, column.to(Type::kU32) ^ UINT32_MAX);
  }

  /// Combines a u64 with those of the same thread in the row's other blocks. They meet in two places by turns, so a
  /// block that is one exchange ahead overwrites nothing.
  Value across_parts(const Value& own, const Combine& combine) {
    if (!mail_) return own;
    *turn_ = *turn_ ^ 1;
    const auto place = [&](const Value& part) {
      const Value slot = (row_.to(Type::kU32) * 2 + *turn_) * parts_ + part;
      return k_.pointer(mail_->address).value + (slot * k_.threads() + k_.thread()) * 8;
    };
    k_.store(Space::kGlobal, place(part_), {own});
    sync_cluster(k_);
    Value all = k_.load(Space::kGlobal, Type::kU64, place(Value::u32(0)));
    for (int part = 1; part < parts_; part++)
      all = combine(all, k_.load(Space::kGlobal, Type::kU64, place(Value::u32(part))));
    return all;
  }

  /// The threads of a row form this many teams, each within a warp.
  int teams() const { return std::min(parts_ * k_.threads(), 128); }

  struct Extremes {
    Value top;
    Value lowest_of_teams;  ///< Every team has an element that is no lower, so a small k need look no further down.
  };
  Extremes find_extremes() {
    Var own = k_.variable(Value::u32(0));
    for_each_vector(kElementsInFlight, [&](const Value&, const Values& orders, const Value& live) {
      for (const Value& order : orders) own = select(live, max(own, order), own);
    });
    const Value of_team = across_lanes(k_, own, larger, parts_ * k_.threads() / teams());
    const Combine widest = [](const Value& a, const Value& b) {
      return joined(max(high_half(a), high_half(b)), min(a.to(Type::kU32), b.to(Type::kU32)));
    };
    const Reducer reducer{.identity = {Value::of(Type::kU64, UINT32_MAX)},
                          .combine = [&](const Values& a, const Values& b) { return Values{widest(a[0], b[0])}; }};
    const Value both = reduce_across(k_, reducer, {across_parts(joined(of_team, of_team), widest)}, k_.threads())[0];
    return {.top = high_half(both), .lowest_of_teams = both.to(Type::kU32)};
  }

  /// How far `span` must be shifted to number a bucket.
  Value shift_for(const Value& span) {
    Value ones = span >> std::countr_zero<unsigned>(k_.threads());
    for (int distance = 1; distance < 64; distance *= 2) ones = ones | ones >> distance;
    return k_.op("popcount", {high_half(ones)}) + k_.op("popcount", {ones.to(Type::kU32)});
  }

  /// The weight in each thread's bucket. The first thread has the highest keys.
  Value histogram(const Value& lowest, const Value& span, const Value& shift, const Weight& weight_of, bool counts) {
    const Value own = (k_.threads() - 1 - k_.thread()) * 4 + buckets_;
    const int carries = k_.threads() * 4;
    k_.store(Space::kShared, own, {Value::u32(0)});
    k_.store(Space::kShared, own + carries, {Value::u32(0)});
    k_.run("barrier");
    for_each_vector(kElementsInFlight, [&](const Value& column, const Values& orders, const Value& live) {
      for (int i = 0; i < width_; i++) {
        const Value distance = key_of(orders[i], column + i) - lowest;
        k_.when(live & (distance <= span), [&] {
          const Value bucket = (distance >> shift).to(Type::kU32) * 4 + buckets_;
          const Value weight = weight_of(orders[i]);
          // An atomic sum of 64 bits in shared memory is a slow loop, so the carries are counted apart.
          const Value before = k_.op("atomic.add.shared", {bucket, weight});
          if (!counts)
            k_.when(before + weight < before, [&] { k_.op("atomic.add.shared", {bucket + carries, Value::u32(1)}); });
        });
      }
    });
    k_.run("barrier");
    const Value sum =
        joined(k_.load(Space::kShared, Type::kU32, own + carries), k_.load(Space::kShared, Type::kU32, own));
    return across_parts(sum, add);
  }

  /// Raises `lowest`, so that the keys from there up are those before which the weights are below the budget.
  /// `budget_of` gets the weight of all keys that are kept so far.
  void cut(Var& lowest, const Value& top, const Weight& weight_of, bool counts,
           const std::function<Value(const Value&)>& budget_of) {
    Var span = k_.variable(joined(top, Value::u32(UINT32_MAX)) - lowest);
    Var left = k_.variable(Value::of(Type::kU64, 0));
    k_.repeat([&] {
      const Value shift = shift_for(span);
      const Value own = histogram(lowest, span, shift, weight_of, counts);
      const Prefix above = prefix_across_block(k_, own);
      const Value budget = min(max(select(left == 0, budget_of(above.total), left), 1), above.total);
      k_.when((above.before < budget) & (budget <= above.before + own), [&] {
        k_.store(Space::kShared, Value::u32(chosen_), {(k_.threads() - 1 - k_.thread()).to(Type::kU64)});
        k_.store(Space::kShared, Value::u32(chosen_ + 8), {budget - above.before});
        k_.store(Space::kShared, Value::u32(chosen_ + 16), {own});
      });
      k_.run("barrier");
      const Value step = k_.load(Space::kShared, Type::kU64, Value::u32(chosen_)) << shift;
      lowest += step;
      left = k_.load(Space::kShared, Type::kU64, Value::u32(chosen_ + 8));
      const Value inside = k_.load(Space::kShared, Type::kU64, Value::u32(chosen_ + 16));
      span = min(span - step, (Value::of(Type::kU64, 1) << shift) - 1);
      // The whole bucket is kept if the budget outlasts all but its last element, which weighs no less than its edge.
      k_.break_if((shift == 0) | (inside < left + weight_of(high_half(lowest))));
    });
  }

  Value setting(NucleusOperand::Index which, Type type) {
    Shape by_row = op_.shape;
    by_row.back() = 1;
    return k_.read_broadcast(by_row, op_.operands[which], {row_, Value::u32(0)}, 1)[0].to(type);
  }

  void mark_row(const Value& block) {
    row_ = block / parts_;
    part_ = (block % parts_).to(Type::kU32);
    turn_.emplace(k_.variable(Value::u32(0)));
    const Extremes extremes = find_extremes();
    const Value top = extremes.top;
    Var lowest = k_.variable(Value::of(Type::kU64, 0));
    const auto keep_from = [&](const Value& order) { lowest = max(lowest, joined(min(order, top), Value::u32(0))); };

    if (op_.has_operand(kTopK)) {
      const Value count = setting(kTopK, Type::kI64);
      k_.when((count > 0) & (count < k_.dim(op_.shape.back()).to(Type::kI64)), [&] {
        keep_from(select(count <= teams(), extremes.lowest_of_teams, 0));
        const Weight one = [](const Value&) { return Value::u32(1); };
        cut(lowest, top, one, true, [&](const Value&) { return count.to(Type::kU64); });
      });
    }
    if (op_.has_operand(kTopP)) {
      const Value share = setting(kTopP, Type::kF64);
      k_.when(share < 1, [&] {
        keep_from(order_of(float_of(top) - kWeightless));
        const Weight probability = [&](const Value& order) {
          const Value relative = max(exponential(k_, float_of(order) - float_of(top)), 0);
          return fma(select(order == top, 1, relative), kFullWeight, 0.5).to(Type::kU32);
        };
        cut(lowest, top, probability, false, [&](const Value& total) {
          const Value wanted = max(total.to(Type::kF64) * share, 0);
          const Value whole = wanted.to(Type::kU64);
          return whole + (whole.to(Type::kF64) < wanted).to(Type::kU64);
        });
      });
    }
    if (op_.has_operand(kMinP)) {
      const Value share = setting(kMinP, Type::kF32);
      k_.when(share > 0, [&] { keep_from(order_of(float_of(top) + logarithm(k_, share))); });
    }

    // An epilogue may need many registers for each element.
    for_each_vector(width_, [&](const Value& column, const Values& orders, const Value& live) {
      Values kept;
      for (int i = 0; i < width_; i++) kept.push_back(key_of(orders[i], column + i) >= lowest);
      k_.when(live, [&] { k_.finish(group_, {row_, column}, {kept}); });
    });
  }

  const Group& group_;
  const Node& op_;
  int parts_;  ///< The blocks that share a row.
  int width_;
  Frame k_;
  int buckets_;  ///< The low halves of the sums, and then their carries.
  int chosen_;   ///< A round's bucket, the budget that is left for it, and its weight.
  std::optional<Workspace::Slot> mail_;
  Value row_;
  Value part_;
  std::optional<Var> turn_;
};

void build(const Case& c, const Group& group) {
  const Shape& shape = c.kernel()[group.anchors[0]].shape;
  const auto build_for = [&](const Case& calls, int parts) {
    if (!calls.possible()) return;
    for (const Case& variant : calls.by_alignment({shape.back()})) Nucleus(variant, group, parts).build();
  };
  if (!c.has(Feature::kBulkCopy) || c.target().kind == Target::kPlain) {
    build_for(c, 1);
    return;
  }
  const auto few_and_long = [&](const Case& calls) {
    return calls.between(rows_of(shape), 1, kFewRows).between(shape.back(), kLongRow, kUnbounded);
  };
  build_for(few_and_long(c), kMaxCluster);
  build_for(c.where(negation(few_and_long(c.unguarded()).when())), 1);
}

}  // namespace

Offer likeliest_elements(const Case& c, const Step& step) {
  if (!c.kernel()[step[0].anchors[0]].is(kNucleus)) return Offer::decline("it is for nucleus");
  return Offer::take([group = step[0]](const Case& calls) { build(calls, group); });
}

}  // namespace kgen
