// GGUF files, versions 2 and 3. The reader keeps views into the bytes that it is given.
#pragma once

#include <map>
#include <variant>

#include "formats/tensor.h"

namespace kgen {

/// Of the metadata and the tensor table together. The largest vocabularies take about 20 MiB.
constexpr size_t kMaxGgufHeaderBytes = size_t{256} << 20;

/// Booleans read as integers.
using GgufScalar = std::variant<int64_t, double, std::string_view>;

struct GgufValue {
  bool is_array = false;
  std::vector<GgufScalar> items;  ///< One for a plain value. Nested arrays are flattened.
};

struct GgufTensor {
  std::string_view name;
  std::vector<int64_t> shape;  ///< Row-major, which is the reverse of the file's order.
  uint32_t type_number = 0;
  std::optional<DType> type;  ///< Empty for a type that kgen lacks; `bytes` is then empty too.
  std::string_view bytes;

  std::string type_name() const;
};

struct Gguf {
  std::string name;  ///< For messages.
  uint32_t version = 0;
  std::map<std::string_view, GgufValue> metadata;
  std::vector<GgufTensor> tensors;

  /// Refuses a name that the file lacks, and a tensor of a type that kgen lacks.
  const GgufTensor& tensor(std::string_view wanted) const;
};

bool looks_like_gguf(std::string_view bytes);
Gguf read_gguf(std::string_view bytes, const std::string& name);

}  // namespace kgen
