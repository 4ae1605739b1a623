#include "executor/model/unplanned_bundles.h"

#include <algorithm>
#include <cmath>

#include "formats/model_fit.h"
#include "support/error.h"

namespace kgen {
namespace {

using Kind = Binding::Kind;

struct OldKernel {
  std::string name;
  /// Each parameter's name, and its type and shape as the signature writes them.
  std::vector<std::pair<std::string, std::string>> parameters;
};

std::vector<OldKernel> kernels_of(const Bundle& bundle) {
  int count = 0;
  check(kgen_bundle_kernel_count(bundle, &count));
  std::vector<OldKernel> kernels;
  for (int i = 0; i < count; i++) {
    kgen_kernel_info kernel;
    check(kgen_bundle_kernel(bundle, i, &kernel));
    const std::string_view signature = kernel.signature;
    kernels.push_back({kernel.name});
    for (size_t at = 0; std::ssize(kernels.back().parameters) < kernel.parameter_count;) {
      kgen_parameter_info parameter;
      check(kgen_bundle_parameter(bundle, i, static_cast<int>(kernels.back().parameters.size()), &parameter));
      at = signature.find(": ", at) + 2;
      kernels.back().parameters.emplace_back(parameter.name, signature.substr(at, signature.find(']', at) + 1 - at));
    }
  }
  return kernels;
}

class Planner {
 public:
  Planner(const Model& model, const Bundle& bundle, const std::string& name)
      : model_(model), name_(name), kernels_(kernels_of(bundle)) {}

  ModelPlan plan() {
    const std::string& architecture = model_.architecture;
    if (architecture != "llama" && architecture != "qwen2" && architecture != "qwen3")
      misfits(strf("it has the architecture '{}', and they are for llama, qwen2 or qwen3", printable(architecture)));
    read_keys();
    for (const DType cache : {DType::kF16, DType::kQ8_0}) {
      if (head_size_ % info(cache).block != 0) continue;
      cache_form_ = strf("{}[N, {}, {}, {}]", name_of(cache), kPageTokens, groups_, head_size_);
      for (const Pass::Guard guard : {Pass::Guard::kOneToken, Pass::Guard::kOneTokenEach, Pass::Guard::kAny})
        add_pass(cache, guard);
    }
    plan_.advance = stage("advance", plan_.layers);
    plan_.read = stage("read", plan_.layers);
    return plan_;
  }

 private:
  [[noreturn]] void misfits(const std::string& why) const {
    fail(Fault::kInvalidArtifact, "the kernels in {} do not fit {}: {}. Make its own with `kgen model`", name_,
         model_.files.name(), why);
  }

  void read_keys() {
    const GgufFiles& files = model_.files;
    const int64_t width = files.integer(model_.key("embedding_length"), 1, 1 << 20);
    const int64_t heads = files.integer(model_.key("attention.head_count"), 1, 1024);
    groups_ = files.integer(model_.key("attention.head_count_kv"), 1, heads, heads);
    head_size_ = files.integer(model_.key("attention.key_length"), 2, 4096, std::max<int64_t>(width / heads, 2));
    rope_ = {.dims = head_size_, .base_key = "rope.freq_base", .base = 10000, .scaled = true};
    const double gain = rope_table(model_, rope_, model_.context).gain;
    scale_ = files.positive(model_.key("attention.scale"), 1 / std::sqrt(head_size_)) * gain * gain;

    plan_.architecture = model_.architecture;
    plan_.layers = static_cast<int>(model_.blocks);
    plan_.vocabulary = element_count(model_.weight("token_embd.weight").shape) / width;
    // These kernels have no window, so they run only within it.
    const int64_t window = files.integer(model_.key("attention.sliding_window"), 0, INT64_MAX, 0);
    plan_.most_context = most_pages(groups_) * kPageTokens;
    if (window > 0 && window < model_.context) plan_.most_context = std::min(plan_.most_context, window);
    for (const char* key : {"attention.sliding_window", "attention.scale"})
      plan_.assumptions.insert({.key = key, .value = key_text(files, model_.key(key), -1).value_or("")});
    const std::string size = strf("{}", head_size_);
    for (const char* key : {"attention.value_length", "rope.dimension_count"})
      plan_.assumptions.insert({.key = key, .fallback = size, .value = size});
  }

  void add_pass(DType cache, Pass::Guard guard) {
    Pass pass{.cache = cache, .guard = guard};
    const std::string style = model_.architecture == "llama" ? "_norm" : "_neox";
    std::vector<std::string> roles = {"project", "place" + style};
    if (guard == Pass::Guard::kOneToken) roles = {"project_one" + style};
    roles.insert(roles.end(), {guard == Pass::Guard::kAny ? "attend_packed" : "attend", "output", "gate_up", "down"});
    pass.stages.push_back(stage("embed", -1));
    for (int layer = 0; layer < plan_.layers; layer++)
      for (const std::string& role : roles) pass.stages.push_back(stage(role, layer));
    pass.stages.push_back(stage("head", plan_.layers));
    pass.stages.push_back(stage("pick", plan_.layers));
    pass.streams.assign(plan_.layers + 1, index_({.name = "x"}));
    plan_.passes.push_back(std::move(pass));
  }

  /// Empty for a parameter that is no weight.
  std::string tensor_name(std::string parameter, int layer) const {
    if (!parameter.ends_with("_weight") && !parameter.ends_with("_bias")) return "";
    parameter[parameter.rfind('_')] = '.';
    if (parameter == "output.weight" && !model_.find(parameter)) return "token_embd.weight";
    return layer >= 0 && layer < plan_.layers ? strf("blk.{}.{}", layer, parameter) : parameter;
  }

  Binding binding(std::string parameter, const std::string& form, int layer) const {
    if (const std::string tensor = tensor_name(parameter, layer); !tensor.empty())
      return {.kind = Kind::kWeight, .name = tensor, .form = form};
    // These kernels may write their results over their inputs.
    if (parameter.starts_with("next_")) parameter.erase(0, 5);
    if (parameter == "keys" || parameter == "values")
      return {.kind = Kind::kCache, .name = strf("{}.{}", layer, parameter)};
    if (parameter == "epsilon") return {.kind = Kind::kSetting, .name = "attention.layer_norm_rms_epsilon"};
    if (parameter == "scale") return {.kind = Kind::kSetting, .fallback = scale_};
    if (parameter == "rope_divisors") return {.kind = Kind::kRopeDivisors, .rope = rope_};
    if (parameter == "x") return {.name = parameter};
    static const std::set<std::string> kBuffers = {"q", "k", "v", "queries", "heads", "hidden", "sums"};
    if (kBuffers.contains(parameter)) return {.name = strf("{}.{}", layer, parameter)};
    return {.kind = Kind::kField, .name = parameter};
  }

  /// How well a kernel suits a layer. One that takes more of its tensors is better, as long as none is wrong.
  int merit(const OldKernel& kernel, int layer) const {
    int total = 0;
    for (const auto& [parameter, form] : kernel.parameters) {
      const std::string name = tensor_name(parameter, layer);
      const GgufTensor* tensor = model_.find(name);
      if (!name.empty()) total += tensor && form_of(*tensor) == form ? 1 : -100;
    }
    return total;
  }

  Stage stage(const std::string& role, int layer) {
    const auto has_other_cache = [&](const auto& parameter) {
      return parameter.first == "keys" && parameter.second != cache_form_;
    };
    const OldKernel* best = nullptr;
    for (const OldKernel& kernel : kernels_) {
      if (kernel.name.substr(0, kernel.name.rfind('_')) != role) continue;
      if (std::ranges::any_of(kernel.parameters, has_other_cache)) continue;
      if (!best || merit(kernel, layer) > merit(*best, layer)) best = &kernel;
    }
    if (!best) misfits(strf("there is no kernel for the step '{}' of a model whose cache is {}", role, cache_form_));
    Stage result{.kernel = best->name, .role = role, .layer = layer};
    for (const auto& [parameter, form] : best->parameters)
      result.bindings.push_back(index_(binding(parameter, form, layer)));
    return result;
  }

  const Model& model_;
  const std::string& name_;
  std::vector<OldKernel> kernels_;
  int64_t groups_ = 0;
  int64_t head_size_ = 0;
  double scale_ = 0;
  RopeRecipe rope_;
  std::string cache_form_;
  ModelPlan plan_;
  BindingIndex index_{plan_};
};

}  // namespace

ModelPlan plan_by_names(const Model& model, const Bundle& bundle, const std::string& name) {
  return Planner(model, bundle, name).plan();
}

}  // namespace kgen
