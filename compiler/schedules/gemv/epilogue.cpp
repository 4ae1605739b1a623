#include "compiler/schedules/gemv/epilogue.h"

namespace kgen {

GemvEpilogue::GemvEpilogue(Frame& k, const Products& p, int warps)
    : k_(k), p_(p), threads_(warps * kWarpSize), tails_(tails_of(k.facts(), p)) {}

std::vector<GemvEpilogue::Tail> GemvEpilogue::tails_of(const Case& c, const Products& p) {
  std::vector<Tail> tails(p.matrices.size());
  for (const Group& tail : p.tail) {
    const Feed feed = *feed_of(c.kernel(), c.lowering().fusion, p.step, tail);
    p.for_each_group([&](const Group& group, size_t first) {
      if (group.root == feed.root)
        std::fill_n(&tails[first], group.anchors.size(),
                    Tail{tail.root, feed.rope == kAbsent ? nullptr : &c.kernel()[feed.rope]});
    });
  }
  return tails;
}

bool GemvEpilogue::rehearses(const Case& c, const Products& p) {
  const auto loads = [&](const Group& group) {
    return std::ranges::any_of(reads_of(c.kernel(), c.lowering().fusion, group), &Read::in_place);
  };
  return c.choose("gemv.rehearse", 1) == 1 && (!p.tail.empty() || std::ranges::any_of(p.step, loads));
}

bool GemvEpilogue::reorders(const Case& c, const Products& p) {
  return std::ranges::any_of(tails_of(c, p), [](const Tail& tail) { return tail.rope && tail.rope->chosen(); });
}

const std::vector<RowRun>& GemvEpilogue::share_rows() {
  for (size_t m = 0; m < tails_.size(); m++) runs_.push_back(own_rows(k_, p_.matrices[m], tails_[m].rope ? 2 : 1));
  return runs_;
}

Value GemvEpilogue::row_of(size_t matrix, const Value& counted) const {
  const Node* rope = tails_[matrix].rope;
  if (!rope || !rope->chosen()) return counted;
  const int64_t size = rope->shape.back().factor;
  return counted / size * size + counted % size / 2 + counted % 2 * (size / 2);
}

void GemvEpilogue::finish_row(const Group& group, size_t first, const Value& row, const Value& writes, const Sum& sum) {
  const Tail& tail = tails_[first];
  const auto column = [&](const Value& own) {
    return row_of(first, min(runs_[first].first + own, k_.dim(p_.matrices[first].outputs) - 1));
  };
  const auto result = [&](const Value& own) {
    std::vector<Values> sums;
    for (size_t m = first; m < first + group.anchors.size(); m++) sums.push_back({sum(m, own)});
    return k_.epilogue(group, {Value::u32(0), column(own)}, sums)[0];
  };
  const Value own = result(row);
  // The pair's other row is read before this one is written, since the output may be the buffer of a residual.
  const Value other = tail.rope ? result(row ^ 1) : own;
  k_.when(writes, [&] { k_.deliver(group, {Value::u32(0), column(row)}, {own}); });
  if (tail.root == kAbsent) return;

  const Node& source = k_.node(group.root);
  const auto as_stored = [&](const Value& value) {
    return cast_element(k_, k_.facts().lowering().features, source.type, value);
  };
  const auto elements = [&](const Index& at, int count) {
    Values values;
    for (int i = 0; i < count; i++)
      values.push_back(
          as_stored(select(at.row * k_.dim(columns_of(source.shape)) + at.column + i == column(row), own, other)));
    return values;
  };
  k_.with_value(group.root, elements, [&] {
    const Node& root = k_.node(tail.root);
    const Index at = k_.index_of(root.shape, column(row));
    if (root.op != Op::kStore) {
      const Values values = k_.root_values(tail.root, at, 1);
      k_.when(writes, [&] { k_.write(tail.root, at, values); });
      return;
    }
    const Values values = k_.read(root.operands[1], at, 1);
    const Value slot = k_.read_flat(root.operands[2], Value::u32(0)).to(Type::kU64);
    k_.when(writes & is_in_cache(k_, root, slot),
            [&] { k_.write(root.operands[0], cache_index(k_, root, slot, column(row)), values); });
  });
}

/// Each group starts at other warps, so that their epilogues run side by side.
void GemvEpilogue::run(Frame::Pass pass, const Sum& sum) {
  k_.rehearse(pass, [&] {
    p_.for_each_group([&](const Group& group, size_t first) {
      const Value row = (k_.thread() + first * 2 * kWarpSize) % threads_;
      if (pass != Frame::Pass::kLast) {
        finish_row(group, first, row, false, sum);
      } else {
        k_.when(row < runs_[first].count, [&] { finish_row(group, first, row, true, sum); });
      }
    });
  });
}

void GemvEpilogue::rehearse(Frame::Pass pass) {
  if (rehearses(k_.facts(), p_)) run(pass, [&](size_t, const Value&) { return k_.real(Type::kF32, 0); });
}

void GemvEpilogue::finish(const Sum& sum) {
  if (rehearses(k_.facts(), p_)) {
    run(Frame::Pass::kLast, sum);
    return;
  }
  p_.for_each_group([&](const Group& group, size_t first) {
    k_.loop(k_.thread(), runs_[first].count, threads_,
            [&](const Value& row) { finish_row(group, first, row, true, sum); });
  });
}

}  // namespace kgen
