// The gated delta rule in chunks of 16 tokens, on the tensor cores (Yang et al., "Gated Delta Networks").
//
// With D[i, j] the decay from token j to token i, d[i] that from the chunk's start and S the state there, the changes
// u[i] = beta[i] (v[i] - what k[i] recalls) of a whole chunk follow from one triangular system:
//
//   solver = (I + strictly lower part of beta D K K^T)^-1 beta      scores = lower part of D Q K^T
//   U = solver (V - d K S^T)        O = d Q S^T + scores U        S = d[last] S + (D[last] U)^T K
//
// The first line does not need the state. Producer warps take the chunks in turn, and each leaves that line's results
// and the chunk's operands in its own stage. A consumer warp holds 16 rows of S in registers and computes the second
// line transposed, so that every product's sums are the left operand of the next.
#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/schedules/scan/recurrence.h"
#include "compiler/tiles/roles.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

using enum DeltaOperand::Index;

constexpr int kChunk = 16;
constexpr int kFloat = 4;
constexpr int kVector = kUnit / kFloat;
constexpr int kRun = kPanel / kFloat;  ///< Columns of which each lane of a quad holds eight neighbours.
constexpr int kLargestKey = 128;       ///< A producer holds a chunk of q and of k in registers.
constexpr int kMostWarps = 8;          ///< More would leave each thread too few registers.

/// What a lane holds of 16 rows: the same columns of two of them.
using Rows = std::array<Values, 2>;

/// Products in TF32, whose operands the tensor cores cut to 11 bits.
class Products {
 public:
  Products(Frame& k, bool exact) : k_(k), exact_(exact) {}

  /// Every operand passes through this once. Growing it by half a last place on average takes the bias from the cut.
  Value prepared(const Value& x) const { return exact_ ? x : x * 1.00035; }

  /// `sums` + a × b for eight columns, over the elements `depth` and `depth + 1` of each lane.
  Values add(const Rows& a, int depth, const Values& b, Values sums) const {
    const Values left = {a[0][depth], a[1][depth], a[0][depth + 1], a[1][depth + 1]};
    if (!exact_) return multiply_add(k_, DType::kF32, bits_of(left), bits_of(b), sums);
    // What the cut drops is multiplied too, which comes close to the precision of f32.
    sums = multiply_add(k_, DType::kF32, low_parts(left), high_parts(b), sums);
    sums = multiply_add(k_, DType::kF32, high_parts(left), low_parts(b), sums);
    return multiply_add(k_, DType::kF32, high_parts(left), high_parts(b), sums);
  }

 private:
  static Values bits_of(Values values) {
    for (Value& value : values) value = value.as(Type::kU32);
    return values;
  }
  static Values high_parts(Values values) {
    for (Value& value : values) value = value.as(Type::kU32) & 0xffffe000;
    return values;
  }
  static Values low_parts(Values values) {
    const Values high = high_parts(values);
    for (size_t i = 0; i < values.size(); i++) values[i] = values[i] - high[i].as(Type::kF32);
    return bits_of(values);
  }

  Frame& k_;
  bool exact_;
};

/// A lane's part of 16 × 16 sums. Its i-th element of a row lies in the column `column_of(i)`.
struct Square {
  std::array<Values, 2> runs = {Values(4, Value::f32(0)), Values(4, Value::f32(0))};  ///< Of eight columns.

  Value& at(int half, int i) { return runs[i / 2][2 * half + i % 2]; }
  static Value column_of(Builder& k, int i) { return quarter(k) * 2 + (i / 2 * 8 + i % 2); }

  Rows transformed(const std::function<Value(const Value& sum, int half, int i)>& change) {
    Rows rows;
    for (int half = 0; half < 2; half++)
      for (int i = 0; i < 4; i++) rows[half].push_back(change(at(half, i), half, i));
    return rows;
  }
};

/// Where a chunk lies in shared memory. The gaps after the rows of the small matrices avoid bank conflicts.
class Stage {
 public:
  Stage(const Value& address, int key_size, int rows)
      : address_(address),
        heads_{.rows = kChunk, .row_bytes = key_size * kFloat},
        value_pitch_((rows + kVector) * kFloat) {}

  int bytes() const { return static_cast<int>(round_up(values_offset() + kChunk * value_pitch_, kPanel)); }

  SharedTile keys() const { return {.address = address_, .layout = heads_}; }
  SharedTile queries() const { return {.address = address_ + heads_.bytes(), .layout = heads_}; }
  Value solver(const Value& row, const Value& column) const { return small(row, column); }
  Value scores(const Value& row, const Value& column) const { return small(row + kChunk, column); }
  Value decay_from_start(const Value& token) const { return small(Value::u32(2 * kChunk), token); }
  Value decay_to_end(const Value& token) const { return small(Value::u32(2 * kChunk + 1), token); }
  Value values(const Value& token, const Value& row) const {
    return address_ + values_offset() + token * value_pitch_ + row * kFloat;
  }

 private:
  static constexpr int kPitch = 24 * kFloat;

  Value small(const Value& row, const Value& column) const {
    return address_ + 2 * heads_.bytes() + row * kPitch + column * kFloat;
  }
  int values_offset() const { return 2 * heads_.bytes() + (2 * kChunk + 2) * kPitch; }

  Value address_;
  TileLayout heads_;
  int value_pitch_;
};

struct ChunkLayout {
  int key_size;
  int consumers;
  int stages;

  int rows() const { return consumers * kWarpRows; }
  int stage_bytes() const { return Stage(Value::u32(0), key_size, rows()).bytes(); }
};

ChunkLayout choose_layout(const Case& c, const Node& op) {
  const auto wanted = std::bit_floor<unsigned>(std::min(c.choose("delta.warps", 2), kMostWarps / 2));
  ChunkLayout layout{.key_size = static_cast<int>(c.kernel()[op.operands[kK]].shape[2].number),
                     .consumers = power_of_two_in(op.shape[2].number / kWarpRows, static_cast<int>(wanted))};
  layout.stages =
      std::min({c.choose("delta.stages", 4), kMostWarps - layout.consumers, c.shared_limit() / layout.stage_bytes()});
  return layout;
}

class ChunkByChunk {
 public:
  ChunkByChunk(const Case& c, const Group& group)
      : group_(group),
        op_(c.kernel()[group.anchors[0]]),
        layout_(choose_layout(c, op_)),
        k_(c, "delta_chunks", (layout_.consumers + layout_.stages) * kWarpSize),
        sequences_(k_, op_),
        products_(k_, op_.word("precision") != "fast"),
        memory_(k_.shared(int64_t{layout_.stages} * layout_.stage_bytes(), kPanel)),
        filled_(k_.barrier_numbers(layout_.stages)),
        emptied_(k_.barrier_numbers(layout_.stages)) {}

  void build() {
    const int64_t parts = op_.shape[2].number / layout_.rows();
    k_.function().resident_blocks = 1;
    sequences_.launch(sequences_.batch(), op_.shape[1] * parts, [&](const Value& sequence, const Value& part) {
      span_ = sequences_.span_of(sequence);
      head_ = part / parts;
      first_row_ = (part % parts).to(Type::kU32) * layout_.rows();
      const Value warp = uniform_warp(k_);
      k_.await_previous();
      k_.when(warp < layout_.consumers, [&] { consume(warp); }, [&] { produce(warp - layout_.consumers); });
    });
  }

 private:
  Stage stage_at(const Value& number) const {
    return {number * layout_.stage_bytes() + memory_, layout_.key_size, layout_.rows()};
  }
  /// A stage's barriers are shared by its producer and all consumers.
  void await(const Value& barrier) { k_.run("barrier.group", {barrier, (layout_.consumers + 1) * kWarpSize}); }
  void signal(const Value& barrier) { k_.run("barrier.arrive", {barrier, (layout_.consumers + 1) * kWarpSize}); }
  Values load(const Value& address, int count) { return k_.load(Space::kShared, Type::kF32, address, count); }

  /// A lane's vectors of a row of q, k or the state, and the unit of the row that each of them is.
  int vectors() const { return layout_.key_size / kVector / 4; }
  Value unit_of(int vector) { return quarter(k_) * 2 + (vector / 2 * 8 + vector % 2); }

  Values read_row(size_t operand, const Value& row) {
    Values values;
    for (int i = 0; i < vectors(); i++)
      extend(values, k_.read(op_.operands[operand], {row, unit_of(i) * kVector}, kVector, Type::kF32));
    return values;
  }

  /// Tokens past the sequence's end repeat its last one. They have no decay and no beta, and so change nothing.
  Value token_at(const Value& first, const Value& offset) const { return min(first + offset, span_.end - 1); }

  Rows read_heads(size_t operand, const Value& first) {
    const Dim& heads = k_.node(op_.operands[kK]).shape[1];
    Rows rows;
    for (int half = 0; half < 2; half++) {
      const Value token = token_at(first, fragment_row(k_, half));
      rows[half] = read_row(operand, sequences_.row_of(op_.operands[kK], token, heads, head_ % k_.dim(heads)));
    }
    return rows;
  }

  void normalise(Rows& heads) {
    for (Values& row : heads) {
      Value scale = k_.real(Type::kF32, 1);
      if (op_.has_operand(kNormEps)) {
        Value squares = Value::f32(0);
        for (const Value& x : row) squares = fma(x, x, squares);
        scale = inverse_root(k_, across_lanes(k_, squares, add, 4) + k_.setting(op_.operands[kNormEps], Type::kF32, 0));
      }
      scale = products_.prepared(scale);
      for (Value& x : row) x = x * scale;
    }
  }

  /// The token and the row of the block at which a lane's i-th vector of v lies.
  Index value_place(int i) {
    const Value element = (k_.lane() + i * kWarpSize) * kVector;
    return {element / layout_.rows(), element % layout_.rows()};
  }

  std::vector<Values> read_values(const Value& first) {
    std::vector<Values> values;
    for (int i = 0; i < kChunk * layout_.rows() / (kWarpSize * kVector); i++) {
      const Index at = value_place(i);
      const Value row = sequences_.row_of(op_.operands[kV], token_at(first, at.row), op_.shape[1], head_);
      values.push_back(k_.read(op_.operands[kV], {row, first_row_ + at.column}, kVector, Type::kF32));
    }
    return values;
  }

  /// Lane i and lane i + 16 get the value of the chunk's token i.
  Value read_gate(size_t operand, const Value& first) {
    const Value offset = k_.lane() % kChunk;
    const Value gate = k_.read(op_.operands[operand], {token_at(first, offset), head_}).to(Type::kF32);
    return select(first + offset < span_.end, gate, 0);
  }

  /// Running sums of the decay's logarithms. They are finite and in f64, so that their differences lose nothing.
  Value summed_decay(const Value& decay) {
    constexpr double kForgetsAll = -200;
    Value sum = larger_or_nan(decay, k_.real(Type::kF32, kForgetsAll)).to(Type::kF64);
    for (int step = 1; step < kChunk; step *= 2)
      sum = select(k_.lane() % kChunk >= step, sum + k_.shuffle("up", sum, step), sum);
    return sum;
  }

  Value decay_between(const Value& earlier, const Value& later) {
    return exponential(k_, (later - earlier).to(Type::kF32));
  }

  /// K K^T and Q K^T. They advance together, so that no part of an operand has to be kept for the second.
  std::array<Square, 2> times_keys(const Rows& keys, const Rows& queries) const {
    std::array<Square, 2> sums;
    for (int depth = 0; depth < std::ssize(keys[0]); depth += 2)
      for (int i = 0; i < 2; i++)
        for (int run = 0; run < 2; run++)
          sums[i].runs[run] =
              products_.add(i == 0 ? keys : queries, depth, part(keys[run], depth, 2), sums[i].runs[run]);
    return sums;
  }

  /// Writes the scores, and in the solver's place the matrix that it inverts. Their upper right quarters are never
  /// read.
  void write_triangles(const Stage& stage, Square overlaps, Square scores, const Value& decay, const Value& beta) {
    for (int half = 0; half < 2; half++) {
      const Value row = fragment_row(k_, half);
      const Value row_decay = k_.shuffle("from", decay, row);
      const Value row_beta = k_.shuffle("from", beta, row);
      for (int i = 0; i < 2 * (half + 1); i++) {
        const Value column = Square::column_of(k_, i);
        const Value kept = decay_between(k_.shuffle("from", decay, column), row_decay);
        const Value score = products_.prepared(scores.at(half, i) * kept);
        k_.store(Space::kShared, stage.scores(row, column), {select(column <= row, score, 0)});
        k_.store(Space::kShared, stage.solver(row, column), {overlaps.at(half, i) * kept * row_beta});
      }
    }
  }

  /// Lane j finds the solver's column j by forward substitution.
  void invert(const Stage& stage, const Value& beta) {
    const Value own = k_.lane() % kChunk;
    k_.run("barrier.warp");
    Values column;
    for (int i = 0; i < kChunk; i++) {
      Values row;
      for (int j = 0; j < i; j += kVector) extend(row, load(stage.solver(Value::u32(i), Value::u32(j)), kVector));
      Value x = select(own == i, beta, 0);
      for (int j = 0; j < i; j++) x = fma(-row[j], column[j], x);
      column.push_back(x);
    }
    k_.run("barrier.warp");
    k_.when(k_.lane() < kChunk, [&] {
      for (int i = 0; i < kChunk; i++)
        k_.store(Space::kShared, stage.solver(Value::u32(i), own), {products_.prepared(column[i])});
    });
  }

  void write_heads(const SharedTile& tile, const Rows& heads) {
    for (int half = 0; half < 2; half++)
      for (int i = 0; i < vectors(); i++)
        k_.store(Space::kShared, tile.at(fragment_row(k_, half), unit_of(i)), part(heads[half], i * kVector, kVector));
  }

  void produce(const Value& number) {
    const Stage stage = stage_at(number);
    const Value start = span_.first + number * kChunk;
    k_.loop(start, span_.end, layout_.stages * kChunk, [&](const Value& first) {
      const Value own_decay = read_gate(kDecay, first);
      const Value beta = read_gate(kBeta, first);
      Rows keys = read_heads(kK, first);
      Rows queries = read_heads(kQ, first);
      const Value decay = summed_decay(own_decay);
      normalise(keys);
      normalise(queries);

      k_.when(first != start, [&] { await(number + emptied_); });
      write_heads(stage.keys(), keys);
      write_heads(stage.queries(), queries);
      const std::vector<Values> values = read_values(first);
      const auto [overlaps, scores] = times_keys(keys, queries);
      const Value whole = k_.shuffle("from", decay, kChunk - 1);
      k_.when(k_.lane() < kChunk, [&] {
        k_.store(Space::kShared, stage.decay_from_start(k_.lane()), {exponential(k_, decay.to(Type::kF32))});
        k_.store(Space::kShared, stage.decay_to_end(k_.lane()), {decay_between(decay, whole)});
      });
      write_triangles(stage, overlaps, scores, decay, beta);
      invert(stage, beta);
      for (int i = 0; i < std::ssize(values); i++)
        k_.store(Space::kShared, stage.values(value_place(i).row, value_place(i).column), values[i]);
      signal(number + filled_);
    });
  }

  /// S K^T and S Q^T, together for the same reason.
  std::array<Square, 2> times_heads(const Rows& state, const Stage& stage) {
    std::array<Square, 2> sums;
    for (int vector = 0; vector < vectors(); vector++) {
      for (int i = 0; i < 2; i++) {
        const SharedTile heads = i == 0 ? stage.keys() : stage.queries();
        for (int run = 0; run < 2; run++) {
          const Values right = load(heads.at(fragment_row(k_, run), unit_of(vector)), kVector);
          for (int j = 0; j < kVector; j += 2)
            sums[i].runs[run] = products_.add(state, vector * kVector + j, part(right, j, 2), sums[i].runs[run]);
        }
      }
    }
    return sums;
  }

  /// `sums` + `left` times the transpose of a lower triangle.
  Square times_triangle(const Rows& left, const std::function<Value(Value, Value)>& triangle, Square sums) {
    for (int run = 0; run < 2; run++) {
      for (int depth = 0; depth <= 2 * run; depth += 2) {
        const Values right = load(triangle(fragment_row(k_, run), Square::column_of(k_, depth)), 2);
        sums.runs[run] = products_.add(left, depth, right, sums.runs[run]);
      }
    }
    return sums;
  }

  /// state = kept × state + changes × keys. Of each run of 32 columns, a product takes every fourth. A lane then finds
  /// its right operands for all four products in one vector, and its sums fall on the columns that it holds.
  void advance(std::array<Vars, 2>& state, const Value& kept, const Rows& changes, const SharedTile& keys) {
    for (int run = 0; run < layout_.key_size / kRun; run++) {
      std::array<Values, 4> tokens;
      for (int i = 0; i < 4; i++) tokens[i] = load(keys.at(Square::column_of(k_, i), k_.lane() / 4 + run * 8), kVector);
      for (int j = 0; j < kVector; j++) {
        Values sums(4, Value::f32(0));
        for (const int depth : {0, 2})
          sums = products_.add(changes, depth, {tokens[depth][j], tokens[depth + 1][j]}, sums);
        for (int i = 0; i < 4; i++) {
          Var& element = state[i / 2][run * 8 + i % 2 * kVector + j];
          element = fma(element, kept, sums[i]);
        }
      }
    }
  }

  /// Gives the results of a chunk. `row` is the first of the lane's two neighbouring rows in the block.
  Square take_chunk(std::array<Vars, 2>& state, const Stage& stage, const Value& row) {
    Rows old;
    for (int half = 0; half < 2; half++)
      for (const Var& element : state[half]) old[half].push_back(products_.prepared(element));
    Values from_start;
    Values to_end;
    for (const int i : {0, 2}) {
      extend(from_start, load(stage.decay_from_start(Square::column_of(k_, i)), 2));
      extend(to_end, load(stage.decay_to_end(Square::column_of(k_, i)), 2));
    }
    std::array<Values, 4> values;
    for (int i = 0; i < 4; i++) values[i] = load(stage.values(Square::column_of(k_, i), row), 2);

    auto [recalled, results] = times_heads(old, stage);
    const Rows misses = recalled.transformed([&](const Value& sum, int half, int i) {
      return products_.prepared(fma(-sum, from_start[i], values[i][half]));
    });
    Square changes = times_triangle(misses, std::bind_front(&Stage::solver, &stage), {});
    const Rows lasting =
        changes.transformed([&](const Value& sum, int, int i) { return sum * products_.prepared(to_end[i]); });
    advance(state, load(stage.decay_from_start(Value::u32(kChunk - 1)), 1)[0], lasting, stage.keys());
    for (int half = 0; half < 2; half++)
      for (int i = 0; i < 4; i++) results.at(half, i) = results.at(half, i) * from_start[i];
    return times_triangle(changes.transformed([&](const Value& sum, int, int) { return products_.prepared(sum); }),
                          std::bind_front(&Stage::scores, &stage), results);
  }

  Value state_row(const Recurrence::Slot& slot, const Value& row) {
    const NodeId state = op_.operands[kState];
    return sequences_.row_of(state, sequences_.row_of(state, slot.id, op_.shape[1], head_), op_.shape[2],
                             first_row_ + row);
  }

  void consume(const Value& warp) {
    const Value row = warp * kWarpRows + k_.lane() / 4 * 2;
    const size_t held = size_t{kVector} * vectors();
    std::array<Vars, 2> state = {k_.variables(held, Value::f32(0)), k_.variables(held, Value::f32(0))};
    const Recurrence::Slot from = sequences_.slot_of("from", span_.sequence);
    k_.when(from.valid, [&] {
      for (int half = 0; half < 2; half++) assign_all(state[half], read_row(kState, state_row(from, row + half)));
    });
    Var number = k_.variable(Value::u32(0));
    k_.loop(span_.first, span_.end, kChunk, [&](const Value& first) {
      await(number.get() + filled_);
      Square results = take_chunk(state, stage_at(number), row);
      k_.when(first + layout_.stages * kChunk < span_.end, [&] { signal(number.get() + emptied_); });
      number = select(number.get() + 1 == layout_.stages, 0, number.get() + 1);
      for (int i = 0; i < 4; i++) {
        const Value token = first + Square::column_of(k_, i);
        const Index at{sequences_.row_of(group_.anchors[0], token, op_.shape[1], head_), first_row_ + row};
        k_.when(token < span_.end, [&] { k_.finish(group_, at, {{results.at(0, i), results.at(1, i)}}); });
      }
    });
    const Recurrence::Slot to = sequences_.slot_of("to", span_.sequence);
    k_.when(to.valid, [&] {
      for (int half = 0; half < 2; half++)
        for (int i = 0; i < vectors(); i++)
          k_.write(op_.operands[kState], {state_row(to, row + half), unit_of(i) * kVector},
                   part(read_all(state[half]), i * kVector, kVector));
    });
  }

  const Group& group_;
  const Node& op_;
  ChunkLayout layout_;
  Frame k_;
  Recurrence sequences_;
  Products products_;
  int memory_;
  int filled_;  ///< The first stage's barrier.
  int emptied_;
  Recurrence::Span span_;
  Value head_;
  Value first_row_;  ///< The block's, in the head's state.
};

}  // namespace

Offer delta_by_chunks(const Case& c, const Step& step) {
  constexpr int kFewestTokens = 4;
  const Node& op = c.kernel()[step[0].anchors[0]];
  const int64_t key_size = c.kernel()[op.operands[kK]].shape[2].number;
  const std::string short_sequences = strf("it is for sequences of at least {} tokens on average", kFewestTokens);
  if (!op.has_operand(kStarts) || product(op.shape) == Dim(0)) return Offer::decline(short_sequences);
  if (op.type != DType::kF32) return Offer::decline("it computes in f32");
  if (key_size % kRun != 0 || key_size > kLargestKey || op.shape[2].number % kWarpRows != 0)
    return Offer::decline("it needs keys of 32, 64, 96 or 128 elements, and values of a multiple of 16");
  const auto needed = [&op](const Case& calls) {
    const ChunkLayout layout = choose_layout(calls, op);
    return layout.stages * layout.stage_bytes();
  };
  return {.when = at_most(Expr(c.kernel()[op.operands[kStarts]].shape[0]) * kFewestTokens, op.shape[0]),
          .build =
              [group = step[0], needed](const Case& calls) {
                for (const Case& variant : calls.by_alignment({}))
                  variant.for_each_memory(needed, [&](const Case& sized) { ChunkByChunk(sized, group).build(); });
              },
          .why_not = short_sequences};
}

}  // namespace kgen
