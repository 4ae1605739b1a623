// The names of the fields and of the enums' values here are a stored format.
#include "formats/model_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.h"

namespace kgen {

using Json = nlohmann::json;

NLOHMANN_JSON_SERIALIZE_ENUM(Binding::Kind, {{Binding::Kind::kBuffer, "buffer"},
                                             {Binding::Kind::kWeight, "weight"},
                                             {Binding::Kind::kCache, "cache"},
                                             {Binding::Kind::kState, "state"},
                                             {Binding::Kind::kField, "field"},
                                             {Binding::Kind::kSetting, "setting"},
                                             {Binding::Kind::kRopeDivisors, "rope_divisors"},
                                             {Binding::Kind::kRopeGain, "rope_gain"},
                                             {Binding::Kind::kCopy, "copy"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Pass::Guard, {{Pass::Guard::kAny, "any"},
                                           {Pass::Guard::kOneToken, "one_token"},
                                           {Pass::Guard::kOneTokenEach, "one_token_each"}})
NLOHMANN_JSON_SERIALIZE_ENUM(DType, {{DType::kF16, "f16"}, {DType::kQ8_0, "q8_0"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RopeRecipe, dims, base_key, base, scaled)

// Most bindings use few of their fields, so the others are left out.
void to_json(Json& json, const Binding& binding) {
  json = {{"kind", binding.kind}, {"name", binding.name}};
  if (!binding.form.empty()) json["form"] = binding.form;
  if (binding.window != 0) json["window"] = binding.window;
  if (binding.fallback) json["fallback"] = *binding.fallback;
  if (binding.rope.dims != 0) json["rope"] = binding.rope;
}

void from_json(const Json& json, Binding& binding) {
  json.at("kind").get_to(binding.kind);
  json.at("name").get_to(binding.name);
  binding.form = json.value("form", "");
  binding.window = json.value("window", int64_t{0});
  if (json.contains("fallback")) binding.fallback = json["fallback"].get<double>();
  binding.rope = json.value("rope", RopeRecipe());
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, kernel, role, layer, bindings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pass, cache, guard, stages, streams)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SamplingStages, rank, edit, draw, report)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fp8Prefill, fewest_tokens, copies, passes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assumption, key, item, fallback, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelPlan, architecture, layers, vocabulary, most_context, assumptions, bindings,
                                   passes, advance, read)

namespace {

bool is_valid(const ModelPlan& plan) {
  const auto known = [&](size_t binding) { return binding < plan.bindings.size(); };
  const auto valid_binding = [](const Binding& binding) {
    return binding.window >= 0 && binding.window <= INT32_MAX && binding.rope.dims >= 0 && binding.rope.dims <= 1 << 20;
  };
  const auto valid_stage = [&](const Stage& stage) {
    return stage.layer >= -1 && stage.layer <= plan.layers && std::ranges::all_of(stage.bindings, known);
  };
  const auto valid_pass = [&](const Pass& pass) {
    return std::ssize(pass.streams) - 1 == plan.layers && std::ranges::all_of(pass.streams, known) &&
           std::ranges::all_of(pass.stages, valid_stage) && std::ranges::is_sorted(pass.stages, {}, &Stage::layer);
  };
  const std::optional<SamplingStages>& s = plan.sampling;
  if (s && !std::ranges::all_of(std::array{s->rank, s->edit, s->draw, s->report}, valid_stage)) return false;
  if (plan.accept && (!s || !valid_stage(*plan.accept))) return false;
  const auto valid_fp8 = [&](const Fp8Prefill& fp8) {
    return fp8.fewest_tokens > 1 && fp8.fewest_tokens <= kMostChunkTokens &&
           std::ranges::all_of(fp8.copies, valid_stage) && std::ranges::all_of(fp8.passes, valid_pass);
  };
  if (plan.fp8 && !valid_fp8(*plan.fp8)) return false;
  if (plan.most_sequences < 1 || plan.most_sequences > kMostSequences) return false;
  return plan.layers > 0 && plan.vocabulary > 0 && plan.most_context > 0 && plan.most_context <= kMostContext &&
         std::ranges::all_of(plan.bindings, valid_binding) && std::ranges::all_of(plan.passes, valid_pass) &&
         valid_stage(plan.advance) && valid_stage(plan.read);
}

}  // namespace

size_t BindingIndex::operator()(const Binding& binding) {
  const auto [entry, fresh] = known_.try_emplace(binding, plan_.bindings.size());
  if (fresh) plan_.bindings.push_back(binding);
  return entry->second;
}

std::string write_model_plan(const ModelPlan& plan) {
  Json json = plan;
  json["most_sequences"] = plan.most_sequences;
  if (plan.sampling) json["sampling"] = *plan.sampling;
  if (plan.accept) json["accept"] = *plan.accept;
  if (plan.fp8) json["fp8"] = *plan.fp8;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

ModelPlan read_model_plan(std::string_view text, const std::string& name) {
  std::string why = "it names what is not there";
  try {
    const Json json = Json::parse(text);
    auto plan = json.get<ModelPlan>();
    // A plan may lack these.
    plan.most_sequences = json.value("most_sequences", plan.most_sequences);
    if (json.contains("sampling")) plan.sampling = json["sampling"].get<SamplingStages>();
    if (json.contains("accept")) plan.accept = json["accept"].get<Stage>();
    if (json.contains("fp8")) plan.fp8 = json["fp8"].get<Fp8Prefill>();
    if (is_valid(plan)) return plan;
  } catch (const Json::exception& error) {
    why = printable(error.what(), 200);
  }
  fail(Fault::kInvalidArtifact, "the model plan in {} is damaged: {}. Make the bundle again with `kgen model`", name,
       why);
}

}  // namespace kgen
