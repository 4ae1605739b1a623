#include "runtime/kernel.h"

#include <algorithm>

#include "formats/stamps.h"

namespace kgen::rt {
namespace {

static_assert(sizeof(LaunchStamps) == KGEN_STAMP_BYTES);

bool overlap(int64_t a, int64_t a_bytes, int64_t b, int64_t b_bytes) {
  const auto distance = static_cast<uint64_t>(a) - static_cast<uint64_t>(b);
  return a_bytes > 0 && b_bytes > 0 &&
         (distance < static_cast<uint64_t>(b_bytes) || -distance < static_cast<uint64_t>(a_bytes));
}

void encode(Device& device, const TensorMap& map, int64_t address, std::span<const int64_t> slots, cu::TensorMap& out) {
  constexpr std::array kElements = {cu::kMapU8, cu::kMapU16, cu::kMapU32, cu::kMapTf32};
  constexpr std::array<uint32_t, kMaxMapRank> kEveryElement = {1, 1, 1, 1, 1};
  std::array<uint64_t, kMaxMapRank> sizes{};
  std::array<uint64_t, kMaxMapRank> strides{};
  std::array<uint32_t, kMaxMapRank> box{};
  for (size_t i = 0; i < map.axes.size(); i++) {
    sizes[i] = map.axes[i].size.evaluate(slots);
    strides[i] = map.axes[i].stride.evaluate(slots);
    box[i] = map.axes[i].box;
  }
  const cu::Result result =
      !device.driver.encode_map
          ? cu::kNotSupported
          : device.driver.encode_map(&out, kElements[map.element], map.axes.size(), reinterpret_cast<void*>(address),
                                     sizes.data(), &strides[1], box.data(), kEveryElement.data(), 0,
                                     map.swizzled ? cu::kMapSwizzle128 : 0, cu::kMapPromote256, 0);
  if (result != cu::kSuccess) device.raise(result, "describing a tensor to the copy engine", Fault::kLaunchFailed);
}

}  // namespace

Kernel::Kernel(const std::shared_ptr<Device>& owner, std::shared_ptr<const BundleData> data, size_t index)
    : device(owner),
      bundle(std::move(data)),
      signature(bundle->kernels[index].signature),
      loaded(load_best_image(owner, *bundle, bundle->kernels[index])),
      slot_count_(Slots::kFirstDim + signature.symbols.size()) {
  for (const Parameter& parameter : signature.parameters) {
    parameter_slots_.push_back(slot_count_);
    slot_count_ += 1 + parameter.stride_count();
  }
}

std::span<int64_t> Kernel::call_slots() const {
  thread_local std::vector<int64_t> slots;
  slots.assign(slot_count_, 0);
  slots[Slots::kSmCount] = device->info().sm_count;
  slots[Slots::kSharedLimit] = device->info().shared_bytes_per_block;
  return slots;
}

uint64_t Kernel::workspace_bytes(std::span<int64_t> slots) const {
  return std::max<int64_t>(loaded.image->plan.workspace_bytes.evaluate(slots), 0);
}

int64_t Kernel::extent_of(size_t parameter, std::span<int64_t> slots) const {
  const Parameter& p = signature.parameters[parameter];
  if (p.scalar || p.unshaped) return 0;
  std::array<std::pair<int64_t, int64_t>, kMaxRank> axes{};  // Stride and size.
  int64_t count = 1;
  for (size_t axis = 0; axis < p.shape.size(); axis++) {
    axes[axis] = {axis < p.stride_count() ? slots[slot_of(parameter) + 1 + axis] : 1,
                  signature.evaluate(p.shape[axis], dims_in(slots))};
    count = saturating_product(count, axes[axis].second);
  }
  if (count > kMaxElements)
    refuse("'{}' of kernel '{}' would have more than the limit of 2^44 elements. Use smaller dimensions", p.name,
           signature.name);
  if (count == 0 || p.stride_count() == 0) return bytes_of(p.type, count);

  for (size_t axis = 0; axis < p.stride_count(); axis++) {
    // No index ever meets the stride of an axis of size 1, and libraries put anything there.
    if (axes[axis].second == 1) axes[axis].first = 0;
    if (axes[axis].first < 0 || saturating_product(axes[axis].first, axes[axis].second) > kMaxElements ||
        axes[axis].first % info(p.type).block != 0)
      refuse(
          "stride {} of '{}' is {}. It must be a multiple of {} that is not negative and keeps the tensor within 2^44 "
          "elements",
          axis, p.name, axes[axis].first, info(p.type).block);
  }
  std::ranges::sort(axes);
  int64_t reach = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride < reach && p.written())
      refuse("the strides of '{}' make its elements overlap, and kernel '{}' writes it. Give it memory of its own",
             p.name, signature.name);
    reach += stride * std::max<int64_t>(size - 1, 0);
  }
  return bytes_of(p.type, reach);
}

void Kernel::check_overlaps(std::span<int64_t> slots, std::span<const int64_t> extents) const {
  const std::vector<Parameter>& parameters = signature.parameters;
  for (size_t i = 0; i < parameters.size(); i++) {
    for (size_t j = 0; parameters[i].written() && j < parameters.size(); j++) {
      if (i == j || !overlap(slots[slot_of(i)], extents[i], slots[slot_of(j)], extents[j])) continue;
      const bool allowed = std::ranges::count(parameters[i].may_alias, j) > 0;
      if (!allowed || slots[slot_of(i)] != slots[slot_of(j)])
        refuse("'{}' overlaps '{}', and kernel '{}' writes it. Give it memory of its own{}", parameters[i].name,
               parameters[j].name, signature.name, allowed ? ", or exactly the same buffer" : "");
    }
  }
}

void Kernel::check_call(std::span<int64_t> slots, uint64_t workspace_size) const {
  signature.check_dims(dims_in(slots));
  const int64_t workspace = slots[Slots::kWorkspace];
  const auto needed = workspace == 0 ? 0 : static_cast<int64_t>(workspace_bytes(slots));
  if (workspace_size < static_cast<uint64_t>(needed) || (needed > 0 && workspace % 16 != 0))
    refuse("kernel '{}' needs a workspace of {} bytes, aligned to 16, for these dimensions. Give it that, or null",
           signature.name, needed);

  thread_local std::vector<int64_t> extents;
  extents.resize(signature.parameters.size());
  for (size_t i = 0; i < extents.size(); i++) {
    const Parameter& p = signature.parameters[i];
    const int64_t address = slots[slot_of(i)];
    extents[i] = extent_of(i, slots);
    const int alignment = p.unshaped ? info(p.type).bytes : extents[i] > 0 ? alignment_of(p.type) : 1;
    if (extents[i] > 0 && address == 0)
      refuse("'{}' of kernel '{}' is a null pointer. Give it {} bytes of device memory", p.name, signature.name,
             extents[i]);
    if (address % alignment != 0)
      refuse("'{}' of kernel '{}' is at {:#x}, which is not aligned to {} bytes. Copy it to the start of a buffer",
             p.name, signature.name, address, alignment);
    if (overlap(address, extents[i], workspace, needed))
      refuse("'{}' overlaps the workspace of kernel '{}'. Keep them apart", p.name, signature.name);
  }
  check_overlaps(slots, extents);
}

void Kernel::enqueue(std::span<int64_t> slots, const StreamRef& stream, const kgen_launch_hints& hints) const {
  const Plan& plan = loaded.image->plan;
  cu::Stream native = stream.on(*device);
  if (const uint64_t bytes = workspace_bytes(slots); bytes > 0 && slots[Slots::kWorkspace] == 0)
    slots[Slots::kWorkspace] = static_cast<int64_t>(device->workspace(native, bytes));
  stream.note_use(loaded.module);
  // A bulk prefetch must start on 16 bytes. Any other hint is left unused.
  if (const auto next = reinterpret_cast<intptr_t>(hints.next); next != 0 && next % 16 == 0) {
    slots[Slots::kNext] = next;
    slots[Slots::kNextBytes] = static_cast<int64_t>(std::min<uint64_t>(hints.next_bytes, kMaxElements));
    slots[Slots::kNextExperts] = hints.next_experts;
  }

  std::array<int64_t, kMaxLaunchArguments> values;  // NOLINT(*-member-init): each is set before it is read.
  std::array<void*, kMaxLaunchArguments> pointers;  // NOLINT(*-member-init)
  std::array<cu::TensorMap, kMaxLaunchMaps> maps;   // NOLINT(*-member-init)
  for (const Launch& launch : plan.launches) {
    if (launch.when.evaluate(slots) == 0) continue;
    const EntryPoint& entry = plan.entries[launch.entry];
    LaunchShape shape{{}, {entry.block[0], entry.block[1], entry.block[2]}, entry.shared_bytes, entry.dependent};
    for (size_t axis = 0; axis < 3; axis++) {
      shape.grid[axis] = launch.grid[axis].evaluate(slots);
      if (!launch.block.empty()) shape.block[axis] = launch.block[axis].evaluate(slots);
    }
    if (!launch.block.empty()) shape.shared_bytes = launch.block[3].evaluate(slots);
    if (std::ranges::count(shape.grid, 0) > 0) continue;
    if (hints.stamps && launch.takes_stamps())
      slots[Slots::kStamps] = reinterpret_cast<intptr_t>(hints.stamps(hints.user, entry.name.c_str()));
    for (size_t i = 0; i < launch.arguments.size(); i++) {
      values[i] = launch.arguments[i].evaluate(slots);
      pointers[i] = &values[i];
    }
    for (size_t i = 0; i < launch.maps.size(); i++) {
      encode(*device, launch.maps[i], values[launch.maps[i].argument], slots, maps[i]);
      pointers[launch.maps[i].argument] = &maps[i];
    }
    loaded.module->launch(*loaded.functions[launch.entry], entry.name, shape, native, pointers.data());
  }
}

Bundle::Bundle(std::string_view bytes, const std::string& name)
    : data(std::make_shared<BundleData>(read_bundle(bytes, name))) {
  for (const BundledKernel& kernel : data->kernels) signature_texts.push_back(kernel.signature.text());
}

const BundledKernel& Bundle::at(int index) const {
  if (index < 0 || index >= std::ssize(data->kernels))
    refuse("there is no kernel {}. The bundle has {}, counted from 0", index, data->kernels.size());
  return data->kernels[index];
}

size_t Bundle::index_of(std::string_view name) const {
  for (size_t i = 0; i < data->kernels.size(); i++)
    if (data->kernels[i].signature.name == name) return i;
  std::vector<std::string> names;
  for (const BundledKernel& kernel : data->kernels) names.push_back(kernel.signature.name);
  refuse("the bundle has no kernel '{}'; {}", printable(name), suggest(name, names, "it has"));
}

std::shared_ptr<Kernel> Bundle::kernel(const std::shared_ptr<Device>& device, size_t index) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Kernel>& kernel = loaded_[{device.get(), index}];
  if (!kernel) kernel = std::make_shared<Kernel>(device, data, index);
  return kernel;
}

}  // namespace kgen::rt
