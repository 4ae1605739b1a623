// The calls by which a model's program reads its file: tensors, keys and rope frequencies.
#include <algorithm>
#include <cmath>

#include "compiler/model/trace.h"
#include "formats/model_fit.h"

namespace kgen {
namespace {

using enum BuiltIn::Parameter::Kind;

/// The key's value, or that of this layer where the key has one for each.
GgufScalar item_of(const GgufFiles& files, const std::string& key, int layer) {
  const std::vector<GgufScalar>& items = files.contents().metadata.at(key).items;
  if (!items.empty() && std::ranges::count(items, items[0]) == std::ssize(items)) return items[0];
  if (layer < 0 || layer >= std::ssize(items)) files.reject(key, "is neither one value nor one for each layer");
  return items[layer];
}

std::string text_of(const std::optional<GgufScalar>& value) {
  return value ? std::visit([](const auto& item) { return strf("{}", item); }, *value) : "missing";
}

/// A value must be of the same kind as its default. One that has no default is a count.
GgufScalar checked(const GgufFiles& files, const std::string& key, GgufScalar value, const GgufScalar& like,
                   int64_t lowest) {
  const int64_t* whole = std::get_if<int64_t>(&value);
  if (std::holds_alternative<int64_t>(like) && (!whole || *whole < lowest || *whole > kMaxElements))
    files.reject(key, strf("is not a whole number from {} to 2^44", lowest));
  if (std::holds_alternative<std::string_view>(like) && value.index() != like.index()) files.reject(key, "is not text");
  if (!std::holds_alternative<double>(like)) return value;
  if (whole) return static_cast<double>(*whole);
  if (value.index() != like.index() || !std::isfinite(std::get<double>(value)))
    files.reject(key, "is not a finite number");
  return value;
}

}  // namespace

Binding levels_of(const Binding& weight) { return {.kind = Binding::Kind::kCopy, .name = weight.name + ".levels"}; }

Binding scales_of(const Binding& weight) { return {.kind = Binding::Kind::kCopy, .name = weight.name + ".scales"}; }

std::string Trace::tensor_name(const std::string& name) const {
  return occasion_.layer < 0 ? name : strf("blk.{}.{}", occasion_.layer, name);
}

/// For a message: the keys read so far whose values go into the dimensions that differ.
std::string Trace::keys_behind(const std::vector<int64_t>& wanted, const std::vector<int64_t>& found) const {
  std::set<std::string> keys;
  for (const Assumption& assumption : plan_.assumptions) {
    const int64_t value = parse_integer(assumption.value).value_or(0);
    for (size_t axis = 0; axis < wanted.size() && value > 1; axis++)
      if ((axis >= found.size() || wanted[axis] != found[axis]) && wanted[axis] % value == 0)
        keys.insert(strf("'{}'", printable(assumption.key)));
  }
  return keys.empty() ? "" : strf(" (see {})", join(keys));
}

Parsed Trace::weight(const Arguments& arguments) {
  const std::string& name = *arguments[0].value.text;
  const GgufTensor& tensor = model_.weight(tensor_name(name));
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  if (arguments[1].given && shape != arguments[1].shape) {
    std::vector<int64_t> wanted;
    for (const Dim& dim : arguments[1].shape) wanted.push_back(dim.number);
    fail(Fault::kInvalidArtifact,
         "in {}, tensor '{}' has the shape {}, but the keys make it {}{}. Download or convert the model again",
         model_.files.name(), printable(tensor.name), shape_text(shape), shape_text(arguments[1].shape),
         keys_behind(wanted, tensor.shape));
  }
  return input({.kind = Binding::Kind::kWeight, .name = std::string(tensor.name), .form = form_of(tensor)},
               {.name = as_identifier(name), .type = *tensor.type, .shape = shape, .role = Parameter::kConst});
}

Results Trace::fp8_copy(const Parsed& weight) {
  // A smaller matrix takes little of the time, and is often a gate that every error shows in.
  constexpr int64_t kShortestSide = 128;
  // The tensor cores take rows in units of so many bytes.
  constexpr int64_t kRowUnit = 16;
  if (!kernel()[weight.id].is(ops::kParameter) || binding_of(weight.id).kind != Binding::Kind::kWeight)
    throw RuleError("fp8_copy takes a whole weight", "give it what weight(name) returns, and slice the copy");
  const Shape shape = kernel()[weight.id].shape;
  if (occasion_.fp8_tokens == 0 || occasion_.layer < 0 || shape.size() != 2 ||
      std::min(shape[0].number, shape[1].number) < kShortestSide || shape[1].number % kRowUnit != 0)
    return {{}, {}};
  const Binding source = binding_of(weight.id);
  const std::string name = kernel().signature.parameters[kernel()[weight.id].integer].name;
  return {input(levels_of(source),
                {.name = name + "_levels", .type = DType::kF8e4m3, .shape = shape, .role = Parameter::kConst}),
          input(scales_of(source), {.name = name + "_scales", .shape = {shape[0]}, .role = Parameter::kConst})};
}

Parsed Trace::key(const Arguments& arguments) {
  const GgufFiles& files = model_.files;
  const std::string& name = *arguments[0].value.text;
  const std::string key = model_.key(name);
  const Parsed& given = arguments[1].value;
  std::optional<GgufScalar> fallback;
  if (given.text) {
    fallback = *given.text;
  } else if (given.dim) {
    fallback = whole(given, "the default", -kMaxElements, kMaxElements);
  } else if (!given.is_none()) {
    fallback = constant(given, "the default");
  }
  if (!arguments[1].given && !files.has(key)) files.reject(key, "is missing");

  std::optional<GgufScalar> value = fallback;
  if (files.has(key)) {
    const GgufScalar item = item_of(files, key, occasion_.layer);
    value = arguments[1].given ? checked(files, key, item, fallback.value_or(item), 0)
                               : checked(files, key, item, int64_t{}, 1);
  }
  const int item = key_text(files, key, -1) == key_text(files, key, occasion_.layer) ? -1 : occasion_.layer;
  plan_.assumptions.insert({.key = name,
                            .item = item,
                            .fallback = text_of(fallback),
                            .value = key_text(files, key, item).value_or(text_of(fallback))});
  if (!value) return {};
  if (const auto* number = std::get_if<int64_t>(&*value)) return whole_value(builder_, *number);
  if (const auto* number = std::get_if<double>(&*value)) return {builder_.real(*number)};
  return {.text = text_of(value)};
}

Parsed Trace::setting(const Arguments& arguments) {
  Binding binding{.kind = Binding::Kind::kSetting, .name = *arguments[0].value.text};
  if (arguments[1].given) binding.fallback = constant(arguments[1].value, "the default");
  if (!std::isfinite(binding.fallback.value_or(0))) throw RuleError("the default is not finite", "give a number");
  return input(binding, {.name = as_identifier(binding.name.substr(binding.name.rfind('.') + 1)), .scalar = true});
}

Results Trace::frequencies(const Arguments& arguments) {
  const RopeRecipe recipe{.dims = whole(arguments[0].value, "'dims'", 2, 1 << 20),
                          .base_key = arguments[1].value.text.value_or("rope.freq_base"),
                          .base = arguments[2].given ? constant(arguments[2].value, "'base'") : kDefaultTheta,
                          .scaled = !arguments[3].given || constant(arguments[3].value, "'scaled'") != 0};
  if (recipe.dims % 2 != 0)
    throw RuleError(strf("rope cannot turn {} dimensions in pairs", recipe.dims), "give an even number");
  if (!std::isfinite(recipe.base) || recipe.base <= 0) throw RuleError("'base' is not positive", "give one that is");
  return {input({.kind = Binding::Kind::kRopeDivisors, .rope = recipe},
                {.name = "divisors", .type = DType::kF64, .shape = {recipe.dims / 2}, .role = Parameter::kConst}),
          input({.kind = Binding::Kind::kRopeGain, .rope = recipe}, {.name = "gain", .scalar = true})};
}

void Trace::add_file_calls() {
  auto& calls = built_ins_.calls;
  calls["weight"] = {{{"name", kText}, {.name = "shape", .kind = kShape, .required = false}},
                     [this](const Arguments& arguments) { return Results{weight(arguments)}; }};
  calls["fp8_copy"] = {{{"weight", kTensor}},
                       [this](const Arguments& arguments) { return fp8_copy(arguments[0].value); }};
  calls["has"] = {{{"name", kText}}, [this](const Arguments& arguments) {
                    const GgufTensor* tensor = model_.find(tensor_name(*arguments[0].value.text));
                    return Results{truth_value(builder_, tensor != nullptr)};
                  }};
  calls["key"] = {{{"name", kText}, {.name = "default", .required = false}},
                  [this](const Arguments& arguments) { return Results{key(arguments)}; }};
  calls["is_list"] = {{{"name", kText}}, [this](const Arguments& arguments) {
                        const std::string key = model_.key(*arguments[0].value.text);
                        const bool listed = model_.files.has(key) && model_.files.contents().metadata.at(key).is_array;
                        return Results{truth_value(builder_, listed)};
                      }};
  calls["setting"] = {{{"name", kText}, {.name = "default", .required = false}},
                      [this](const Arguments& arguments) { return Results{setting(arguments)}; }};
  calls["frequencies"] = {{{"dims"},
                           {.name = "base_key", .kind = kText, .required = false},
                           {.name = "base", .required = false},
                           {.name = "scaled", .required = false}},
                          [this](const Arguments& arguments) { return frequencies(arguments); }};
  calls["refuse"] = {{{"what", kText}}, [this](const Arguments& arguments) -> Results {
                       model_.lacks(printable(*arguments[0].value.text, 400));
                     }};
}

}  // namespace kgen
