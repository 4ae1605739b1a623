// Lays out a card's states, and its scratch memory by when each buffer is live.
#include "executor/model/card.h"

namespace kgen {
namespace {

struct Lifetime {
  size_t binding;
  size_t first;  ///< The index of a stage.
  size_t last;
  int64_t bytes;
  int64_t crowd = 0;  ///< The live bytes of the most crowded stage of its life.
};

/// A stage's call at its largest.
struct SizedCall {
  explicit SizedCall(Call shaped)
      : call(std::move(shaped)),
        workspace_bytes(static_cast<int64_t>(call.kernel->kernel.workspace_bytes(call.dims))) {}

  Call call;
  int64_t workspace_bytes;
};

/// Those of the most crowded stage come first, since it decides the total, and within a stage the largest.
void sort_for_placing(std::vector<Lifetime>& lifetimes) {
  std::vector<int64_t> live_bytes;  // For each stage.
  for (const Lifetime& life : lifetimes) {
    live_bytes.resize(std::max(live_bytes.size(), life.last + 1));
    for (size_t stage = life.first; stage <= life.last; stage++) live_bytes[stage] += life.bytes;
  }
  for (Lifetime& life : lifetimes)
    life.crowd = std::ranges::max(std::span(live_bytes).subspan(life.first, life.last + 1 - life.first));
  std::ranges::sort(lifetimes, {},
                    [](const Lifetime& life) { return std::tuple(-life.crowd, -life.bytes, life.binding); });
}

/// Places each at the lowest offset that is free for all its life. Gives the bytes that all take.
int64_t place_buffers(std::vector<Lifetime> lifetimes, int64_t start, std::map<size_t, int64_t>& offsets) {
  sort_for_placing(lifetimes);
  std::vector<std::vector<std::pair<int64_t, int64_t>>> taken;  // For each stage, the ranges that are in use.
  int64_t end = start;
  for (const Lifetime& life : lifetimes) {
    taken.resize(std::max(taken.size(), life.last + 1));
    std::set<std::pair<int64_t, int64_t>> others;
    for (size_t stage = life.first; stage <= life.last; stage++)
      others.insert(taken[stage].begin(), taken[stage].end());
    const int64_t bytes = round_up(life.bytes, kRangeAlignment);
    int64_t offset = start;
    for (const auto& [from, to] : others)
      if (from < offset + bytes) offset = std::max(offset, to);
    for (size_t stage = life.first; stage <= life.last; stage++) taken[stage].emplace_back(offset, offset + bytes);
    offsets[life.binding] = offset;
    end = std::max(end, offset + bytes);
  }
  return end;
}

/// Every size that a kernel asks for grows with its dimensions, so the largest pass settles them.
PassShape largest_shape(Pass::Guard guard, const Capacity& capacity) {
  const bool packed = guard == Pass::Guard::kAny;
  const int64_t sequences = guard == Pass::Guard::kOneToken ? 1 : capacity.sequences;
  return {.packed = packed,
          .tokens = packed ? capacity.chunk : sequences,
          .sequences = packed ? capacity.packed_sequences() : sequences,
          .pages = capacity.table_columns(),
          .rows = capacity.rows(),
          .edits = capacity.edits()};
}

}  // namespace

Card::StatePlan Card::plan_states(const Capacity& capacity) const {
  StatePlan plan;
  RangeList layout;
  for (const Pass* pass : passes_) {
    for (const Stage& stage : stages_of(*pass)) {
      for (size_t i = 0; i < stage.bindings.size(); i++) {
        const size_t id = stage.bindings[i];
        const Binding::Kind kind = part_.plan.bindings[id].kind;
        if ((kind != Binding::Kind::kCache && kind != Binding::Kind::kState) || plan.offsets.contains(id)) continue;
        plan.offsets[id] =
            layout.take(bytes_of(shaped(stage, largest_shape(pass->guard, capacity), capacity).arguments[i]));
      }
    }
  }
  plan.bytes = layout.bytes;
  return plan;
}

Card::ScratchPlan Card::plan_scratch(const Capacity& capacity) const {
  ScratchPlan plan;
  RangeList layout;
  plan.table =
      layout.take(TableLayout(largest_shape(Pass::Guard::kAny, capacity), std::ssize(capacity.windows)).size() * 4);
  plan.ids = layout.take(std::max(capacity.chunk, capacity.rows()) * 4);
  plan.picks = layout.take(2 * sizeof(PickRecord));
  plan.logits = layout.take(has_logits() ? capacity.rows() * part_.plan.vocabulary * 4 : 0);

  // A stage's workspace is a buffer that lives for that stage alone. It is numbered after the bindings.
  const size_t first_workspace = part_.plan.bindings.size();
  const auto find_lifetimes = [&](std::span<const Stage> stages, const PassShape& shape) {
    std::map<size_t, Lifetime> lives;
    std::map<std::string_view, SizedCall> sized;  // By kernel, since layers share theirs.
    for (size_t s = 0; s < stages.size(); s++) {
      const Stage& stage = stages[s];
      const auto has_cache = [&](size_t id) { return part_.plan.bindings[id].kind == Binding::Kind::kCache; };
      if (!sized.contains(stage.kernel) || std::ranges::any_of(stage.bindings, has_cache))
        sized.insert_or_assign(stage.kernel, SizedCall(shaped(stage, shape, capacity)));
      const auto& [call, workspace_bytes] = sized.at(stage.kernel);
      lives[first_workspace + s] = {.binding = first_workspace + s, .first = s, .last = s, .bytes = workspace_bytes};
      for (size_t i = 0; i < stage.bindings.size(); i++) {
        const size_t id = stage.bindings[i];
        if (part_.plan.bindings[id].kind != Binding::Kind::kBuffer) continue;
        Lifetime& life = lives.try_emplace(id, Lifetime{.binding = id, .first = s}).first->second;
        life.last = s;
        life.bytes = std::max(life.bytes, bytes_of(call.arguments[i]));
      }
    }
    return lives;
  };
  const auto outside_passes = [&](std::span<const Stage> stages, const PassShape& shape) {
    std::map<size_t, Lifetime> lives = find_lifetimes(stages, shape);
    for (size_t s = 0; s < stages.size(); s++) {
      const auto bytes = static_cast<uint64_t>(lives.extract(first_workspace + s).mapped().bytes);
      plan.other_workspace.bytes = std::max(plan.other_workspace.bytes, bytes);
    }
    return lives;
  };
  const auto place = [&](const std::map<size_t, Lifetime>& lives, int64_t start, Offsets& offsets) {
    std::vector<Lifetime> all;
    for (const auto& entry : lives) all.push_back(entry.second);
    return place_buffers(all, start, offsets);
  };

  // `advance` may run between a pass and the reading of its output, so these two stages keep buffers of their own.
  outside_passes({&part_.plan.advance, 1}, largest_shape(Pass::Guard::kOneTokenEach, capacity));
  layout.bytes = place(outside_passes({&part_.plan.read, 1}, {}), layout.bytes, plan.read_buffers);
  // The copies are made before any pass, and need only a workspace.
  outside_passes(copy_stages_, {});
  // The sampling stages run once the logits are there, so they may take the place of a pass's buffers.
  PassShape sampled = largest_shape(Pass::Guard::kAny, capacity);
  sampled.rows = capacity.drawn_rows();
  int64_t end = place(outside_passes(sampling_stages(), sampled), layout.bytes, plan.sampling_buffers);
  for (const Pass* pass : passes_) {
    const std::span<const Stage> stages = stages_of(*pass);
    std::map<size_t, Lifetime> lives = find_lifetimes(stages, largest_shape(pass->guard, capacity));
    // The profiler repeats a pass from the card's input, and more rows of logits may be asked of its output.
    if (part_.first_layer >= 0) {
      const size_t input = pass->streams[part_.first_layer];
      lives[input] = {.binding = input, .first = 0, .last = stages.size(), .bytes = lives[input].bytes};
    }
    lives.at(pass->streams[std::min(part_.end_layer, part_.plan.layers)]).last = stages.size();
    end = std::max(end, place(lives, layout.bytes, plan.buffers[pass]));
    for (size_t s = 0; s < stages.size(); s++) {
      plan.workspaces[&stages[s]] = {.offset = plan.buffers[pass].at(first_workspace + s),
                                     .bytes = static_cast<uint64_t>(lives.at(first_workspace + s).bytes)};
    }
  }
  plan.other_workspace.offset = end;
  plan.bytes = end + static_cast<int64_t>(plan.other_workspace.bytes) + kRangeAlignment;
  return plan;
}

}  // namespace kgen
