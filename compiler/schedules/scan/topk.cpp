// The ids of a row's k largest elements, in their order.
#include <bit>

#include "compiler/kernel/row.h"
#include "compiler/plan/routing.h"
#include "compiler/schedules/scan/scan.h"

namespace kgen {
namespace {

/// Each thread owns every column that equals its number modulo the block's size, and holds the best of them that is
/// not yet taken. In each of k rounds the block takes the best of those, and the owner's warp finds that thread's next.
class TopK {
 public:
  TopK(const Case& c, const Group& group)
      : group_(group),
        op_(c.kernel()[group.anchors[0]]),
        source_(c.kernel()[op_.operands[0]]),
        k_(c, "topk", threads_for_row(c, source_.shape.back(), 8)),
        order_(reduction_lowerings().at("argmax")(register_type(source_.type), register_type(op_.type))) {
    // No candidate must lose to every real one, also to one with the lowest value.
    order_.identity[1] = Value::of(order_.identity[1].type(), -1);
  }

  void build() {
    const Dim rows = rows_of(source_.shape);
    k_.release_next();
    k_.await_previous();
    k_.launch(k_.for_each_block(rows, k_.facts().bound(rows), [&](const Value& row) { take(row); }));
  }

 private:
  /// The best of the columns from `first` on, `step` apart, that come after `taken` if that is given.
  Values best_of(const Value& row, const Value& first, int step, const Values& taken) {
    Vars best = {k_.variable(order_.identity[0]), k_.variable(order_.identity[1])};
    k_.unrolled_loop(first, k_.dim(source_.shape.back()), step, 4, [&](const Value& column) {
      const Values own = order_.lift(k_.read(op_.operands[0], {row, column}), column);
      const Value open =
          taken.empty() ? Value(true) : (own[0] < taken[0]) | ((own[0] == taken[0]) & (own[1] > taken[1]));
      const Values next = order_.combine(read_all(best), own);
      for (size_t i = 0; i < next.size(); i++) best[i] = select(open, next[i], best[i]);
    });
    return read_all(best);
  }

  void take(const Value& row) {
    Vars candidate;
    for (const Value& value : best_of(row, k_.thread(), k_.threads(), {})) candidate.push_back(k_.variable(value));
    k_.loop(0, k_.dim(op_.shape.back()), 1, [&](const Value& rank) {
      const Values taken = reduce_across(k_, order_, read_all(candidate), k_.threads());
      const Value owner = (taken[1] % k_.threads()).to(Type::kU32);
      k_.when(k_.thread() == 0, [&] { k_.finish(group_, {row, rank}, {{taken[1].to(register_type(op_.type))}}); });
      k_.when(k_.warp() == owner / kWarpSize, [&] {
        const Values share = best_of(row, owner + k_.lane() * k_.threads(), kWarpSize * k_.threads(), taken);
        const Values next = reduce_across(k_, order_, share, kWarpSize);
        for (size_t i = 0; i < next.size(); i++) candidate[i] = select(k_.thread() == owner, next[i], candidate[i]);
      });
      if (k_.threads() > kWarpSize) k_.run("barrier");
    });
  }

  const Group& group_;
  const Node& op_;
  const Node& source_;
  Frame k_;
  Reducer order_;
};

/// A thread owns one column, and counts the elements that beat it. It does so within its warp, and the best k of each
/// warp then do so among themselves. No step waits for the one before, as those of a reduction do.
class ShortTopK {
 public:
  ShortTopK(const Case& c, const Step& step)
      : step_(step),
        op_(c.kernel()[step[0].anchors[0]]),
        source_(c.kernel()[op_.operands[0]]),
        taken_(static_cast<int>(op_.shape.back().number)),
        k_(c, "topk", static_cast<int>(round_up(c.bound(source_.shape.back()), kWarpSize))),
        order_(reduction_lowerings().at("argmax")(register_type(source_.type), Type::kI32)) {}

  void build() {
    const Dim rows = rows_of(source_.shape);
    k_.release_next();
    k_.prefetch_constants(step_);
    k_.await_previous();
    k_.launch(k_.for_each_block(rows, k_.facts().bound(rows), [&](const Value& row) {
      const int chosen = choose(row);
      k_.when(k_.warp() == 0, [&] { finish(row, chosen); });
    }));
  }

 private:
  /// How many of the `count` keys at `keys` beat the one at `place`. Of equal keys the first wins.
  Value rank_of(const Value& key, const Value& place, const Value& keys, int count) {
    const Type wide = is_signed(key.type()) ? Type::kI64 : Type::kU64;
    const auto joined = [&](const Value& high, const Value& low) {
      return high.to(wide) << 32 | (count - low).to(wide);
    };
    const Value own = joined(key, place);
    Values counts(4, Value::u32(0));
    for (int first = 0; first < count; first += 4) {
      const Values others = k_.load(Space::kShared, key.type(), keys + first * 4, 4);
      for (int i = 0; i < std::min(4, count - first); i++)
        counts[i] = counts[i] + (joined(others[i], Value::u32(first + i)) > own).to(Type::kU32);
    }
    return (counts[0] + counts[1]) + (counts[2] + counts[3]);
  }

  /// Returns where the ids lie in shared memory.
  int choose(const Value& row) {
    const int finalists = k_.threads() / kWarpSize * taken_;
    const int keys = k_.shared(int64_t{k_.threads()} * 4);
    const int final_keys = k_.shared(round_up(finalists, 4) * 4);
    const int final_ids = k_.shared(int64_t{finalists} * 4);
    const Value columns = k_.dim(source_.shape.back());
    // A thread past the end has the lowest key, and loses to any real one that is as low.
    const Value element = k_.read(op_.operands[0], {row, min(k_.thread(), columns - 1)});
    const Value key = select(k_.thread() < columns, order_.lift(element, k_.thread())[0], order_.identity[0]);
    k_.store(Space::kShared, k_.thread() * 4 + keys, {key});
    k_.run("barrier.warp");
    const Value rank = rank_of(key, k_.lane(), k_.warp() * (kWarpSize * 4) + keys, kWarpSize);
    k_.when(rank < taken_, [&] {
      const Value offset = (k_.warp() * taken_ + rank) * 4;
      k_.store(Space::kShared, offset + final_keys, {key});
      k_.store(Space::kShared, offset + final_ids, {k_.thread()});
    });
    k_.run("barrier");
    if (finalists == taken_) return final_ids;

    const int chosen = k_.shared(int64_t{taken_} * 4);
    k_.when(k_.thread() < finalists, [&] {
      const Value own = k_.load(Space::kShared, key.type(), k_.thread() * 4 + final_keys);
      const Value id = k_.load(Space::kShared, Type::kU32, k_.thread() * 4 + final_ids);
      const Value place = rank_of(own, k_.thread(), Value::u32(final_keys), finalists);
      k_.when(place < taken_, [&] { k_.store(Space::kShared, place * 4 + chosen, {id}); });
    });
    k_.run("barrier");
    return chosen;
  }

  /// One warp writes the ids, and runs the reductions over what they choose. A lane has one place in each.
  void finish(const Value& row, int chosen) {
    const auto team = static_cast<int>(std::bit_ceil<unsigned>(taken_));
    const Value id = k_.load(Space::kShared, Type::kI32, min(k_.lane() % team, taken_ - 1) * 4 + chosen);
    k_.when(k_.lane() < taken_, [&] { k_.finish(step_[0], {row, k_.lane()}, {{id}}); });
    for (const Group& group : std::span(step_).subspan(1)) {
      Row own(k_, {.width = 1, .team = team, .vectors = 1}, row, Value::u32(0), Value::u32(taken_));
      const auto write = [&](const Index& at) {
        k_.finish(group.root, k_.reshaped(op_.shape, k_.node(group.root).shape, at), 1);
      };
      k_.with_value(step_[0].root, id, [&] {
        own.with_statistics(group.anchors, group.root,
                            [&] { k_.when(k_.lane() < team, [&] { own.for_each(write); }); });
      });
    }
  }

  const Step& step_;
  const Node& op_;
  const Node& source_;
  int taken_;
  Frame k_;
  Reducer order_;
};

}  // namespace

Offer largest_ids(const Case& c, const Step& step) {
  if (!c.kernel()[step[0].anchors[0]].is(kTopk)) return Offer::decline("it is for topk");
  if (is_short_topk(c.kernel(), c.kernel()[step[0].anchors[0]]))
    return Offer::take([step](const Case& calls) { ShortTopK(calls, step).build(); });
  return Offer::take([group = step[0]](const Case& calls) { TopK(calls, group).build(); });
}

}  // namespace kgen
