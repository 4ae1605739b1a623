#include "compiler/schedules/gemm/results.h"

namespace kgen {
namespace {

constexpr int kThreads = 128;
/// The assembler may not move a load past a store, so this many pieces are computed before the first is written.
constexpr size_t kBatch = 16;

}  // namespace

std::pair<Value, Value> steps_of_part(Frame& k, const Value& part, const Expr& parts, const Expr& steps) {
  const auto start = [&](const Value& number) {
    return number * k.narrow(steps / parts) + min(number, k.narrow(steps % parts));
  };
  return {start(part), start(part + 1)};
}

void Results::allow_splits(const Splitting& splitting) {
  const int pinned = case_.choose("gemm.splits", 0);
  const Expr room = pinned > 0 ? splitting.blocks * 4 : splitting.blocks;
  const Expr most = min(splitting.most, pinned > 0 ? pinned : kMostSplits);
  const Expr allowed = splitting.when * most;
  if (p_.grouped || allowed.number().value_or(2) <= 1) return;
  Expr row = 0;
  for (size_t m = 0; m < p_.matrices.size(); m++) row = row + pitch(m);
  // A row as long as a vocabulary has more tiles than any card has SMs, so its parts would only take up workspace.
  constexpr int kManyOutputs = 1 << 16;
  const bool is_whole_product = splitting.first_token.number() == 0 && splitting.first_column.number() == 0;
  if (pinned == 0 && is_whole_product && row.number().value_or(0) >= kManyOutputs) return;
  splits_ = max(min(room / splitting.tiles, allowed), 1);
  partials_ = case_.lowering().workspace.take(min(room * splitting.tile_size, most * p_.tokens * row) * 4);
  first_token_ = splitting.first_token;
  first_column_ = splitting.first_column;
}

size_t Results::first_matrix(size_t group) const {
  size_t first = 0;
  for (size_t g = 0; g < group; g++) first += p_.step[g].anchors.size();
  return first;
}

Value Results::partial(Frame& k, size_t matrix, const Value& split, const Index& at) const {
  Expr start = partials_->address;
  for (size_t m = 0; m < matrix; m++) start = start + splits_ * split_tokens() * pitch(m) * 4;
  const Value row = split * k.narrow(split_tokens()) + at.row - k.narrow(first_token_);
  return k.pointer(start).value + (row * k.narrow(pitch(matrix)) + at.column - k.narrow(first_column_)) * 4;
}

Value Results::inside(Frame& k, size_t group, const TokenTile& tile, const Index& at) const {
  return (at.row < tile.end) & (at.column < k.narrow(outputs(group)));
}

Results::Finished Results::finished(Frame& k, size_t group, const TokenTile& tile, const Piece& piece) const {
  const int count = static_cast<int>(piece.sums[0].size());
  const int width = case_.vector(outputs(group), count);
  const Value place = min(piece.at.row, tile.end - 1);
  const Value factor = factors_ ? k.load(Space::kGlobal, Type::kF32,
                                         k.pointer(*factors_).value + order_.packed_row(k, place).to(Type::kU64) * 4)
                                : Value();
  Finished all{.token = order_.token_at(k, place)};
  for (int i = 0; i < count; i += width) {
    std::vector<Values> sums;
    for (const Values& matrix : piece.sums)
      for (Value& sum : sums.emplace_back(part(matrix, i, width)))
        sum = select(tile.pick.valid, factors_ ? sum * factor : sum, 0);
    const Value column = min(piece.at.column + i, k.narrow(outputs(group)) - width);
    extend(all.values, k.epilogue(p_.step[group], {all.token, column}, sums));
  }
  return all;
}

std::vector<NodeId> Results::elementwise_inputs(size_t group) const {
  std::vector<NodeId> inputs;
  for (const Read& read : reads_of(case_.kernel(), case_.lowering().fusion, p_.step[group])) {
    const Node& node = case_.kernel()[read.node];
    if (read.in_place && !node.shape.empty() && !is_block(node.type) && case_.dense_storage(read.node))
      inputs.push_back(read.node);
  }
  return inputs;
}

void Results::prefetch(Frame& k, size_t group, const TokenTile& tile, int rows, const Value& column,
                       int columns) const {
  constexpr int kLine = 128;
  const Value width = k.narrow(outputs(group));
  for (const NodeId input : elementwise_inputs(group)) {
    const int size = info(k.node(input).type).bytes;
    const Value base = k.pointer(case_.dense_storage(input).value().address).value;
    k.loop(k.lane(), rows, kWarpSize, [&](const Value& row) {
      const Value token = order_.token_at(k, min(tile.first + row, tile.end - 1)).to(Type::kU64);
      for (int first = 0; first < columns; first += kLine / size)
        k.run("prefetch", {base + (token * width + min(column + first, width - 1)) * size});
    });
  }
}

void Results::put_whole(Frame& k, size_t group, const TokenTile& tile, const std::vector<Piece>& pieces) const {
  const int count = static_cast<int>(pieces[0].sums[0].size());
  const int width = case_.vector(outputs(group), count);
  // More threads have fewer registers. Sorted tokens take more of them, and so does each further matrix.
  const bool is_tight = k.threads() > 3 * 128 || (order_.is_sorted() && pieces[0].sums.size() > 1);
  const size_t most = is_tight ? kBatch / 2 : kBatch;
  for (size_t first = 0; first < pieces.size(); first += most) {
    const std::span batch = std::span(pieces).subspan(first, std::min(most, pieces.size() - first));
    std::vector<Finished> done;
    for (const Piece& piece : batch) done.push_back(finished(k, group, tile, piece));
    for (size_t i = 0; i < batch.size(); i++) {
      for (int j = 0; j < count; j += width) {
        const Index at{batch[i].at.row, batch[i].at.column + j};
        const Index to{order_.is_sorted() ? done[i].token : at.row, at.column};
        k.when(inside(k, group, tile, at), [&] { k.deliver(p_.step[group], to, part(done[i].values, j, width)); });
      }
    }
  }
}

void Results::put_part(Frame& k, size_t group, const TokenTile& tile, const Value& split,
                       const std::vector<Piece>& pieces) const {
  for (const Piece& piece : pieces) {
    k.when(inside(k, group, tile, piece.at), [&] {
      for (size_t m = 0; m < piece.sums.size(); m++)
        k.store(Space::kGlobal, partial(k, first_matrix(group) + m, split, piece.at), piece.sums[m]);
    });
  }
}

void Results::put(Frame& k, size_t group, const TokenTile& tile, const Value& split,
                  const std::vector<Piece>& pieces) const {
  k.when(
      k.narrow(splits_) == 1, [&] { put_whole(k, group, tile, pieces); },
      [&] { put_part(k, group, tile, split, pieces); });
}

void Results::reduce_group(Frame& k, size_t group, const Value& item) const {
  constexpr int kAtOnce = 4;
  const size_t first = first_matrix(group);
  const Value across = k.narrow(pitch(first) / 4);
  Piece piece{.at = {item / across + k.narrow(first_token_), item % across * 4 + k.narrow(first_column_)}};
  const Value splits = k.narrow(splits_);
  const TokenTile tile{.first = Value::u32(0), .end = k.narrow(p_.tokens)};
  k.when(inside(k, group, tile, piece.at), [&] {
    for (size_t m = first; m < first + p_.step[group].anchors.size(); m++) {
      Vars sums = k.variables(4, Value::of(p_.type, 0));
      k.sure_loop(0, splits, kAtOnce, [&](const Value& split) {
        for (int i = 0; i < kAtOnce; i++) {
          const Values more = k.load(Space::kGlobal, p_.type, partial(k, m, min(split + i, splits - 1), piece.at), 4);
          for (size_t j = 0; j < sums.size(); j++) sums[j] += select(split + i < splits, more[j], 0);
        }
      });
      piece.sums.push_back(read_all(sums));
    }
    put_whole(k, group, tile, {piece});
  });
}

void Results::reduce() const {
  if (!partials_) return;
  Frame k(case_.where(at_most(2, splits_)), "gemm_reduce", kThreads);
  k.release_next();
  k.await_previous();
  Expr blocks = 0;
  for (size_t group = 0; group < p_.step.size(); group++) {
    const Value block = k.block() - k.narrow(blocks);
    const Expr own = ceil_div(split_tokens() * (pitch(first_matrix(group)) / 4), kThreads);
    k.when(block < k.narrow(own), [&] { reduce_group(k, group, block * kThreads + k.thread()); });
    blocks = blocks + own;
  }
  k.launch(blocks);
  case_.lowering().workspace.release(*partials_);
}

}  // namespace kgen
