// Every schedule, in the order in which they are asked.
#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/reduction.h"
#include "compiler/schedules/attention/attention.h"
#include "compiler/schedules/elementwise/elementwise.h"
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemv/gemv.h"
#include "compiler/schedules/rows/rows.h"
#include "compiler/schedules/scan/recurrence.h"
#include "compiler/schedules/scan/scan.h"
#include "compiler/schedules/schedules.h"

namespace kgen {
namespace {

using enum Work;

std::vector<Task> tasks_of(const Case& c, const Step& step) {
  if (step[0].anchors.empty()) return {{.work = kElements, .calls = c}};
  const Node& anchor = c.kernel()[step[0].anchors[0]];
  if (anchor.is(Access::kContraction)) return product_tasks(c, step);
  if (anchor.is(Access::kAttention)) return attention_tasks(c, step);
  if (anchor.is(Access::kRecurrence))
    return {{.work = anchor.is(ops::kDeltaRule) ? kDeltaRule : kConvolution, .calls = c}};
  return {{.work = anchor.is(Access::kReduction) ? kReductions : kScan, .calls = c}};
}

std::vector<Schedule> all_schedules() {
  return {
      {.name = "elementwise", .works = {kElements}, .tuned = false, .gives = Reach::kPair, .offer = elementwise},
      {.name = "rows_in_parts", .works = {kReductions}, .offer = rows_in_parts},
      {.name = "rows", .works = {kReductions}, .tuned = false, .knobs = {"rows.values"}, .offer = whole_rows},
      {.name = "cumsum", .works = {kScan}, .tuned = false, .offer = running_sums},
      {.name = "topk", .works = {kScan}, .tuned = false, .offer = largest_ids},
      {.name = "nucleus", .works = {kScan}, .tuned = false, .offer = likeliest_elements},
      {.name = "causal_conv", .works = {kConvolution}, .tuned = false, .knobs = {"conv.tokens"}, .offer = causal_conv},
      {.name = "delta_chunks",
       .works = {kDeltaRule},
       .needs = Feature::kWideMma,
       .knobs = {"delta.warps", "delta.stages"},
       .offer = delta_by_chunks},
      {.name = "delta_tokens",
       .works = {kDeltaRule},
       .tuned = false,
       .knobs = {"delta.lanes", "delta.rows", "delta.warps"},
       .offer = delta_by_tokens},

      {.name = "gemv_ring",
       .works = {kOneToken},
       .needs = Feature::kBulkCopy,
       .gives = Reach::kPair,
       .knobs = {"ring", "ring.kib", "ring.in_flight", "ring.evict_first", "gemv.warps", "gemv.stage_kib",
                 "gemv.rehearse", "ring.alone", "next.mib", "gemv.spare"},
       .offer = gemv_ring},
      {.name = "gemv_stream",
       .works = {kOneToken},
       .gives = Reach::kPair,
       .knobs = {"gemv.warps", "gemv.ahead", "gemv.rehearse"},
       .offer = gemv_stream},
      {.name = "gemv_mma_ring",
       .works = {kOneToken, kFewTokens},
       .needs = Feature::kBulkCopy,
       .knobs = {"ring", "ring.kib", "ring.in_flight", "ring.evict_first", "mma.warps", "mma.tiles", "mma.from",
                 "mma.unit", "ring.alone", "next.mib"},
       .offer = gemv_mma_ring},
      {.name = "gemv_experts",
       .works = {kManyTokens},
       .needs = Feature::kBulkCopy,
       .knobs = {"ring", "ring.in_flight", "ring.evict_first", "gemv.warps"},
       .offer = gemv_experts},
      {.name = "gemm_unpacked",
       .works = {kManyTokens},
       .needs = Feature::kWgmma,
       .knobs = {"wgmma", "gemm.unpack_from", "gemm.tokens", "gemm.outputs", "gemm.swap", "gemm.tail", "gemm.share",
                 "gemm.stages", "gemm.cluster", "gemm.band"},
       .offer = gemm_unpacked},
      {.name = "gemm_blocks",
       .works = {kManyTokens},
       .needs = Feature::kWgmma,
       .knobs = {"wgmma", "gemm.tile", "gemm.teams", "gemm.cluster", "gemm.stages", "gemm.splits", "ring.kib",
                 "ring.in_flight", "ring.evict_first"},
       .offer = gemm_blocks},
      {.name = "gemm_wgmma",
       .works = {kOneToken, kFewTokens, kManyTokens},
       .needs = Feature::kWgmma,
       .knobs = {"wgmma", "gemm.tile", "gemm.tokens", "gemm.outputs", "gemm.swap", "gemm.tail", "gemm.share",
                 "gemm.stages", "gemm.cluster", "gemm.band", "gemm.splits", "gemm.store", "gemm.gather"},
       .offer = gemm_wgmma},
      {.name = "gemv_mma",
       .works = {kOneToken, kFewTokens},
       .needs = Feature::kMma,
       .knobs = {"mma.warps", "mma.tiles", "mma.from", "mma.unit"},
       .offer = gemv_mma},
      {.name = "gemv_dp4a", .works = {kFewTokens}, .needs = Feature::kDp4a, .offer = gemv_dp4a},
      {.name = "gemm_int8",
       .works = {kManyTokens},
       .needs = Feature::kMma,
       .knobs = {"int8", "gemm.tile", "gemm.buffers", "gemm.blocks", "gemm.band", "gemm.splits"},
       .offer = gemm_int8},
      {.name = "gemm_mma",
       .works = {kManyTokens},
       .needs = Feature::kMma,
       .knobs = {"gemm.tile", "gemm.stages", "gemm.band", "gemm.splits"},
       .offer = gemm_mma},
      {.name = "gemm_dp4a", .works = {kManyTokens}, .needs = Feature::kDp4a, .offer = gemm_dp4a},
      {.name = "gemm_narrow", .works = {kFewTokens, kManyTokens}, .needs = Feature::kWideMma, .offer = gemm_narrow},
      {.name = "gemm_tiled",
       .works = {kManyTokens},
       .tuned = false,
       .knobs = {"gemm.tile", "gemm.columns", "gemm.depth", "gemm.splits"},
       .offer = gemm_tiled},
      {.name = "gemm_small_tiles", .works = {kOddProduct}, .tuned = false, .offer = gemm_small_tiles},
      {.name = "gemv_rows", .works = {kOneToken, kFewTokens, kOddProduct}, .tuned = false, .offer = gemv_rows},
      {.name = "gemv_columns", .works = {kOneToken, kFewTokens, kOddProduct}, .tuned = false, .offer = gemv_columns},

      {.name = "attention_split",
       .works = {kFewQueries},
       .knobs = {"attention.warps", "attention.run", "attention.stages", "attention.blocks", "attention.cluster",
                 "attention.columns"},
       .offer = attention_split},
      {.name = "attention_wgmma",
       .works = {kManyQueries},
       .needs = Feature::kWgmma,
       .knobs = {"wgmma", "attention.keys", "attention.stages", "attention.registers", "attention.turns"},
       .offer = attention_wgmma},
      {.name = "attention_mma",
       .works = {kManyQueries},
       .knobs = {"attention.keys", "attention.stages", "attention.warps", "attention.columns"},
       .offer = attention_mma},
      {.name = "attention_portable",
       .works = {kFewQueries, kManyQueries, kOddAttention},
       .tuned = false,
       .offer = attention_portable},
  };
}

}  // namespace

const ScheduleTable& schedule_table() {
  static const ScheduleTable kTable = {.rows = all_schedules(), .tasks_of = tasks_of};
  return kTable;
}

bool has_lowering(const OpDef& op) {
  switch (op.access) {
    case Access::kPointwise: return op.name == ops::kCast || pointwise_lowerings().contains(op.name);
    case Access::kView: return view_lowerings().contains(op.name);
    case Access::kGather: return gather_lowerings().contains(op.name);
    case Access::kReduction: return reduction_lowerings().contains(op.name);
    case Access::kRow: return op.name == kCumsum || op.name == kTopk || op.name == kNucleus;
    case Access::kRecurrence: return op.name == ops::kCausalConv || op.name == ops::kDeltaRule;
    case Access::kEffect: return op.name == ops::kStore || op.name == ops::kAssign;
    default: return true;
  }
}

}  // namespace kgen
