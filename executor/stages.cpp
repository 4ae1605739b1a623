#include "executor/stages.h"

#include <algorithm>

#include "support/error.h"

namespace kgen {
namespace {

class Matcher {
 public:
  Matcher(const Model& model, const Bundle& bundle, const std::string& name, kgen_device device, DType cache)
      : model_(model), bundle_(bundle), name_(name), device_(device), cache_(cache) {
    int count = 0;
    check(kgen_bundle_kernel_count(bundle, &count));
    for (int i = 0; i < count; i++) check(kgen_bundle_kernel(bundle, i, &kernels_.emplace_back()));
  }

  /// `stems` are the tensors that the kernel must take, where the model has them.
  Stage find(const std::string& role, int layer, const std::vector<std::string>& stems = {}) {
    NamedTensors tensors;
    for (const auto& [name, tensor] : layer < 0 ? model_.globals : model_.layers[layer])
      if (std::ranges::count(stems, name.substr(0, name.rfind('_'))) > 0) tensors[name] = tensor;
    std::optional<std::vector<std::string>> nearest;
    for (int i = 0; i < std::ssize(kernels_); i++) {
      const std::string_view name = kernels_[i].name;
      if (name.substr(0, name.rfind('_')) != role) continue;
      const std::vector<std::string> problems = differences(i, tensors);
      if (problems.empty()) return bind(i, role, layer, tensors);
      if (!nearest || problems.size() < nearest->size()) nearest = problems;
    }
    fail(Fault::kInvalidArtifact, "the kernels in {} do not fit {}: {}. Make its own with `kgen model`", name_,
         model_.files.name(), nearest ? nearest->front() : strf("there is no kernel for the step '{}'", role));
  }

 private:
  kgen_parameter_info parameter(int kernel, int index) const {
    kgen_parameter_info result;
    check(kgen_bundle_parameter(bundle_, kernel, index, &result));
    return result;
  }

  std::vector<std::string> differences(int kernel, NamedTensors tensors) const {
    const std::string_view signature = kernels_[kernel].signature;
    std::vector<std::string> problems;
    for (int i = 0; i < kernels_[kernel].parameter_count; i++) {
      const std::string name = parameter(kernel, i).name;
      const size_t start =
          signature.find(": ", std::min(signature.find("(" + name + ": "), signature.find(" " + name + ": "))) + 2;
      const std::string_view declared = signature.substr(start, signature.find(']', start) + 1 - start);
      if (const auto tensor = tensors.extract(name)) {
        const std::string own = strf("{}[{}]", tensor.mapped()->type_name(), join(tensor.mapped()->shape));
        if (own != declared)
          problems.push_back(strf("tensor '{}' is {}, and they take {}", tensor.mapped()->name, own, declared));
      } else if (name.ends_with("_weight") || name.ends_with("_bias")) {
        problems.push_back(strf("they take a tensor '{}', which the model lacks", name));
      } else if (const std::string own =
                     strf("{}[N, {}, {}, {}]", name_of(cache_), kPageTokens, model_.groups, model_.head_size);
                 name == "keys" && own != declared) {
        problems.push_back(strf("its cache is {}, and they take {}", own, declared));
      }
    }
    for (const auto& entry : tensors) problems.push_back(strf("they do not take the tensor '{}'", entry.second->name));
    return problems;
  }

  Stage bind(int index, const std::string& role, int layer, const NamedTensors& tensors) {
    std::shared_ptr<const Kernel>& kernel = loaded_[index];
    if (!kernel) kernel = std::make_shared<Kernel>(bundle_, device_, kernels_[index].name);
    Stage stage{role, layer, kernel};
    for (int i = 0; i < kernels_[index].parameter_count; i++) {
      const kgen_parameter_info p = parameter(index, i);
      stage.parameters.push_back({p.name, tensors.contains(p.name) ? tensors.at(p.name) : nullptr});
    }
    for (int i = 0; i < kernels_[index].dim_count; i++) {
      const char* dim = nullptr;
      check(kgen_bundle_dim(bundle_, index, i, &dim));
      stage.dims.emplace_back(dim);
    }
    return stage;
  }

  const Model& model_;
  const Bundle& bundle_;
  const std::string& name_;
  kgen_device device_;
  DType cache_;
  std::vector<kgen_kernel_info> kernels_;
  std::map<int, std::shared_ptr<const Kernel>> loaded_;
};

}  // namespace

Stages::Stages(const Model& model, const Bundle& bundle, const std::string& name, kgen_device device, DType cache) {
  Matcher m(model, bundle, name, device, cache);
  const std::string style = model.neox ? "_neox" : "_norm";
  embed = m.find("embed", -1, {"token_embd"});
  for (int i = 0; i < std::ssize(model.layers); i++) {
    layers.push_back(
        {m.find("project", i, {"attn_norm", "attn_q", "attn_k", "attn_v"}),
         m.find("place" + style, i, {"attn_q_norm", "attn_k_norm"}),
         m.find("project_one" + style, i, {"attn_norm", "attn_q", "attn_k", "attn_v", "attn_q_norm", "attn_k_norm"}),
         m.find("attend", i), m.find("attend_packed", i), m.find("output", i, {"attn_output"}),
         m.find("gate_up", i, {"ffn_norm", "ffn_gate", "ffn_up"}), m.find("down", i, {"ffn_down"})});
  }
  head = m.find("head", -1, {"output_norm", "output"});
  pick = m.find("pick", -1);
  advance = m.find("advance", -1);
  read = m.find("read", -1);
}

}  // namespace kgen
