// Finds a model's plan, and shares its layers out among the cards.
#include "executor/model/network.h"

#include <numeric>

#include "executor/model/devices.h"
#include "executor/model/unplanned_bundles.h"
#include "formats/model_fit.h"
#include "support/error.h"
#include "support/process.h"

namespace kgen {
namespace {

std::string find_bundle(const Model& model, const Device& device) {
  const std::string path = model.files.path();
  const kgen_device_info card = device.info();
  std::error_code ignored;
  const std::string beside = std::filesystem::path(path).replace_extension(".kgb");
  for (const std::string& candidate : {beside, cached_bundle_path(model, card.capability_major, card.capability_minor)})
    if (std::filesystem::exists(candidate, ignored)) return candidate;
  refuse("there are no kernels for {}, beside it or in the cache. Name a bundle with --kernels, or make one: {}",
         model.files.name(), compile_command(model, device, beside));
}

template <class Bytes>
int64_t sum_over(const std::deque<Card>& cards, Bytes bytes) {
  return std::transform_reduce(cards.begin(), cards.end(), int64_t{0}, std::plus(), bytes);
}

}  // namespace

std::string compile_command(const Model& model, const Device& device, const std::string& output,
                            const std::vector<std::string>& flags) {
  const kgen_device_info card = device.info();
  std::vector<std::string> words = {"kgen", "model", model.files.path()};
  words.insert(words.end(), flags.begin(), flags.end());
  words.insert(words.end(), {"--target", strf("sm_{}{}", card.capability_major, card.capability_minor), "-o", output});
  return shell_words(words);
}

Network::Network(const Model& model, const ModelOptions& options) : model_(model) {
  std::vector<Device> devices = open_devices(options.device);
  const std::string path = options.kernels.empty() ? find_bundle(model, devices[0]) : options.kernels;
  const Bundle bundle(path);
  read_plan(bundle, strf("'{}'", path), options.cache);

  const std::vector<int> all_ends = layer_ends(options, devices);
  std::vector<int> ends;
  for (size_t i = 0; i < devices.size(); i++) {
    if (all_ends[i] <= (ends.empty() ? 0 : ends.back())) continue;
    ends.push_back(all_ends[i]);
    devices_.push_back(std::move(devices[i]));
  }
  if (options.fp8_prefill) {
    std::string obstacle = obstacle_to_fp8(options, bundle, path);
    if (obstacle.empty()) {
      make_cards(options, bundle, ends, /*fp8=*/true);
      obstacle = plan_capacity_with_copies(options);
    }
    if (!obstacle.empty()) {
      options.warn(strf("--prefill fp8 has no effect, and prefill is as usual: {}", obstacle));
      cards_.clear();
    }
  }
  if (cards_.empty()) {
    make_cards(options, bundle, ends, /*fp8=*/false);
    plan_capacity(options);
  }

  size_t done = 0;
  const auto total = static_cast<size_t>(weight_bytes());
  for (Card& card : cards_) card.load(capacity_, [&](size_t bytes) { options.progress(done += bytes, total); });
}

/// `ends` has the first layer that each of the devices does not take.
void Network::make_cards(const ModelOptions& options, const Bundle& bundle, const std::vector<int>& ends, bool fp8) {
  int first = -1;
  for (size_t i = 0; i < devices_.size(); i++) {
    const int end = ends[i] == plan_.layers ? plan_.layers + 1 : ends[i];
    const Card::Part part{
        .model = model_, .plan = plan_, .cache = options.cache, .first_layer = first, .end_layer = end, .fp8 = fp8};
    cards_.emplace_back(part, bundle, devices_[i]);
    first = end;
  }
}

void Network::read_plan(const Bundle& bundle, const std::string& name, DType cache) {
  const char* json = nullptr;
  check(kgen_bundle_model_plan(bundle, &json));
  plan_ = *json != '\0' ? read_model_plan(json, name) : plan_by_names(model_, bundle, name);
  if (const std::optional<std::string> difference = misfit(plan_, model_))
    fail(Fault::kInvalidArtifact, "the kernels in {} do not fit {}: {}. Make its own with `kgen model`", name,
         model_.files.name(), *difference);
  if (std::ranges::count(plan_.passes, cache, &Pass::cache) == 0)
    refuse("a {} cache needs a head size that is a multiple of {}, which {} does not have. Use an f16 cache",
           name_of(cache), info(cache).block, model_.files.name());
  for (const Binding& binding : plan_.bindings) {
    capacity_.recurrent |= binding.kind == Binding::Kind::kState;
    if (capacity_.pool_of(binding.window) == std::ssize(capacity_.windows)) capacity_.windows.push_back(binding.window);
  }
}

/// Given shares count layers, as in llama.cpp. Free memory is weighed against the layers' weights.
std::vector<int> Network::layer_ends(const ModelOptions& options, const std::vector<Device>& devices) const {
  std::vector<double> costs(plan_.layers, 1);
  if (!options.shares.empty()) {
    if (options.shares.size() != devices.size())
      refuse("-ts has {} shares, and --device names {} devices. Give one share for each", options.shares.size(),
             devices.size());
    return split_layers(costs, options.shares);
  }
  std::set<std::pair<int, size_t>> counted;
  for (const Stage& stage : plan_.passes[0].stages) {
    const int layer = std::clamp(stage.layer, 0, plan_.layers - 1);
    for (const size_t id : stage.bindings)
      if (plan_.bindings[id].kind == Binding::Kind::kWeight && counted.emplace(layer, id).second)
        costs[layer] += static_cast<double>(model_.weight(plan_.bindings[id].name).bytes.size());
  }
  const std::vector<int64_t> free = free_bytes_of(devices);
  return split_layers(costs, std::vector<double>(free.begin(), free.end()));
}

std::string Network::device_name() const {
  return join(cards_, " + ", [](const Card& card) { return std::string(card.device().info().name); });
}

int64_t Network::weight_bytes() const {
  return sum_over(cards_, [](const Card& card) { return card.weight_bytes(); });
}

int64_t Network::copy_bytes() const {
  return sum_over(cards_, [](const Card& card) { return card.copy_bytes(); });
}

int64_t Network::cache_bytes() const {
  return sum_over(cards_, [&](const Card& card) { return card.state_bytes(capacity_); });
}

int64_t Network::scratch_bytes() const {
  return sum_over(cards_, [&](const Card& card) { return card.scratch_bytes(capacity_); });
}

}  // namespace kgen
