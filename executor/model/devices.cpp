#include "executor/model/devices.h"

#include <algorithm>
#include <numeric>

#include "support/files.h"
#include "support/process.h"
#include "support/text.h"
#include "targets/targets.h"

namespace kgen {

std::vector<std::string> device_names(const std::string& list) {
  std::vector<std::string> names;
  for (const std::string& word : split(list.empty() ? environment("KGEN_DEVICE") : list, ", ")) {
    const std::string kind = lower_case(word.substr(0, word.find(':')));
    if (names.empty() || kind == "cuda" || kind == "sim") {
      names.push_back(word);
    } else {
      names.back() += "," + word;
    }
  }
  if (names.empty()) names.emplace_back();
  return names;
}

std::vector<Device> open_devices(const std::string& list) {
  std::vector<Device> devices;
  for (const std::string& name : device_names(list)) devices.emplace_back(name.empty() ? nullptr : name.c_str());
  return devices;
}

bool has_fp8_tensor_cores(const Device& device) {
  const kgen_device_info card = device.info();
  const auto has_fp8 = [](const Target* target) { return target->features.has(Feature::kFp8); };
  return std::ranges::any_of(candidates_for({card.capability_major, card.capability_minor}), has_fp8);
}

std::vector<int64_t> free_bytes_of(std::span<const Device> devices) {
  const auto identity = [](const Device& device) {
    const kgen_device_info info = device.info();
    return std::pair(info.simulated, info.ordinal);
  };
  std::vector<int64_t> bytes;
  for (const Device& device : devices)
    bytes.push_back(static_cast<int64_t>(device.free_bytes()) /
                    std::ranges::count(devices, identity(device), identity));
  return bytes;
}

std::vector<int> split_layers(std::span<const double> costs, std::span<const double> shares) {
  const double cost_of_share =
      std::accumulate(costs.begin(), costs.end(), 0.0) / std::accumulate(shares.begin(), shares.end(), 0.0);
  std::vector<int> ends;
  int layer = 0;
  double room = 0;
  for (const double share : shares) {
    room += share * cost_of_share;
    while (share > 0 && layer < std::ssize(costs) && costs[layer] / 2 <= room) room -= costs[layer++];
    ends.push_back(layer);
  }
  ends.back() = static_cast<int>(costs.size());
  return ends;
}

}  // namespace kgen
