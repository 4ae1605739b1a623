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
constexpr int kMostSequences = 256;
constexpr int64_t kMostContext = 1 << 21;
constexpr int64_t kMostVocabulary = 1 << 22;
constexpr int kMostStateSlots = 2 * kMostSequences;
constexpr int kMostAlternatives = 20;  ///< The likeliest tokens whose log-probabilities a row can give.

inline int64_t alternatives_of(int64_t vocabulary) { return std::min<int64_t>(vocabulary, kMostAlternatives); }

/// Few enough pages that 32 bits count the rows of a cache with this many heads.
inline int64_t most_pages(int64_t heads) { return kMostContext / kPageTokens * 8 / std::max<int64_t>(heads, 8); }

/// What every model's file says. The rest has a meaning only to the program of its architecture.
struct Model {
  explicit Model(const std::string& path);

  /// The full name of one of the architecture's keys.
  std::string key(std::string_view name) const;
  /// Null if the file lacks it.
  const GgufTensor* find(std::string_view tensor) const;
  /// Refuses a tensor that is missing, or of a type that no weight may have.
  const GgufTensor& weight(std::string_view tensor) const;
  /// How many experts a weight of this shape is a stack of; 0 for any other weight.
  int64_t experts_in(std::span<const int64_t> shape) const;
  /// Refuses the model, since it needs `what`.
  [[noreturn]] void lacks(const std::string& what) const;

  GgufFiles files;
  std::string architecture;
  int64_t blocks;   ///< The layers, and after them those of any prediction heads.
  int64_t context;  ///< That it was trained on.

 private:
  std::map<std::string_view, const GgufTensor*> tensors_;
};

/// Such as "q4_k[4096, 4096]".
std::string form_of(const GgufTensor& tensor);

/// Where `kgen run` leaves a model's bundle for a card of this capability. Empty if there is no cache.
std::string cached_bundle_path(const Model& model, int major, int minor);

}  // namespace kgen
