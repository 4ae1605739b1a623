#include "compiler/schedules/gemv/epilogue.h"

#include "compiler/schedules/elementwise/elementwise.h"

namespace kgen {
namespace {

bool pairs_halves(const Case& c, NodeId rope) { return rope != kAbsent && c.kernel()[rope].word("style") == "neox"; }

}  // namespace

GemvEpilogue::GemvEpilogue(Frame& k, const Products& p, const BlockShare& share, int warps)
    : k_(k), p_(p), token_(share.token), threads_(warps * kWarpSize) {
  for (const Group& group : p.step) ropes_.insert(ropes_.end(), group.anchors.size(), group.rope);
  for (size_t m = 0; m < ropes_.size(); m++)
    runs_.push_back(own_rows(k, share, p.matrices[m], ropes_[m] == kAbsent ? 1 : 2));
}

bool GemvEpilogue::loads_early(const Case& c, const Products& p) {
  const auto loads = [&](const Group& group) {
    return group.needs != Reach::kElement ||
           std::ranges::any_of(reads_of(c.kernel(), c.lowering().fusion, group), &Read::in_place);
  };
  return c.choose("gemv.rehearse", 1) == 1 && std::ranges::any_of(p.step, loads);
}

bool GemvEpilogue::reorders(const Case& c, const Products& p) {
  return std::ranges::any_of(p.step, [&](const Group& group) { return pairs_halves(c, group.rope); });
}

Value GemvEpilogue::row_of(size_t matrix, const Value& counted) const {
  if (!pairs_halves(k_.facts(), ropes_[matrix])) return counted;
  const int64_t size = k_.node(ropes_[matrix]).shape.back().number;
  return counted / size * size + counted % size / 2 + counted % 2 * (size / 2);
}

void GemvEpilogue::await_previous() {
  before_wait_ = k_.mark();
  k_.await_previous();
  after_wait_ = k_.mark();
}

void GemvEpilogue::write_root(const Group& group, const Value& column) {
  const Node& root = k_.node(group.root);
  const Shape& sums = k_.node(group.anchors[0]).shape;
  const Index at = k_.reshaped(sums, root.shape, {token_, column});
  if (!root.is(ops::kStore)) {
    k_.finish(group.root, at, 1);
    return;
  }
  const Values values = k_.read(root.operands[1], at, 1);
  const Value slot = k_.read_flat(root.operands[2], Value::u32(0)).to(Type::kU64);
  const Index to = cache_index(k_, root, slot, k_.position_of(sums, {token_, column}));
  k_.when(is_in_cache(k_, root, slot), [&] { k_.write(root.operands[0], to, values); });
}

void GemvEpilogue::with_sums(const Group& group, size_t first, int pick, const Value& row, const Value& column,
                             const Sum& sum, const Builder::Body& body) {
  const std::function<void(size_t)> give_sums_from = [&](size_t i) {
    if (i == group.anchors.size()) {
      body();
      return;
    }
    const Value own = sum(first + i, pick, row);
    const Value other = group.rope == kAbsent ? own : sum(first + i, pick, row ^ 1);
    const auto elements = [&](const Index& at, int count) {
      Values values;
      for (int j = 0; j < count; j++)
        values.push_back(group.rope == kAbsent ? own : select(at.column + j == column, own, other));
      return values;
    };
    k_.with_value(group.anchors[i], elements, [&] { give_sums_from(i + 1); });
  };
  give_sums_from(0);
}

void GemvEpilogue::finish_row(const Group& group, size_t first, const Value& row, const Sum& sum) {
  // Threads without a row run the early loads too, so they take the last one.
  const Value column = row_of(first, min(runs_[first].first + row, k_.dim(p_.matrices[first].outputs) - 1));
  if (!p_.summed) {
    with_sums(group, first, 0, row, column, sum, [&] { write_root(group, column); });
    return;
  }
  const auto picks = static_cast<int>(p_.picks(k_.facts()).number);
  const Type type = register_type(k_.node(p_.summed->sum).type);
  Value total = Value::of(type, 0);
  for (int pick = 0; pick < picks; pick++)
    with_sums(group, first, pick, row, column, sum,
              [&] { total = total + k_.read(p_.summed->terms, {token_ + pick, column}).to(type); });
  const Shape& shape = k_.node(group.anchors[0]).shape;
  const Shape totals = {product(leading(shape, 2)), shape.back()};
  k_.with_value(p_.summed->sum, total, [&] {
    k_.finish(group.root, k_.reshaped(totals, k_.node(group.root).shape, {token_ / picks, column}), 1);
  });
}

void GemvEpilogue::finish(const Sum& sum) {
  const bool early = loads_early(k_.facts(), p_);
  // Each group starts at other warps, so that their epilogues run side by side.
  p_.for_each_group([&](const Group& group, size_t first) {
    const auto own_row = [&] { return (k_.thread() + first * 2 * kWarpSize) % threads_; };
    if (early) {
      k_.when_with_early_loads(own_row() < runs_[first].count, before_wait_, after_wait_,
                               [&] { finish_row(group, first, own_row(), sum); });
    } else {
      k_.loop(own_row(), runs_[first].count, threads_, [&](const Value& row) { finish_row(group, first, row, sum); });
    }
  });
}

}  // namespace kgen
