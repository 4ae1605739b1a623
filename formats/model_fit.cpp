#include "formats/model_fit.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"

namespace kgen {
namespace {

/// A key that changes what a model computes, unless it has one of two harmless values.
struct Feature {
  const char* key;
  double off = 0;
  double neutral = 0;
};

constexpr std::array kFeatures = {
    Feature{.key = "attention.causal", .off = 1, .neutral = 1},
    Feature{.key = "attention.clamp_kqv"},
    Feature{.key = "attention.indexer.head_count"},
    Feature{.key = "attention.max_alibi_bias"},
    Feature{.key = "attention.scale"},
    Feature{.key = "attention.shared_kv_layers"},
    Feature{.key = "attention.sliding_window"},
    Feature{.key = "attention.temperature_scale"},
    Feature{.key = "attn_logit_softcapping"},
    Feature{.key = "embedding_length_per_layer_input"},
    Feature{.key = "embedding_scale", .neutral = 1},
    Feature{.key = "expert_count"},
    Feature{.key = "expert_gating_func", .neutral = 1},
    Feature{.key = "expert_group_count", .neutral = 1},
    Feature{.key = "expert_weights_scale", .neutral = 1},
    Feature{.key = "final_logit_softcapping"},
    Feature{.key = "logit_scale", .neutral = 1},
    Feature{.key = "residual_scale", .neutral = 1},
    Feature{.key = "rope.scaling.yarn_log_multiplier"},
};

bool heeds(const ModelPlan& plan, std::string_view key) {
  const auto sets = [&](const Binding& b) { return b.kind == Binding::Kind::kSetting && b.name == key; };
  return std::ranges::count(plan.assumptions, key, &Assumption::key) > 0 || std::ranges::any_of(plan.bindings, sets);
}

void refuse_unheeded_features(const ModelPlan& plan, const Model& model) {
  // Weights with a Hadamard transform folded in need the same transform on the activations.
  for (const auto& entry : model.files.contents().metadata)
    if (entry.first.starts_with("prism.hadamard.")) model.lacks(strf("the transform of '{}'", printable(entry.first)));
  for (const Feature& feature : kFeatures) {
    if (heeds(plan, feature.key)) continue;
    const double value = model.files.real(model.key(feature.key), feature.off);
    if (value != feature.off && value != feature.neutral) model.lacks(strf("'{}' = {}", model.key(feature.key), value));
  }
}

/// Vision, audio and the heads that predict further tokens play no part in generating text.
bool is_skipped(std::string_view tensor, const ModelPlan& plan, const Model& model) {
  const std::vector<std::string> parts = split(tensor, ".");
  if (parts.size() < 2) return false;
  if (parts[0] != "blk") return parts[0] == "v" || parts[0] == "a" || parts[0] == "mm" || parts[0] == "mtp";
  const int64_t block = parse_integer(parts[1]).value_or(-1);
  return block >= plan.layers && block < model.blocks;
}

std::optional<std::string> misfit_of_tensors(const ModelPlan& plan, const Model& model) {
  std::set<std::string_view> taken;
  for (const Binding& binding : plan.bindings) {
    if (binding.rope.scaled) taken.insert({kRopeFactors, kLongRopeFactors, kShortRopeFactors});
    if (binding.kind != Binding::Kind::kWeight) continue;
    if (!model.find(binding.name)) return strf("it lacks the tensor '{}', which they take", printable(binding.name));
    const std::string own = form_of(model.weight(binding.name));
    if (own != binding.form)
      return strf("tensor '{}' is {}, and they take {}", printable(binding.name), own, printable(binding.form));
    taken.insert(binding.name);
  }
  for (const GgufTensor& tensor : model.files.contents().tensors)
    if (!taken.contains(tensor.name) && !is_skipped(tensor.name, plan, model))
      return strf("they do not take the tensor '{}'", printable(tensor.name));
  return std::nullopt;
}

}  // namespace

std::optional<std::string> key_text(const GgufFiles& files, const std::string& key, int item) {
  if (!files.has(key)) return std::nullopt;
  std::span items(files.contents().metadata.at(key).items);
  // Some converters repeat a value for each layer.
  if (!items.empty() && std::ranges::count(items, items[0]) == std::ssize(items)) items = items.first(1);
  if (item >= 0 && item < std::ssize(items)) items = items.subspan(item, 1);
  return join(items, ", ", [](const GgufScalar& scalar) {
    return std::visit([](const auto& value) { return strf("{}", value); }, scalar);
  });
}

double setting_of(const Model& model, const Binding& setting) {
  return model.files.positive(model.key(setting.name), setting.fallback);
}

std::optional<std::string> misfit(const ModelPlan& plan, const Model& model) {
  if (plan.architecture != model.architecture)
    return strf("it has the architecture '{}', and they are for '{}'", printable(model.architecture),
                printable(plan.architecture));
  refuse_unheeded_features(plan, model);
  const size_t tokens = model.files.list<std::string_view>("tokenizer.ggml.tokens").size();
  if (std::cmp_greater(tokens, plan.vocabulary))
    return strf("'tokenizer.ggml.tokens' has {} tokens, and they give {} logits", tokens, plan.vocabulary);
  if (std::optional<std::string> difference = misfit_of_tensors(plan, model)) return difference;
  for (const Assumption& assumption : plan.assumptions) {
    const std::string key = model.key(assumption.key);
    const std::string value = key_text(model.files, key, assumption.item).value_or(assumption.fallback);
    if (value != assumption.value)
      return strf("'{}' is {}, and they need it to be {}", printable(key), printable(value),
                  printable(assumption.value));
  }
  // These are read when the model is loaded. Reading them here refuses a bad one before that.
  for (const Binding& binding : plan.bindings) {
    if (binding.kind == Binding::Kind::kSetting) setting_of(model, binding);
    if (binding.kind == Binding::Kind::kRopeDivisors) rope_table(model, binding.rope, model.context);
  }
  return std::nullopt;
}

}  // namespace kgen
