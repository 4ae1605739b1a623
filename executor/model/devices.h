// The cards of a model, and the layers that each of them takes.
#pragma once

#include <kgen.hpp>
#include <span>

namespace kgen {

/// The devices of a list such as "cuda:0,cuda:1". Commas also separate the simulator's options, so a device starts only
/// with `cuda` or `sim`. An empty list is $KGEN_DEVICE's, else one empty name, which is the default device.
std::vector<std::string> device_names(const std::string& list);

std::vector<Device> open_devices(const std::string& list);

bool has_fp8_tensor_cores(const Device& device);

/// The free bytes of each device. One that is named several times shares them out.
std::vector<int64_t> free_bytes_of(std::span<const Device> devices);

/// For each device, the first layer that it does not take, so that their costs are nearest to the proportions of
/// `shares`. A device may get none.
std::vector<int> split_layers(std::span<const double> costs, std::span<const double> shares);

}  // namespace kgen
