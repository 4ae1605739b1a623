#include "formats/rope_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/bytes.h"
#include "support/error.h"

namespace kgen {
namespace {

/// What divides each pair's frequency. Without such a tensor it is 1.
std::vector<double> read_factors(const Model& model, int64_t pairs, bool is_long) {
  std::vector<double> factors(pairs, 1);
  const bool has_two_sets = model.find(kLongRopeFactors) || model.find(kShortRopeFactors);
  if (!model.find(kRopeFactors) && !has_two_sets) return factors;
  const std::string_view by_length = is_long ? kLongRopeFactors : kShortRopeFactors;
  const GgufTensor& tensor = model.weight(model.find(kRopeFactors) ? kRopeFactors : by_length);
  const std::string name(tensor.name);
  if (tensor.type != DType::kF32 || tensor.shape != std::vector{pairs})
    model.files.reject(name, strf("is {}, and not f32[{}], one for each pair that turns", form_of(tensor), pairs));
  for (int64_t i = 0; i < pairs; i++) {
    factors[i] = read_as<float>(tensor.bytes.data() + 4 * i);
    if (!(factors[i] > 0)) model.files.reject(name, "holds a number that is not positive");
  }
  return factors;
}

}  // namespace

/// YaRN (Peng et al., 2023) leaves the pairs that turn often in the original context as they are, slows down those that
/// turn less than once, and blends between them. It also sharpens the softmax.
RopeTable rope_table(const Model& model, const RopeRecipe& recipe, int64_t context) {
  const GgufFiles& files = model.files;
  const double base = files.positive(model.key(recipe.base_key), recipe.base);
  const auto dims = static_cast<double>(recipe.dims);
  RopeTable table;
  for (int64_t pair = 0; pair < recipe.dims / 2; pair++)
    table.divisors.push_back(std::pow(base, static_cast<double>(2 * pair) / dims));
  if (!recipe.scaled) return table;

  const auto setting = [&](const char* name, double fallback) {
    return files.positive(model.key(strf("rope.scaling.{}", name)), fallback);
  };
  const std::string kind = files.text(model.key("rope.scaling.type"), "linear");
  if (kind == "longrope" && !model.find(kLongRopeFactors))
    files.reject(model.key("rope.scaling.type"), strf("is longrope, but there is no tensor '{}'", kLongRopeFactors));
  if (kind != "none" && kind != "linear" && kind != "yarn" && kind != "longrope")
    model.lacks(strf("rope scaling of the type '{}'", printable(kind)));
  const double stretch = kind == "none" ? 1 : setting("factor", files.positive(model.key("rope.scale_linear"), 1));
  const double original = setting("original_context_length", static_cast<double>(model.context));
  const auto pair_that_turns = [&](double times) {
    return dims * std::log(original / (times * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double low = std::max(std::floor(pair_that_turns(setting("yarn_beta_fast", 32))), 0.0);
  const double high = std::min(std::ceil(pair_that_turns(setting("yarn_beta_slow", 1))), dims - 1);
  const std::vector<double> factors = read_factors(model, recipe.dims / 2, static_cast<double>(context) > original);
  for (size_t pair = 0; pair < factors.size(); pair++) {
    const double ramp = (static_cast<double>(pair) - low) / std::max(high - low, 0.001);
    const double slowed = kind == "yarn" ? std::clamp(ramp, 0.0, 1.0) : 1;
    table.divisors[pair] *= factors[pair] / (slowed / stretch + 1 - slowed);
  }
  table.gain = setting("attn_factor", 1) * (kind == "yarn" && stretch > 1 ? 1 + 0.1 * std::log(stretch) : 1);
  return table;
}

}  // namespace kgen
