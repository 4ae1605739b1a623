// The gated delta rule, one token at a time, with the state in registers.
//
// The rows of a head's state do not depend on one another. A team of lanes holds a few of them, and each lane has the
// same columns of those rows, of q and of k. Both products are taken with the old state, so that their sums cross the
// team together: with u = beta (v - kept S k), the result is kept S q + u (k . q).
#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"
#include "compiler/schedules/scan/recurrence.h"

namespace kgen {
namespace {

using enum DeltaOperand::Index;

struct StateLayout {
  int width;    ///< Elements of a vector.
  int lanes;    ///< Of a team.
  int vectors;  ///< Of a row, in each lane.
  int rows;     ///< Of a team.
  int threads;

  int teams() const { return threads / lanes; }
  int rows_at_once() const { return teams() * rows; }
};

StateLayout choose_layout(const Case& c, const Group& group) {
  constexpr int kMostColumns = 16;
  const Node& op = c.kernel()[group.anchors[0]];
  const Dim& columns = c.kernel()[op.operands[kK]].shape[2];
  const bool packed = op.has_operand(kStarts);
  const int width = c.vector(columns, op.type == DType::kF64 ? 2 : 4);
  const int64_t wanted = std::clamp<int64_t>(c.choose("delta.lanes", packed ? 16 : 8),
                                             ceil_div(columns.number, kMostColumns), columns.number / width);
  const int lanes = static_cast<int>(std::bit_ceil<uint64_t>(wanted));
  const int rows = c.choose("delta.rows", op.type == DType::kF64 ? 1 : 2);
  // A block that goes on to reduce a head must compute all of it.
  const int64_t most_threads = int64_t{c.choose("delta.warps", group.anchors.size() > 1 ? 16 : 4)} * kWarpSize;
  const int64_t threads = round_up(ceil_div(op.shape[2].number, rows) * lanes, kWarpSize);
  return {.width = width,
          .lanes = lanes,
          .vectors = static_cast<int>(ceil_div(columns.number, lanes * width)),
          .rows = rows,
          .threads = static_cast<int>(std::min(threads, most_threads))};
}

class TokenByToken {
 public:
  TokenByToken(const Case& c, const Group& group)
      : group_(group),
        op_(c.kernel()[group.anchors[0]]),
        keys_(c.kernel()[op_.operands[kK]].shape),
        layout_(choose_layout(c, group)),
        k_(c, "delta_tokens", layout_.threads),
        sequences_(k_, op_),
        type_(register_type(op_.type)),
        rows_(static_cast<int>(op_.shape[2].number)) {}

  void build() {
    const int64_t parts = reduces() ? 1 : ceil_div(rows_, layout_.rows_at_once());
    const int results = reduces() ? k_.shared(int64_t{rows_} * info(op_.type).bytes) : 0;
    sequences_.launch(sequences_.batch(), op_.shape[1] * parts, [&](const Value& sequence, const Value& part) {
      span_ = sequences_.span_of(sequence);
      from_ = sequences_.slot_of("from", sequence);
      to_ = sequences_.slot_of("to", sequence);
      head_ = part / parts;
      const Value first_row = (part % parts).to(Type::kU32) * layout_.rows_at_once();
      prefetch_state(first_row);
      k_.prefetch_constants({group_});
      if (reduces()) {
        take_head(results);
        return;
      }
      k_.await_previous();
      take_rows(first_row, [&](const Index& at, const Value& result) { k_.finish(group_, at, {{result}}); });
    });
  }

 private:
  using Deliver = std::function<void(const Index& at, const Value& result)>;

  /// A token's operands, as far as this lane needs them.
  struct Token {
    Values q, k, v;
    Value decay, beta;
  };

  bool reduces() const { return group_.anchors.size() > 1; }
  Value zero() { return k_.real(type_, 0); }
  Value column_of(int vector) { return (k_.thread() % layout_.lanes + vector * layout_.lanes) * layout_.width; }
  Value row_of(const Value& first_row, int i) { return first_row + k_.thread() / layout_.lanes + i * layout_.teams(); }
  Value has_row(const Value& row) const { return rows_ % layout_.rows_at_once() == 0 ? Value(true) : row < rows_; }
  Value has_vector(int vector) {
    const bool whole = (vector + 1) * layout_.lanes * layout_.width <= keys_[2].number;
    return whole ? Value(true) : column_of(vector) < keys_[2].number;
  }
  Value result_row(const Value& token) { return sequences_.row_of(group_.anchors[0], token, op_.shape[1], head_); }
  Value state_row(const Recurrence::Slot& slot, const Value& row) {
    const NodeId state = op_.operands[kState];
    return sequences_.row_of(state, sequences_.row_of(state, slot.id, op_.shape[1], head_), rows_, row);
  }

  /// The lane's columns of a row, and zeros past its end.
  Values read_row(size_t operand, const Value& row) {
    Values values;
    for (int i = 0; i < layout_.vectors; i++)
      extend(values, k_.guarded(has_vector(i), zero(), layout_.width, [&] {
        return k_.read(op_.operands[operand], {row, column_of(i)}, layout_.width, type_);
      }));
    return values;
  }

  /// The state may not be read before the wait, but it can already come to L2.
  void prefetch_state(const Value& first_row) {
    constexpr int kLineElements = 32;
    const int64_t lines = ceil_div(keys_[2].number, kLineElements);
    const Value end = min(first_row + layout_.rows_at_once(), rows_) * lines;
    k_.when(from_.valid, [&] {
      k_.loop(first_row * lines + k_.thread(), end, k_.threads(), [&](const Value& line) {
        const Index at{state_row(from_, line / lines), line % lines * kLineElements};
        k_.run("prefetch", {k_.address(op_.operands[kState], at, 1).value});
      });
    });
  }

  /// In the order of a Token's fields.
  Values read_token(const Value& token, const Value& first_row) {
    const Value key = sequences_.row_of(op_.operands[kK], token, keys_[1], head_ % k_.dim(keys_[1]));
    Values all = read_row(kQ, key);
    extend(all, read_row(kK, key));
    for (int i = 0; i < layout_.rows; i++)
      extend(all, k_.read(op_.operands[kV], {result_row(token), min(row_of(first_row, i), rows_ - 1)}, 1, type_));
    for (const size_t operand : {kDecay, kBeta}) extend(all, k_.read(op_.operands[operand], {token, head_}, 1, type_));
    return all;
  }

  Token as_token(const Values& all) const {
    const int held = layout_.vectors * layout_.width;
    return {.q = part(all, 0, held),
            .k = part(all, held, held),
            .v = part(all, 2 * held, layout_.rows),
            .decay = all[all.size() - 2],
            .beta = all.back()};
  }

  Value dot(const Values& a, const Values& b) {
    Value sum = a[0] * b[0];
    for (size_t i = 1; i < a.size(); i++) sum = fma(a[i], b[i], sum);
    return across_lanes(k_, sum, add, layout_.lanes);
  }

  Value inverse_length(const Values& head) {
    if (!op_.has_operand(kNormEps)) return k_.real(type_, 1);
    return inverse_root(k_, dot(head, head) + k_.setting(op_.operands[kNormEps], type_, 0));
  }

  /// Advances the state, and gives a result for each of its rows.
  Values advance(std::vector<Vars>& state, const Token& token) {
    const Value query_scale = inverse_length(token.q);
    const Value key_scale = inverse_length(token.k);
    const Value overlap = dot(token.k, token.q);
    const Value kept = exponential(k_, token.decay);
    Values results;
    for (int i = 0; i < layout_.rows; i++) {
      const Values row = read_all(state[i]);
      const Value change = token.beta * key_scale * (token.v[i] - kept * key_scale * dot(row, token.k));
      results.push_back(fma(change, overlap, kept * dot(row, token.q)) * query_scale);
      for (size_t j = 0; j < row.size(); j++) state[i][j] = fma(change, token.k[j], kept * row[j]);
    }
    return results;
  }

  std::vector<Vars> load_state(const Value& first_row) {
    std::vector<Vars> state;
    for (int i = 0; i < layout_.rows; i++) state.push_back(k_.variables(layout_.vectors * layout_.width, zero()));
    for (int i = 0; i < layout_.rows; i++) {
      const Value row = row_of(first_row, i);
      k_.when(from_.valid & has_row(row), [&] { assign_all(state[i], read_row(kState, state_row(from_, row))); });
    }
    return state;
  }

  void store_state(const std::vector<Vars>& state, const Value& first_row) {
    for (int i = 0; i < layout_.rows; i++) {
      const Value row = row_of(first_row, i);
      for (int j = 0; j < layout_.vectors; j++) {
        k_.when(to_.valid & has_row(row) & has_vector(j), [&] {
          k_.write(op_.operands[kState], {state_row(to_, row), column_of(j)},
                   part(read_all(state[i]), j * layout_.width, layout_.width));
        });
      }
    }
  }

  void take_rows(const Value& first_row, const Deliver& deliver) {
    std::vector<Vars> state = load_state(first_row);
    const auto take = [&](const Value& token, const Values& operands) {
      const Values results = advance(state, as_token(operands));
      for (int i = 0; i < layout_.rows; i++) {
        const Value row = row_of(first_row, i);
        k_.when((k_.thread() % layout_.lanes == 0) & has_row(row),
                [&] { deliver({result_row(token), row}, results[i]); });
      }
    };
    if (!sequences_.is_packed()) take(span_.first, read_token(span_.first, first_row));
    k_.when(sequences_.is_packed() ? span_.first < span_.end : Value(false), [&] {
      Vars next;
      for (const Value& value : read_token(span_.first, first_row)) next.push_back(k_.variable(value));
      k_.sure_loop(span_.first, span_.end, 1, [&](const Value& token) {
        const Values operands = read_all(next);
        assign_all(next, read_token(min(token + 1, span_.end - 1), first_row));
        take(token, operands);
      });
    });
    store_state(state, first_row);
  }

  /// The head's results meet in shared memory, where the first warp takes the reductions that follow.
  void take_head(int results) {
    constexpr int kMostHeld = 16;
    const int size = info(op_.type).bytes;
    const auto address_of = [&](const Index& at) { return at.column.to(Type::kU32) * size + results; };
    Builder::Mark constants = k_.mark();
    k_.await_previous();
    Builder::Mark others = k_.mark();
    k_.sure_loop(0, Value::u32(rows_), layout_.rows_at_once(), [&](const Value& first_row) {
      take_rows(first_row,
                [&](const Index& at, const Value& result) { k_.store(Space::kShared, address_of(at), {result}); });
    });
    k_.run("barrier");

    const Shape& shape = k_.node(group_.root).shape;
    const int width = k_.facts().vector(columns_of(shape), k_.facts().vector(rows_, 16 / size));
    const auto load = [&](const Index& at, int count) { return k_.load(Space::kShared, type_, address_of(at), count); };
    const auto finish = [&](const Index& at) { k_.finish(group_.root, k_.reshaped(op_.shape, shape, at), width); };
    k_.when_with_early_loads(k_.warp() == 0, constants, others, [&] {
      k_.with_value(group_.anchors[0], load, [&] {
        Row row(k_, RowLayout::for_team(width, kWarpSize, rows_, kMostHeld), result_row(span_.first), Value::u32(0),
                k_.dim(rows_));
        row.with_statistics(std::span(group_.anchors).subspan(1), group_.root, [&] { row.for_each(finish); });
      });
    });
  }

  const Group& group_;
  const Node& op_;
  const Shape& keys_;
  StateLayout layout_;
  Frame k_;
  Recurrence sequences_;
  Type type_;
  int rows_;  ///< Of a head's state.
  Recurrence::Span span_;
  Recurrence::Slot from_;
  Recurrence::Slot to_;
  Value head_;
};

}  // namespace

Offer delta_by_tokens(const Case& c, const Step& step) {
  return Offer::take([group = step[0], heads = c.kernel()[step[0].anchors[0]].shape[1]](const Case& calls) {
    if (heads == Dim(0)) return;
    for (const Case& variant : calls.by_alignment({})) TokenByToken(variant, group).build();
  });
}

}  // namespace kgen
