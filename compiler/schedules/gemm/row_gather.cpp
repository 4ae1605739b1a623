#include "compiler/schedules/gemm/row_gather.h"

#include "compiler/tiles/shared_tile.h"

namespace kgen {
namespace {

constexpr int64_t kNoBarrier = 0xffffffff;

}  // namespace

RowGather::RowGather(Frame& k, const Operands& operands, const TokenTile& tile, int rows, int stages)
    : k_(k),
      input_(operands.input()),
      rows_(rows),
      // The consumers free a stage only once they have the next, so with two stages both sides would wait.
      overlaps_(stages > 2),
      first_row_(k.warp() % kWarps * (rows / kWarps) + k.lane() / 8),
      live_rows_(tile.end - tile.first),
      waiting_(k.variable(Value::u32(kNoBarrier))) {
  for (int i = 0; i < rows / kWarps / 4; i++)
    sources_.push_back(operands.order().input_row(k, tile, tile.first + own_row(i)).to(Type::kU32));
}

void RowGather::fill(const Ring::Stage& stage, const Value& step) {
  const Value pitch = k_.argument(input_.pitch, Type::kU64);
  const Value unit = k_.lane() % 8;
  const Value byte = step.to(Type::kU64) * kPanel + unit * kUnit;
  const Value first = k_.pointer(input_.address).value + select(byte < pitch, byte, 0);
  for (size_t i = 0; i < sources_.size(); i++) {
    // What lies past the row or the tile becomes zeros.
    const Value bytes = select((byte < pitch) & (own_row(i) < live_rows_), Value::u32(kUnit), 0);
    k_.run("copy.async", {stage.data + TileLayout{rows_, kPanel}.at(own_row(i), unit),
                          first + sources_[i].to(Type::kU64) * pitch, bytes});
  }
  k_.run("copy.commit");
  if (overlaps_) k_.when(waiting_ != kNoBarrier, [&] { announce(1); });
  waiting_ = stage.barrier;
  if (!overlaps_) announce(0);
}

void RowGather::finish() {
  if (overlaps_) announce(0);
}

void RowGather::announce(int newer_steps) {
  k_.run("copy.wait", {newer_steps});
  k_.run("fence.async");
  k_.run("barrier.warp");
  k_.when(k_.lane() == 0, [&] { k_.run("mbarrier.arrive", {waiting_}); });
}

}  // namespace kgen
