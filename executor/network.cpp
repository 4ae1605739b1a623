// Ties the stages' parameters to memory.
#include "executor/network.h"

#include "support/error.h"
#include "support/process.h"

namespace kgen {
namespace {

std::string find_bundle(const Model& model, const Device& device) {
  const std::string path = model.files.path();
  const kgen_device_info card = device.info();
  std::error_code ignored;
  const std::string beside = std::filesystem::path(path).replace_extension(".kgb");
  for (const std::string& candidate : {beside, cached_bundle_path(model, card.capability_major, card.capability_minor)})
    if (std::filesystem::exists(candidate, ignored)) return candidate;
  refuse("there are no kernels for {}, beside it or in the cache. Name a bundle with --kernels, or make one: {}",
         model.files.name(),
         shell_words({"kgen", "model", path, "--target", strf("sm_{}{}", card.capability_major, card.capability_minor),
                      "-o", beside}));
}

Stages load_stages(const Model& model, const Device& device, const ModelOptions& options) {
  if (model.head_size % info(options.cache).block != 0)
    refuse("a {} cache needs a head size that is a multiple of {}, and {} has {}. Use an f16 cache",
           name_of(options.cache), info(options.cache).block, model.files.name(), model.head_size);
  const std::string path = options.kernels.empty() ? find_bundle(model, device) : options.kernels;
  return {model, Bundle(path), strf("'{}'", path), device, options.cache};
}

}  // namespace

TableLayout::TableLayout(const PassShape& s)
    : slots(s.tokens),
      lengths(slots + s.tokens),
      starts(lengths + s.sequences),
      rows(starts + s.sequences),
      row_starts(rows + s.rows),
      pages(row_starts + s.rows),
      ids(pages + s.sequences * s.pages),
      size(ids + (s.decode ? 0 : s.tokens)) {}

int64_t bytes_of(const kgen_argument& argument) {
  return argument.rank < 0
             ? 0
             : bytes_of(static_cast<DType>(argument.type), element_count(std::span(argument.shape, argument.rank)));
}

Network::Network(const Model& model, const ModelOptions& options)
    : model_(model),
      device_(options.device.empty() ? nullptr : options.device.c_str()),
      cache_type_(options.cache),
      stages_(load_stages(model, device_, options)),
      weights_(model),
      sequences_(options.sequences),
      rows_(std::max<int64_t>(options.sequences, 16)) {
  plan_memory(options);
  scratch_ = Buffer(device_, plan_scratch());
  cache_ = Buffer(device_, cache_bytes());
  scratch_start_ = scratch_.pointer<char>();
  cache_start_ = cache_.pointer<char>();
  weights_.upload(device_, options.progress);
}

Call Network::shaped(const Stage& stage, const PassShape& shape) const {
  constexpr int64_t kReadRowBytes = 32768;
  const std::map<std::string, int64_t> dims = {{"T", shape.tokens},
                                               {"B", shape.sequences},
                                               {"P", shape.pages},
                                               {"R", shape.rows},
                                               {"N", ceil_div(context_, kPageTokens)},
                                               {"C", 3 * shape.sequences},
                                               {"L", std::min<int64_t>(weights_.bytes() / kReadRowBytes, 65536)}};
  Call call{&stage, std::vector<kgen_argument>(stage.parameters.size())};
  for (const std::string& dim : stage.dims) call.dims.push_back(dims.contains(dim) ? dims.at(dim) : -1);
  check(kgen_kernel_infer(*stage.kernel, call.arguments.data(), 0, call.dims.data()));
  return call;
}

kgen_value Network::value_of(const Stage& stage, const std::string& name, const PassShape& shape) const {
  if (name == "epsilon" || name == "scale") {
    kgen_value value{};
    value.f32 = static_cast<float>(name == "scale" ? model_.attention_scale : model_.epsilon);
    return value;
  }
  if (name == "keys" || name == "values")
    return {.pointer = cache_start_ + layer_cache_bytes(context_) * (2 * stage.layer + (name == "keys" ? 0 : 1))};
  if (name == "rope_divisors") return {.pointer = weights_.rope_divisors()};
  if (name == "words") return {.pointer = weights_.start()};
  const auto in_scratch = [&](const std::string& range, int64_t words) {
    return kgen_value{.pointer = scratch_start_ + offsets_.at(range) + words * 4};
  };
  if (name == "ids" && shape.decode) return in_scratch(picks(1 - shape.parity), 0);
  if (name == "best" || name == "best_logits")
    return in_scratch(picks(shape.parity), name == "best" ? 0 : kMostSequences);
  const TableLayout t(shape);
  const std::map<std::string, int64_t> lists = {
      {"positions", t.positions},   {"counters", t.positions}, {"slots", t.slots},
      {"lengths", t.lengths},       {"starts", t.starts},      {"rows", t.rows},
      {"row_starts", t.row_starts}, {"pages", t.pages},        {"ids", t.ids}};
  if (lists.contains(name)) return in_scratch("table", lists.at(name));
  if (!offsets_.contains(name))
    fail(Fault::kInvalidArtifact,
         "the bundle's step '{}' takes '{}', which this kgen does not know. Make it again with `kgen model`",
         stage.role, name);
  return in_scratch(name, 0);
}

Call Network::bound(const Stage& stage, const PassShape& shape) const {
  Call call = shaped(stage, shape);
  for (size_t i = 0; i < stage.parameters.size(); i++) {
    const auto& [name, weight] = stage.parameters[i];
    call.arguments[i].value = weight ? kgen_value{.pointer = weights_.address(*weight)}
                                     : value_of(stage, name.starts_with("next_") ? name.substr(5) : name, shape);
  }
  return call;
}

std::vector<Call> Network::calls(const PassShape& shape, bool layers) const {
  std::vector<Call> all;
  const auto add = [&](const Stage& stage) { all.push_back(bound(stage, shape)); };
  if (layers) add(stages_.embed);
  for (const Stages::Layer& layer : std::span(stages_.layers).first(layers ? stages_.layers.size() : 0)) {
    if (shape.tokens == 1) {
      add(layer.project_one);
    } else {
      add(layer.project), add(layer.place);
    }
    add(shape.tokens == shape.sequences ? layer.attend : layer.attend_packed);
    add(layer.output), add(layer.gate_up), add(layer.down);
  }
  if (shape.rows > 0) add(stages_.head), add(stages_.pick);
  if (shape.decode) add(stages_.advance);
  return all;
}

Call Network::read_call() const { return bound(stages_.read, {}); }

void Network::enqueue(const Call& call, kgen_stream stream) const {
  call.stage->kernel->launch(stream, call.arguments,
                             {.workspace = scratch_start_ + offsets_.at("workspace"),
                              .workspace_bytes = static_cast<uint64_t>(workspace_bytes_),
                              .dims = call.dims.data()});
}

}  // namespace kgen
