// Ties the stages' parameters to memory.
#include "executor/model/card.h"

#include <algorithm>
#include <ranges>

#include "formats/model_fit.h"
#include "support/error.h"

namespace kgen {
namespace {

using Kind = Binding::Kind;

int kernel_index(const Bundle& bundle, const std::string& name, kgen_kernel_info& info) {
  int count = 0;
  check(kgen_bundle_kernel_count(bundle, &count));
  for (int i = 0; i < count; i++) {
    check(kgen_bundle_kernel(bundle, i, &info));
    if (info.name == name) return i;
  }
  bad_plan(strf("calls '{}', which is not there", printable(name)));
}

}  // namespace

void bad_plan(const std::string& why) {
  fail(Fault::kInvalidArtifact, "the bundle's model plan {}. Make the bundle again with `kgen model`", why);
}

int64_t bytes_of(const kgen_argument& argument) {
  if (argument.rank < 0) return 0;
  return bytes_of(static_cast<DType>(argument.type), element_count(std::span(argument.shape, argument.rank)));
}

Card::Card(const Part& part, const Bundle& bundle, const Device& device)
    : part_(part), device_(device), stream_(device_) {
  for (const Pass& pass : part.plan.passes) {
    if (pass.cache != part.cache) continue;
    passes_.push_back(&pass);
    for (const Stage& stage : stages_of(pass)) add_stage(stage, bundle);
    note_next_weights(stages_of(pass));
  }
  if (part.fp8) add_fp8_prefill(bundle);
  for (const Stage& stage : sampling_stages()) add_stage(stage, bundle);
  add_stage(part.plan.advance, bundle);
  add_stage(part.plan.read, bundle);
}

std::vector<Stage> Card::sampling_stages() const {
  const std::optional<SamplingStages>& stages = part_.plan.sampling;
  if (!stages || !has_logits()) return {};
  std::vector<Stage> all = {stages->rank, stages->edit, stages->draw, stages->report};
  if (part_.plan.accept) all.push_back(*part_.plan.accept);
  return all;
}

void Card::add_stage(const Stage& stage, const Bundle& bundle) {
  kgen_kernel_info info;
  const int index = kernel_index(bundle, stage.kernel, info);
  if (info.parameter_count != std::ssize(stage.bindings)) bad_plan(strf("does not fit the kernel '{}'", info.name));
  if (!kernels_.contains(stage.kernel)) {
    LoadedKernel loaded{.kernel = Kernel(bundle, device_, stage.kernel)};
    for (int i = 0; i < info.dim_count; i++) {
      const char* dim = nullptr;
      check(kgen_bundle_dim(bundle, index, i, &dim));
      loaded.dims.emplace_back(dim);
    }
    kernels_.emplace(stage.kernel, std::move(loaded));
  }
  for (const size_t id : stage.bindings) {
    const Binding& binding = part_.plan.bindings[id];
    if (weight_offsets_.contains(id)) continue;
    if (binding.kind == Kind::kWeight) weight_offsets_[id] = weights_.add(part_.model.weight(binding.name).bytes);
    if (binding.kind == Kind::kSetting) scalars_[id] = static_cast<float>(setting_of(part_.model, binding));
    if (binding.kind == Kind::kRopeGain) scalars_[id] = 1;
    if (binding.kind != Kind::kRopeDivisors) continue;
    // Their values may depend on the context, so they are filled in later.
    std::vector<double>& divisors = rope_divisors_[id];
    divisors.resize(binding.rope.dims / 2);
    weight_offsets_[id] = weights_.add({reinterpret_cast<char*>(divisors.data()), divisors.size() * sizeof(double)});
  }
}

/// A stage's weights mostly lie together, and the longest such run counts. Stacks of experts are left out, since the
/// pass decides which of those are read.
Card::Range Card::streamed_by(const Stage& stage) const {
  std::map<int64_t, int64_t> sizes;
  bool has_matrix = false;
  for (const size_t id : stage.bindings) {
    const Binding& binding = part_.plan.bindings[id];
    if (binding.kind != Kind::kWeight) continue;
    const GgufTensor& weight = part_.model.weight(binding.name);
    has_matrix |= weight.shape.size() == 2;
    if (weight.shape.size() <= 2) sizes[weight_offsets_.at(id)] = round_up(std::ssize(weight.bytes), kRangeAlignment);
  }
  Range longest{};
  Range run{};
  for (const auto& [offset, bytes] : sizes) {
    if (std::cmp_not_equal(offset - run.offset, run.bytes)) run = {.offset = offset};
    run.bytes += bytes;
    if (run.bytes > longest.bytes) longest = run;
  }
  return has_matrix ? longest : Range{};
}

/// The largest of a stage's stacks of experts; no bytes if it has none.
Card::NextWeights Card::experts_of(const Stage& stage) const {
  NextWeights largest{};
  for (const size_t id : stage.bindings) {
    const Binding& binding = part_.plan.bindings[id];
    if (binding.kind != Kind::kWeight) continue;
    const GgufTensor& weight = part_.model.weight(binding.name);
    const int64_t experts = part_.model.experts_in(weight.shape);
    if (experts > 0 && weight.bytes.size() > largest.range.bytes)
      largest = {.range = {.offset = weight_offsets_.at(id), .bytes = weight.bytes.size()},
                 .experts = static_cast<uint32_t>(experts)};
  }
  return largest;
}

/// A stage with no matrix, such as attention, leaves the memory idle, so the stage before it looks past it. Only a
/// stage that has experts itself knows which of the following stage's are read.
void Card::note_next_weights(std::span<const Stage> stages) {
  Range next{};
  NextWeights following_experts{};
  for (const Stage& stage : std::views::reverse(stages)) {
    const NextWeights own_experts = experts_of(stage);
    const bool knows_experts = own_experts.experts > 0 && following_experts.experts > 0;
    next_weights_[&stage] = knows_experts ? following_experts : NextWeights{.range = next};
    following_experts = own_experts;
    if (const Range own = streamed_by(stage); own.bytes > 0) next = own;
  }
}

void Card::load(const Capacity& capacity, const std::function<void(size_t)>& copied) {
  const auto table_of = [&](size_t id) {
    return rope_table(part_.model, part_.plan.bindings[id].rope, capacity.context);
  };
  for (auto& [id, divisors] : rope_divisors_) std::ranges::copy(table_of(id).divisors, divisors.begin());
  for (auto& [id, scalar] : scalars_)
    if (part_.plan.bindings[id].kind == Kind::kRopeGain) scalar = static_cast<float>(table_of(id).gain);
  capacity_ = capacity;
  state_plan_ = plan_states(capacity);
  scratch_plan_ = plan_scratch(capacity);
  scratch_ = Buffer(device_, scratch_plan_.bytes);
  states_ = Buffer(device_, state_plan_.bytes);
  scratch_start_ = scratch_.pointer<char>();
  states_start_ = states_.pointer<char>();
  weights_.upload(device_, copied);
  if (!copy_stages_.empty()) make_copies();
}

std::span<const Stage> Card::stages_of(const Pass& pass) const {
  return {std::ranges::lower_bound(pass.stages, part_.first_layer, {}, &Stage::layer),
          std::ranges::lower_bound(pass.stages, part_.end_layer, {}, &Stage::layer)};
}

const Pass& Card::pass_for(const PassShape& shape) const {
  if (fp8_pass_ && shape.packed && shape.tokens >= part_.plan.fp8->fewest_tokens) return *fp8_pass_;
  for (const Pass* pass : passes_) {
    if (pass->guard == Pass::Guard::kAny) return *pass;
    if (!shape.packed && (pass->guard == Pass::Guard::kOneTokenEach || shape.tokens == 1)) return *pass;
  }
  bad_plan(strf("has no pass for {} tokens", shape.tokens));
}

int64_t Card::stream_offset(const PassShape& shape, int layer) const {
  const Pass& pass = pass_for(shape);
  return scratch_plan_.buffers.at(&pass).at(pass.streams.at(layer));
}

int64_t Card::input_bytes(const PassShape& shape) const {
  const Pass& pass = pass_for(shape);
  for (const Stage& stage : stages_of(pass)) {
    const auto found = std::ranges::find(stage.bindings, pass.streams.at(part_.first_layer));
    if (found != stage.bindings.end())
      return bytes_of(shaped(stage, shape, capacity_).arguments[found - stage.bindings.begin()]);
  }
  return 0;
}

int64_t Card::window_of(const Stage& stage) const {
  for (const size_t id : stage.bindings)
    if (part_.plan.bindings[id].kind == Kind::kCache) return part_.plan.bindings[id].window;
  return 0;
}

Call Card::shaped(const Stage& stage, const PassShape& shape, const Capacity& capacity) const {
  constexpr int64_t kReadRowBytes = 32768;
  const std::map<std::string_view, int64_t> dims = {{"T", shape.tokens},
                                                    {"B", shape.sequences},
                                                    {"P", shape.pages},
                                                    {"R", shape.rows},
                                                    {"E", shape.edits},
                                                    {"N", capacity.pages(window_of(stage))},
                                                    {"Z", capacity.state_slots()},
                                                    {"C", TableLayout(shape, std::ssize(capacity.windows)).counters()},
                                                    {"L", std::min<int64_t>(weights_.bytes() / kReadRowBytes, 65536)}};
  Call call{.stage = &stage,
            .kernel = &kernels_.at(stage.kernel),
            .arguments = std::vector<kgen_argument>(stage.bindings.size())};
  for (const std::string& dim : call.kernel->dims) call.dims.push_back(dims.contains(dim) ? dims.at(dim) : -1);
  check(kgen_kernel_infer(call.kernel->kernel, call.arguments.data(), 0, call.dims.data()));
  return call;
}

const void* Card::field(const Binding& binding, const PassShape& shape, const TableLayout& layout) const {
  const std::string& name = binding.name;
  if (const std::optional<int64_t> word = layout.find(name, capacity_.pool_of(binding.window)))
    return scratch_start_ + table() + *word * 4;
  if (const std::optional<int64_t> offset = PickRecord::find(name))
    return scratch_start_ + picks(shape.parity) + *offset;
  if (name == fields::kIds) return scratch_start_ + ids();
  if (name == fields::kLogits) return scratch_start_ + logits();
  if (name == fields::kWords) return weights_.start();
  bad_plan(strf("takes '{}', which this kgen does not know", printable(name)));
}

void Card::bind(Call& call, const PassShape& shape, const TableLayout& layout, const Offsets& buffers) const {
  const Stage& stage = *call.stage;
  call.hints = {};
  if (const auto next = next_weights_.find(&stage); next != next_weights_.end())
    call.hints = {.next = weights_.start() + next->second.range.offset,
                  .next_bytes = next->second.range.bytes,
                  .next_experts = next->second.experts};
  for (size_t i = 0; i < stage.bindings.size(); i++) {
    const size_t id = stage.bindings[i];
    const Binding& binding = part_.plan.bindings[id];
    kgen_value& value = call.arguments[i].value;
    switch (binding.kind) {
      case Kind::kWeight:
      case Kind::kRopeDivisors: value.pointer = weights_.start() + weight_offsets_.at(id); break;
      case Kind::kCopy:
        if (!copy_offsets_.contains(id)) bad_plan(strf("takes '{}', which it does not make", printable(binding.name)));
        value.pointer = copies_start_ + copy_offsets_.at(id);
        break;
      case Kind::kBuffer: value.pointer = scratch_start_ + buffers.at(id); break;
      case Kind::kCache:
      case Kind::kState: value.pointer = states_start_ + state_plan_.offsets.at(id); break;
      case Kind::kField: value.pointer = field(binding, shape, layout); break;
      case Kind::kSetting:
      case Kind::kRopeGain: value.f32 = scalars_.at(id); break;
    }
  }
}

Call Card::read_call() const {
  Call call = shaped(part_.plan.read, {}, capacity_);
  bind(call, {}, TableLayout({}, 0), scratch_plan_.read_buffers);
  return call;
}

void Card::for_each_call(const PassShape& shape, Stages which, const std::function<void(const Call&)>& take) const {
  const TableLayout layout(shape, std::ssize(capacity_.windows));
  // Layers share their kernels, so each is sized only once. That keeps plain launches ahead of the card.
  std::map<std::pair<std::string_view, int64_t>, Call> sized;
  const auto visit = [&](const Stage& stage, const Offsets& buffers) {
    const auto [entry, fresh] = sized.try_emplace({stage.kernel, window_of(stage)});
    Call& call = entry->second;
    if (fresh) call = shaped(stage, shape, capacity_);
    call.stage = &stage;
    bind(call, shape, layout, buffers);
    take(call);
  };
  const Pass& pass = pass_for(shape);
  const Offsets& buffers = scratch_plan_.buffers.at(&pass);
  const std::optional<SamplingStages>& sampling = part_.plan.sampling;
  for (const Stage& stage : stages_of(pass)) {
    if (stage.layer < part_.plan.layers ? which == Stages::kAfterLayers : shape.rows == 0) continue;
    if (&stage != &pass.stages.back() || !sampling) {
      visit(stage, buffers);
      continue;
    }
    if (shape.ranks) visit(sampling->rank, scratch_plan_.sampling_buffers);
    if (shape.edits > 0) visit(sampling->edit, scratch_plan_.sampling_buffers);
    shape.draws ? visit(sampling->draw, scratch_plan_.sampling_buffers) : visit(stage, buffers);
    if (shape.ranks) visit(sampling->report, scratch_plan_.sampling_buffers);
    if (shape.verifies) visit(part_.plan.accept.value(), scratch_plan_.sampling_buffers);
  }
  if (which == Stages::kAll && shape.is_decode()) visit(part_.plan.advance, scratch_plan_.read_buffers);
}

void Card::enqueue(const PassShape& shape, Stages which, const Stream& stream) const {
  for_each_call(shape, which, [&](const Call& call) { enqueue(call, stream); });
}

void Card::enqueue(const Call& call, const Stream& stream) const {
  const auto own = scratch_plan_.workspaces.find(call.stage);
  const Range& workspace = own != scratch_plan_.workspaces.end() ? own->second : scratch_plan_.other_workspace;
  call.kernel->kernel.launch(
      stream, call.arguments,
      {.workspace = scratch_start_ + workspace.offset, .workspace_bytes = workspace.bytes, .dims = call.dims.data()},
      call.hints);
}

}  // namespace kgen
