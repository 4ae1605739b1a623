#include "executor/model/table.h"

#include "formats/model_plan.h"

namespace kgen {

TableLayout::TableLayout(const PassShape& shape, int64_t pools) {
  using namespace fields;
  const auto add = [&](std::string_view field, int64_t words, int64_t pool = 0) {
    lists_.push_back({.field = field, .pool = pool, .start = size_});
    // A list of floats must start on 16 bytes.
    size_ += round_up(words, 4);
  };
  add(kCounters, 0);
  add(kPositions, shape.tokens);
  for (int64_t pool = 0; pool < pools; pool++) add(kSlots, shape.tokens, pool);
  add(kLengths, shape.sequences);
  counters_ = size_;
  for (const char* field : {kStarts, kFrom, kTo}) add(field, shape.sequences);
  for (int64_t pool = 0; pool < pools; pool++) add(kPages, shape.sequences * shape.pages, pool);

  add(kSeeds, shape.rows * 2);
  for (const char* field : {kRows, kRowStarts, kTemperatures, kTopK, kTopP, kMinP, kRepeatPenalties, kPresencePenalties,
                            kFrequencyPenalties, kDrafts})
    add(field, shape.rows);
  for (const char* field : {kEditRows, kEditTokens, kEditCounts, kEditBiases}) add(field, shape.edits);
}

std::optional<int64_t> TableLayout::find(std::string_view field, int64_t pool) const {
  for (const List& list : lists_)
    if (list.pool == pool && list.field == field) return list.start;
  return std::nullopt;
}

int64_t PickRecord::filled_bytes(const PassShape& shape) {
  if (shape.ranks) return sizeof(PickRecord);
  return shape.verifies ? offsetof(PickRecord, best_values) : offsetof(PickRecord, accepted);
}

std::optional<int64_t> PickRecord::find(std::string_view field) {
  if (field == fields::kBest) return offsetof(PickRecord, best);
  if (field == fields::kBestLogits) return offsetof(PickRecord, best_logits);
  if (field == fields::kAccepted) return offsetof(PickRecord, accepted);
  if (field == fields::kBestValues) return offsetof(PickRecord, best_values);
  if (field == fields::kLikeliest) return offsetof(PickRecord, likeliest);
  if (field == fields::kLikeliestValues) return offsetof(PickRecord, likeliest_values);
  return std::nullopt;
}

}  // namespace kgen
