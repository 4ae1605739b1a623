// Split files, and typed access to the metadata.
#include <algorithm>
#include <cmath>
#include <set>

#include "formats/model.h"
#include "support/error.h"

namespace kgen {

GgufFiles::GgufFiles(const std::string& path)
    : path_(path), all_(read_gguf(maps_.emplace_back(path).bytes(), strf("'{}'", path))) {
  add_shards(path);
}

void GgufFiles::add_shards(const std::string& path) {
  const int64_t count = integer("split.count", 0, 99999, 1);
  if (count <= 1) return;
  const auto suffix = [&](int64_t number) { return strf("-{:05}-of-{:05}.gguf", number + 1, count); };
  const int64_t own = integer("split.no", 0, count - 1);
  if (!path.ends_with(suffix(own)))
    refuse("{} is shard {} of {}, so its name must end in '{}'. Rename it", name(), own + 1, count, suffix(own));
  const std::string stem = path.substr(0, path.size() - suffix(own).size());
  if (own != 0) refuse("{} is shard {} of {}. Name the first: '{}'", name(), own + 1, count, stem + suffix(0));

  std::set<std::string_view> names;
  for (const GgufTensor& tensor : all_.tensors) names.insert(tensor.name);
  for (int64_t number = 1; number < count; number++) {
    const std::string next = stem + suffix(number);
    std::error_code ignored;
    if (!std::filesystem::exists(next, ignored))
      refuse("shard {} of {}, '{}', is missing. Put it beside the first", number + 1, count, next);
    for (const GgufTensor& tensor : read_gguf(maps_.emplace_back(next).bytes(), strf("'{}'", next)).tensors) {
      if (!names.insert(tensor.name).second)
        fail(Fault::kInvalidArtifact, "tensor '{}' is in '{}' and in an earlier shard. Download the shards again",
             printable(tensor.name), next);
      all_.tensors.push_back(tensor);
    }
  }
  if (const int64_t total = std::ssize(all_.tensors); integer("split.tensors.count", 0, INT32_MAX, total) != total)
    reject("split.tensors.count", strf("is not the {} tensors that the shards hold", total));
}

void GgufFiles::reject(const std::string& key, const std::string& why) const {
  fail(Fault::kInvalidArtifact, "in {}, '{}' {}. Download or convert the model again", name(), printable(key), why);
}

const GgufScalar* GgufFiles::scalar(const std::string& key, bool required) const {
  if (!has(key) && required) reject(key, "is missing");
  if (!has(key)) return nullptr;
  // Some converters repeat a value for each layer.
  const std::vector<GgufScalar>& items = all_.metadata.at(key).items;
  if (items.empty() || std::ranges::count(items, items[0]) != std::ssize(items))
    reject(key, "is not one value, which kgen needs it to be");
  return items.data();
}

int64_t GgufFiles::integer(const std::string& key, int64_t lowest, int64_t highest,
                           std::optional<int64_t> fallback) const {
  const GgufScalar* value = scalar(key, !fallback);
  if (!value) return *fallback;
  const int64_t* number = std::get_if<int64_t>(value);
  if (!number || *number < lowest || *number > highest)
    reject(key, strf("is not a whole number from {} to {}", lowest, highest));
  return *number;
}

double GgufFiles::real(const std::string& key, double fallback) const {
  const GgufScalar* value = scalar(key, false);
  if (!value) return fallback;
  if (const int64_t* whole = std::get_if<int64_t>(value)) return static_cast<double>(*whole);
  const double* number = std::get_if<double>(value);
  if (!number || !std::isfinite(*number)) reject(key, "is not a finite number");
  return *number;
}

double GgufFiles::positive(const std::string& key, std::optional<double> fallback) const {
  if (!scalar(key, !fallback)) return *fallback;
  const double number = real(key, 0);
  if (number == 0 && fallback) return *fallback;  // As converters write "not set".
  if (number <= 0) reject(key, "is not a positive number");
  return number;
}

std::string GgufFiles::text(const std::string& key, std::optional<std::string> fallback) const {
  const GgufScalar* value = scalar(key, !fallback);
  if (!value) return *fallback;
  if (!std::holds_alternative<std::string_view>(*value)) reject(key, "is not text");
  return std::string(std::get<std::string_view>(*value));
}

}  // namespace kgen
