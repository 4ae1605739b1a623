// The language model that a GGUF file describes.
#pragma once

#include <list>

#include "formats/gguf.h"
#include "support/files.h"

namespace kgen {

/// A GGUF file with the other shards of its split, mapped.
class GgufFiles {
 public:
  explicit GgufFiles(const std::string& path);

  const std::string& path() const { return path_; }
  /// In quotes, for messages.
  const std::string& name() const { return all_.name; }
  const Gguf& contents() const { return all_; }

  // Each refuses a value of another kind. With no fallback, it also refuses a missing key.
  int64_t integer(const std::string& key, int64_t lowest, int64_t highest, std::optional<int64_t> fallback = {}) const;
  double real(const std::string& key, double fallback) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  /// Empty if the key is missing.
  template <class T>
  std::vector<T> list(const std::string& key) const {
    std::vector<T> items;
    for (const GgufScalar& item : has(key) ? all_.metadata.at(key).items : none_) {
      if (!std::holds_alternative<T>(item)) reject(key, "has items of the wrong type");
      items.push_back(std::get<T>(item));
    }
    return items;
  }
  bool has(const std::string& key) const { return all_.metadata.contains(key); }
  [[noreturn]] void reject(const std::string& key, const std::string& why) const;

 private:
  const GgufScalar* scalar(const std::string& key, bool required) const;
  void add_shards(const std::string& path);

  std::string path_;
  std::list<MappedFile> maps_;
  Gguf all_;
  std::vector<GgufScalar> none_;
};

/// Limits of the kernels that `kgen model` makes.
constexpr int kPageTokens = 64;
constexpr int kMostChunkTokens = 4096;
constexpr int kMostSequences = 64;
constexpr int64_t kMostContext = 1 << 21;

/// Tensors by the names of the kernel parameters that take them, such as attn_q_weight.
using NamedTensors = std::map<std::string, const GgufTensor*>;

/// Every tensor of the file has been checked against the architecture, so that none is left out of the computation.
struct Model {
  explicit Model(const std::string& path);

  GgufFiles files;
  std::string architecture;
  int64_t width, hidden, heads, groups, head_size, vocabulary, context;
  /// The attention's sliding window, if it is shorter than `context`. kgen has none, so it runs only within it.
  int64_t window = kUnbounded;
  double epsilon;
  double attention_scale;
  bool neox;
  std::vector<double> rope_divisors;  ///< Pair i turns by position / rope_divisors[i].

  NamedTensors globals;  ///< With tied embeddings, output_weight is token_embd_weight.
  std::vector<NamedTensors> layers;

  /// Equal for models that the same kernels serve.
  std::string kernels_key() const;
};

/// Few enough tokens that 32 bits count the rows of a cache.
inline int64_t most_context(const Model& model) {
  return kMostContext / kPageTokens * 8 / std::max<int64_t>(model.groups, 8) * kPageTokens;
}

/// Where `kgen run` leaves a model's bundle for a card of this capability. Empty if there is no cache.
std::string cached_bundle_path(const Model& model, int major, int minor);

}  // namespace kgen
