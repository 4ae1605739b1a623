#include "compiler/driver/model.h"

#include <algorithm>

#include "support/process.h"

namespace kgen {
namespace {

/// Writes one kernel, and declares the tensors that its body names.
class KernelText {
 public:
  KernelText(const Model& model, const NamedTensors& tensors) : model_(model), tensors_(tensors) {}

  std::string tensor(const std::string& name) {
    const GgufTensor& t = *tensors_.at(name);
    constants_ += strf(",\n    const {}: {}[{}]", name, t.type_name(), join(t.shape));
    return name;
  }

  std::string norm(const std::string& x, const std::string& stem) {
    return strf("rmsnorm({}, {}, eps = epsilon)", x, tensor(stem + "_weight"));
  }

  /// The input of products with these weights. The tensor cores take bf16 weights only with bf16.
  std::string input(const std::string& x, const std::string& stem) const {
    return type_of(stem) == DType::kBf16 ? strf("cast({}, bf16)", x) : x;
  }

  std::string linear(const std::string& x, const std::string& stem) {
    const std::string product =
        strf("linear({}, {}{})", x, tensor(stem + "_weight"), type_of(stem) == DType::kF16 ? ", precision = fast" : "");
    return tensors_.contains(stem + "_bias") ? strf("({} + {})", product, tensor(stem + "_bias")) : product;
  }

  /// The lines that make q, k and v from x.
  std::string projections() {
    std::string lines = strf("  h = {}\n", input(norm("x", "attn_norm"), "attn_q"));
    for (const char* name : {"q", "k", "v"}) lines += strf("  {} = {}\n", name, linear("h", strf("attn_{}", name)));
    return lines;
  }

  /// The lines that turn q and k, and put k and v in the cache.
  std::string placement(const std::string& tokens) {
    const auto heads = [&](const char* name, int64_t count) {
      return strf("reshape({}, [{}, {}, {}])", name, tokens, count, model_.head_size);
    };
    const auto turned = [&](const char* name, int64_t count) {
      const std::string stem = strf("attn_{}_norm", name);
      const std::string x = tensors_.contains(stem + "_weight") ? norm(heads(name, count), stem) : heads(name, count);
      return strf("rope({}, positions, theta = 1, factors = rope_divisors, style = {})", x,
                  model_.neox ? "neox" : "norm");
    };
    const std::string queries = turned("q", model_.heads);
    return strf("  queries = {}\n  store(keys, {}, slots)\n  store(values, {}, slots)\n", queries,
                turned("k", model_.groups), heads("v", model_.groups));
  }

  std::string finish(const std::string& inputs, const std::string& outputs, const std::string& bounds,
                     const std::string& body) const {
    return strf("({}{})\n    -> ({}){} {{\n{}}}\n", inputs, constants_, outputs,
                bounds.empty() ? "" : " where " + bounds, body);
  }

 private:
  DType type_of(const std::string& stem) const { return *tensors_.at(stem + "_weight")->type; }

  const Model& model_;
  const NamedTensors& tensors_;
  std::string constants_;
};

class ModelText {
 public:
  explicit ModelText(const Model& model)
      : m_(model), tokens_(strf("T <= {}", kMostChunkTokens)), x_(strf("x: f32[T, {}]", model.width)) {
    // bf16 cannot overflow, and the tensor cores take it with no further pass. It rounds far less than blocks do.
    const auto narrow = [&](const char* name) {
      return std::ranges::all_of(m_.layers,
                                 [&](const NamedTensors& layer) {
                                   return is_block(*layer.at(name)->type) || layer.at(name)->type == DType::kBf16;
                                 })
                 ? "bf16"
                 : "f32";
    };
    heads_ = strf("heads: {}[T, {}]", narrow("attn_output_weight"), m_.heads * m_.head_size);
    hidden_ = strf("hidden: {}[T, {}]", narrow("ffn_down_weight"), m_.hidden);
  }

  std::string write() {
    ends();
    for (const NamedTensors& layer : m_.layers) products(layer);
    for (const DType cache : {DType::kF16, DType::kQ8_0}) {
      if (m_.head_size % info(cache).block != 0) continue;
      for (const NamedTensors& layer : m_.layers) placement(layer, cache);
      attention(cache);
    }
    return text_;
  }

 private:
  void add(const std::string& role, const std::string& rest) {
    std::vector<std::string>& known = by_role_[role];
    if (std::ranges::count(known, rest) > 0) return;
    text_ += strf("{}kernel {}_{}{}", text_.empty() ? "" : "\n", role, known.size(), rest);
    known.push_back(rest);
  }

  void ends() {
    KernelText embed(m_, m_.globals);
    add("embed",
        embed.finish("ids: i32[T]", x_, tokens_, strf("  x = embed({}, ids)\n", embed.tensor("token_embd_weight"))));
    KernelText head(m_, m_.globals);
    const std::string logits = strf("logits: f32[R, {}]", m_.vocabulary);
    const std::string rows = strf("R <= {}", kMostSequences);
    add("head",
        head.finish(x_ + ", const rows: i32[R], epsilon: f32", logits, tokens_ + ", " + rows,
                    strf("  logits = {}\n",
                         head.linear(head.input(head.norm("embed(x, rows)", "output_norm"), "output"), "output"))));
    const KernelText plain(m_, m_.globals);
    add("pick",
        plain.finish(
            logits + ", const row_starts: i32[R]", "best: i32[R], best_logits: f32[R, 1]", rows,
            strf(
                "  // A logit that is not finite becomes NaN here, and so wins.\n  best = argmax(logits + logits * 0)\n"
                "  best_logits = embed(reshape(logits, [R * {}, 1]), best + row_starts)\n",
                m_.vocabulary)));
    add("advance",
        plain.finish("counters: i32[C]", "next_counters: i32[C]", "C <= 4096", "  next_counters = counters + 1\n"));
    add("read", plain.finish("const words: u32[L, 8192]", "sums: u32[L]", "L <= 65536", "  sums = sum(words)\n"));
  }

  std::string projected(const std::string& tokens) const {
    return strf("q: f32[{0}, {1}], k: f32[{0}, {2}], v: f32[{0}, {2}]", tokens, m_.heads * m_.head_size,
                m_.groups * m_.head_size);
  }

  void products(const NamedTensors& layer) {
    KernelText project(m_, layer);
    add("project", project.finish(x_ + ", epsilon: f32", projected("T"), tokens_, project.projections()));
    const std::string next = "next_" + x_;
    KernelText output(m_, layer);
    add("output", output.finish(x_ + ", " + heads_, next, tokens_,
                                strf("  next_x = x + {}\n", output.linear("heads", "attn_output"))));
    KernelText gate(m_, layer);
    const std::string h = gate.input(gate.norm("x", "ffn_norm"), "ffn_gate");
    const std::string gated = gate.linear("h", "ffn_gate");
    add("gate_up", gate.finish(x_ + ", epsilon: f32", hidden_, tokens_,
                               strf("  h = {}\n  hidden = silu({}) * {}\n", h, gated, gate.linear("h", "ffn_up"))));
    KernelText down(m_, layer);
    add("down", down.finish(x_ + ", " + hidden_, next, tokens_,
                            strf("  next_x = x + {}\n", down.linear("hidden", "ffn_down"))));
  }

  std::string caches(DType type, const char* role) const {
    return strf("\n    {0}keys: {1}[N, {2}, {3}, {4}], {0}values: {1}[N, {2}, {3}, {4}]", role, name_of(type),
                kPageTokens, m_.groups, m_.head_size);
  }
  std::string queries(const std::string& tokens) const {
    return strf("queries: f16[{}, {}, {}]", tokens, m_.heads, m_.head_size);
  }
  std::string pages() const { return strf("N <= {}", most_context(m_) / kPageTokens); }

  void placement(const NamedTensors& layer, DType cache) {
    const auto where = [&](const std::string& tokens) {
      return strf(
          ", epsilon: f32,\n    const positions: i32[{0}], const slots: i32[{0}], const rope_divisors: f64[{1}],{2}",
          tokens, m_.head_size / 2, caches(cache, "inout "));
    };
    const std::string style = m_.neox ? "_neox" : "_norm";
    KernelText place(m_, layer);
    add("place" + style,
        place.finish(projected("T") + where("T"), queries("T"), tokens_ + ", " + pages(), place.placement("T")));
    KernelText both(m_, layer);
    const std::string first = both.projections();
    add("project_one" + style,
        both.finish(strf("x: f32[1, {}]", m_.width) + where("1"), queries("1"), pages(), first + both.placement("1")));
  }

  void attention(DType cache) {
    const KernelText plain(m_, m_.globals);
    const auto inputs = [&](const char* batch) {
      return strf("{0}, scale: f32, const lengths: i32[{1}], const pages: i32[{1}, P],{2}", queries("T"), batch,
                  caches(cache, ""));
    };
    const auto body = [&](const std::string& q, const char* starts) {
      return strf(
          "  heads = reshape(attention({}, keys, values, scale = scale,\n      lengths = lengths, pages = pages{}), "
          "[T, {}])\n",
          q, starts, m_.heads * m_.head_size);
    };
    const std::string bounds = strf("{}, P <= {}", pages(), kMostContext / kPageTokens);
    add("attend", plain.finish(inputs("T"), heads_, strf("T <= {}, {}", kMostSequences, bounds),
                               body(strf("reshape(queries, [T, 1, {}, {}])", m_.heads, m_.head_size), "")));
    add("attend_packed",
        plain.finish(inputs("B") + ", const starts: i32[B]", heads_,
                     strf("{}, B <= {}, {}", tokens_, kMostSequences, bounds), body("queries", ", starts = starts")));
  }

  const Model& m_;
  std::string tokens_, x_, heads_, hidden_;
  std::string text_;
  std::map<std::string, std::vector<std::string>> by_role_;
};

}  // namespace

std::string model_source(const Model& model) { return ModelText(model).write(); }

Program model_program(const Model& model) {
  Program program = Program::parse(Source("the model's kernels", model_source(model)));
  program.recipe = shell_words({std::filesystem::path(model.files.path()).filename()});
  return program;
}

}  // namespace kgen
