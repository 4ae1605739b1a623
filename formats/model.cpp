#include "formats/model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <utility>

#include "support/bytes.h"
#include "support/error.h"
#include "support/hash.h"

namespace kgen {
namespace {

constexpr int64_t kWidest = 1 << 20;

[[noreturn]] void lacks(const Model& m, const std::string& what) {
  refuse("{} needs {}, which kgen lacks. Use a dense llama, qwen2 or qwen3 model", m.files.name(), what);
}

/// Takes the file's tensors one by one.
class Inventory {
 public:
  explicit Inventory(const Model& model) : model_(model) {
    for (const GgufTensor& tensor : model.files.contents().tensors) left_[std::string(tensor.name)] = &tensor;
  }

  bool has(const std::string& name) const { return left_.contains(name); }

  const GgufTensor* take(const std::string& name, const std::vector<int64_t>& shape, const char* from) {
    const std::string& file = model_.files.name();
    if (!has(name))
      fail(Fault::kInvalidArtifact, "{} lacks the tensor '{}'. Download or convert the model again", file, name);
    const GgufTensor* tensor = left_.extract(name).mapped();
    if (!tensor->type || is_integer(*tensor->type) || tensor->type == DType::kF64)
      refuse("tensor '{}' of {} is {}, which kgen does not run. Quantise the model to another type, such as Q4_K_M",
             name, file, tensor->type_name());
    if (tensor->shape != shape)
      fail(Fault::kInvalidArtifact,
           "in {}, tensor '{}' has the shape [{}], but {} make it [{}]. Download or convert the model again", file,
           name, join(tensor->shape), from, join(shape));
    return tensor;
  }

  void take_into(NamedTensors& tensors, const std::string& prefix, const std::string& stem,
                 const std::vector<int64_t>& shape, const char* from) {
    tensors[stem + "_weight"] = take(prefix + stem + ".weight", shape, from);
    if (shape.size() == 2 && stem != "token_embd" && has(prefix + stem + ".bias"))
      tensors[stem + "_bias"] = take(prefix + stem + ".bias", {shape[0]}, from);
  }

  void expect_empty() const {
    if (!left_.empty())
      lacks(model_, strf("the tensor '{}' (or its 'block_count' is too low)", printable(left_.begin()->first)));
  }

 private:
  const Model& model_;
  NamedTensors left_;
};

void refuse_missing_features(const Model& m) {
  // Weights with a Hadamard transform folded in need the same transform on the activations.
  for (const auto& entry : m.files.contents().metadata)
    if (entry.first.starts_with("prism.hadamard.")) lacks(m, strf("the transform of '{}'", printable(entry.first)));
  for (const char* key : {"expert_count", "attention.max_alibi_bias", "attention.clamp_kqv",
                          "attention.temperature_scale", "attn_logit_softcapping", "final_logit_softcapping",
                          "logit_scale", "residual_scale", "embedding_scale", "rope.scaling.yarn_log_multiplier"}) {
    const std::string name = strf("{}.{}", m.architecture, key);
    const double value = m.files.positive(name, 0);
    const bool harmless = value == 1 && name.ends_with("_scale") && !name.ends_with("temperature_scale");
    if (value != 0 && !harmless) lacks(m, strf("'{}' = {}", name, value));
  }
  if (m.files.integer(m.architecture + ".attention.causal", 0, 1, 1) == 0)
    lacks(m, "attention that is not causal ('attention.causal')");
  for (const char* key : {"attention.value_length", "rope.dimension_count"})
    if (m.files.integer(strf("{}.{}", m.architecture, key), 0, kWidest, m.head_size) != m.head_size)
      lacks(m, strf("a '{}.{}' other than its head size, {}", m.architecture, key, m.head_size));
}

/// YaRN (Peng et al., 2023) leaves the pairs that turn often in the original context as they are, slows down those that
/// turn less than once, and blends between them. It also sharpens the softmax.
void read_rope(Model& m, Inventory& inventory) {
  const auto key = [&](const char* name) { return strf("{}.rope.{}", m.architecture, name); };
  const double base = m.files.positive(key("freq_base"), 10000);
  const std::string kind = m.files.text(key("scaling.type"), "linear");
  if (kind != "none" && kind != "linear" && kind != "yarn")
    lacks(m, strf("rope scaling of the type '{}'", printable(kind)));
  const double factor =
      kind == "none" ? 1 : m.files.positive(key("scaling.factor"), m.files.positive(key("scale_linear"), 1));
  const auto size = static_cast<double>(m.head_size);
  const double original = m.files.positive(key("scaling.original_context_length"), static_cast<double>(m.context));
  const auto pair_that_turns = [&](double times) {
    return size * std::log(original / (times * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double low = std::max(std::floor(pair_that_turns(m.files.positive(key("scaling.yarn_beta_fast"), 32))), 0.0);
  const double high =
      std::min(std::ceil(pair_that_turns(m.files.positive(key("scaling.yarn_beta_slow"), 1))), size - 1);

  const GgufTensor* own = inventory.has("rope_freqs.weight")
                              ? inventory.take("rope_freqs.weight", {m.head_size / 2}, "the head size's pairs")
                              : nullptr;
  if (own && own->type != DType::kF32) lacks(m, "a 'rope_freqs.weight' that is not f32");
  for (int64_t i = 0; i < m.head_size / 2; i++) {
    const auto pair = static_cast<double>(i);
    const double slowed = kind == "yarn" ? std::clamp((pair - low) / std::max(high - low, 0.001), 0.0, 1.0) : 1;
    const double given = own ? read_as<float>(own->bytes.data() + 4 * i) : 1;
    if (!(given > 0)) m.files.reject("rope_freqs.weight", "holds a number that is not positive");
    m.rope_divisors.push_back(std::pow(base, 2 * pair / size) * given / (slowed / factor + 1 - slowed));
  }
  const double gain =
      m.files.positive(key("scaling.attn_factor"), 1) * (kind == "yarn" && factor > 1 ? 1 + 0.1 * std::log(factor) : 1);
  m.attention_scale = m.files.positive(m.architecture + ".attention.scale", 1 / std::sqrt(size)) * gain * gain;
}

NamedTensors read_layer(const Model& m, Inventory& inventory, int64_t number) {
  constexpr const char* kHeads = "'embedding_length', 'attention.key_length' and the head counts";
  constexpr const char* kHidden = "'embedding_length' and 'feed_forward_length'";
  NamedTensors layer;
  const auto take = [&](const char* stem, const std::vector<int64_t>& shape, const char* from) {
    inventory.take_into(layer, strf("blk.{}.", number), stem, shape, from);
  };
  take("attn_norm", {m.width}, kHidden);
  take("attn_q", {m.heads * m.head_size, m.width}, kHeads);
  take("attn_k", {m.groups * m.head_size, m.width}, kHeads);
  take("attn_v", {m.groups * m.head_size, m.width}, kHeads);
  take("attn_output", {m.width, m.heads * m.head_size}, kHeads);
  if (m.architecture == "qwen3") take("attn_q_norm", {m.head_size}, kHeads), take("attn_k_norm", {m.head_size}, kHeads);
  take("ffn_norm", {m.width}, kHidden);
  take("ffn_gate", {m.hidden, m.width}, kHidden);
  take("ffn_up", {m.hidden, m.width}, kHidden);
  take("ffn_down", {m.width, m.hidden}, kHidden);
  return layer;
}

}  // namespace

Model::Model(const std::string& path)
    : files(path), architecture(files.text("general.architecture")), neox(architecture != "llama") {
  if (architecture != "llama" && architecture != "qwen2" && architecture != "qwen3")
    lacks(*this, strf("the architecture '{}'", printable(architecture)));
  const auto key = [&](const char* name) { return strf("{}.{}", architecture, name); };
  if (files.integer(key("expert_count"), 0, kWidest, 0) > 0)
    lacks(*this, strf("a mixture of experts ('{}')", key("expert_count")));
  width = files.integer(key("embedding_length"), 1, kWidest);
  hidden = files.integer(key("feed_forward_length"), 1, kWidest);
  heads = files.integer(key("attention.head_count"), 1, 1024);
  groups = files.integer(key("attention.head_count_kv"), 1, heads, heads);
  head_size = files.integer(key("attention.key_length"), 2, 4096, width / heads);
  context = files.integer(key("context_length"), 1, INT32_MAX);
  if (const int64_t keys = files.integer(key("attention.sliding_window"), 0, INT64_MAX, 0); keys > 0 && keys < context)
    window = keys;
  epsilon = files.positive(key("attention.layer_norm_rms_epsilon"));
  if (heads % groups != 0) files.reject(key("attention.head_count_kv"), strf("does not divide the {} heads", heads));
  if (head_size == 0 || head_size % 2 != 0)
    files.reject(key("attention.key_length"),
                 strf("gives a head size of {}, which rope cannot turn in pairs", head_size));
  refuse_missing_features(*this);

  Inventory inventory(*this);
  const std::vector<int64_t>& table = files.contents().tensor("token_embd.weight").shape;
  vocabulary = table.size() == 2 ? std::clamp<int64_t>(table[0], 1, kWidest * 4) : 1;
  if (const size_t tokens = files.list<std::string_view>("tokenizer.ggml.tokens").size();
      std::cmp_greater(tokens, vocabulary))
    files.reject("tokenizer.ggml.tokens",
                 strf("has {} tokens, but 'token_embd.weight' has {} rows", tokens, vocabulary));
  constexpr const char* kFrom = "'embedding_length' and the vocabulary";
  inventory.take_into(globals, "", "token_embd", {vocabulary, width}, kFrom);
  inventory.take_into(globals, "", "output_norm", {width}, kFrom);
  globals["output_weight"] = globals["token_embd_weight"];
  if (inventory.has("output.weight")) inventory.take_into(globals, "", "output", {vocabulary, width}, kFrom);
  for (int64_t i = 0, count = files.integer(key("block_count"), 1, 4096); i < count; i++)
    layers.push_back(read_layer(*this, inventory, i));
  read_rope(*this, inventory);
  inventory.expect_empty();
}

std::string Model::kernels_key() const {
  const auto describe = [](const NamedTensors& tensors) {
    return join(tensors, ";", [](const auto& entry) {
      return strf("{} {} {}", entry.first, entry.second->type_name(), join(entry.second->shape));
    });
  };
  std::set<std::string> kinds;
  for (const NamedTensors& layer : layers) kinds.insert(describe(layer));
  return strf("{} {} {} {}", neox, head_size, describe(globals), join(kinds, "\n"));
}

std::string cached_bundle_path(const Model& model, int major, int minor) {
  if (cache_folder().empty()) return "";
  return cache_folder() / (digest(strf("{} {}.{} {}", KGEN_VERSION_TEXT, major, minor, model.kernels_key())) + ".kgb");
}

}  // namespace kgen
