// The ids of a row's k largest elements, in their order.
//
// Each thread owns every column that equals its number modulo the block's size, and holds the best of them that is not
// yet taken. In each of k rounds the block takes the best of those, and the owner's warp finds that thread's next.
#include "compiler/kernel/frame.h"
#include "compiler/kernel/reduction.h"
#include "compiler/schedules/scan/scan.h"

namespace kgen {
namespace {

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

}  // namespace

Offer largest_ids(const Case& c, const Step& step) {
  if (!c.kernel()[step[0].anchors[0]].is(kTopk)) return Offer::decline("it is for topk");
  return Offer::take([group = step[0]](const Case& calls) { TopK(calls, group).build(); });
}

}  // namespace kgen
