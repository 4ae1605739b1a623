#include "formats/model.h"

#include "formats/model_fit.h"
#include "support/error.h"
#include "support/hash.h"

namespace kgen {

Model::Model(const std::string& path)
    : files(path),
      architecture(files.text("general.architecture")),
      blocks(files.integer(key("block_count"), 1, 4096)),
      context(files.integer(key("context_length"), 1, INT32_MAX)) {
  for (const GgufTensor& tensor : files.contents().tensors) tensors_[tensor.name] = &tensor;
}

std::string Model::key(std::string_view name) const { return strf("{}.{}", architecture, name); }

int64_t Model::experts_in(std::span<const int64_t> shape) const {
  if (shape.size() != 3) return 0;
  return shape[0] == files.integer(key("expert_count"), 0, INT32_MAX, 0) ? shape[0] : 0;
}

const GgufTensor* Model::find(std::string_view tensor) const {
  const auto found = tensors_.find(tensor);
  return found == tensors_.end() ? nullptr : found->second;
}

const GgufTensor& Model::weight(std::string_view tensor) const {
  const GgufTensor* found = find(tensor);
  if (!found)
    fail(Fault::kInvalidArtifact, "{} lacks the tensor '{}'. Download or convert the model again", files.name(),
         printable(tensor));
  if (!found->type || is_integer(*found->type) || found->type == DType::kF64)
    refuse("tensor '{}' of {} is {}, which kgen does not run. Quantise the model to another type, such as Q4_K_M",
           printable(tensor), files.name(), found->type_name());
  return *found;
}

void Model::lacks(const std::string& what) const {
  refuse("{} needs {}, which kgen lacks. Use another model or another file of it; docs/models.md lists what runs",
         files.name(), what);
}

std::string form_of(const GgufTensor& tensor) { return strf("{}[{}]", tensor.type_name(), join(tensor.shape)); }

std::string cached_bundle_path(const Model& model, int major, int minor) {
  if (cache_folder().empty()) return "";
  std::string identity = strf("{} {}.{} {}\n", KGEN_VERSION_TEXT, major, minor, model.architecture);
  for (const GgufTensor& tensor : model.files.contents().tensors)
    identity += strf("{} {}\n", tensor.name, form_of(tensor));
  for (const auto& entry : model.files.contents().metadata) {
    const std::string key(entry.first);
    if (key.starts_with(model.key(""))) identity += strf("{} {}\n", key, *key_text(model.files, key, -1));
  }
  return cache_folder() / (digest(identity) + ".kgb");
}

}  // namespace kgen
