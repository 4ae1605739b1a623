// The C API: bundles, kernels and launches.
#include <utility>

#include "formats/tensor.h"
#include "runtime/api.h"
#include "runtime/arguments.h"
#include "runtime/buffer.h"
#include "support/files.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

template <class Items>
const auto& item(const Items& items, int index, const char* what) {
  if (index < 0 || index >= std::ssize(items))
    refuse("there is no {} {}. The kernel has {}, counted from 0", what, index, items.size());
  return items[index];
}

void launch(const Kernel& kernel, const StreamRef& stream, std::span<const kgen_argument> arguments,
            const kgen_launch_options* given, const kgen_launch_hints* hints = nullptr) {
  const kgen_launch_options options = given ? *given : kgen_launch_options{};
  Device& device = *kernel.device;
  const Scope scope(device);
  const auto event = [&](kgen_event handle) {
    std::shared_ptr<Event> resolved = handle ? resolve<Event>(handle) : nullptr;
    if (resolved) device.expect_same(*resolved->device, "the event");
    return resolved;
  };
  const std::shared_ptr<Event> wait = event(options.wait);
  const std::shared_ptr<Event> signal = event(options.signal);
  const std::span<int64_t> slots = bind_arguments(kernel, arguments, options.dims);
  slots[Slots::kWorkspace] = reinterpret_cast<intptr_t>(options.workspace);
  kernel.check_call(slots, options.workspace_bytes);
  if (wait) device.check(device.driver.stream_wait(stream.on(device), wait->native.get(), 0), "making a launch wait");
  kernel.enqueue(slots, stream, hints ? *hints : kgen_launch_hints{});
  if (signal) signal->native.record(stream.native);
}

std::shared_ptr<Kernel> load(kgen_bundle bundle, const std::shared_ptr<Device>& device, const char* name) {
  const std::shared_ptr<Bundle> b = resolve<Bundle>(bundle);
  const Scope scope(*device);
  return b->kernel(device, b->index_of(required(name, "name")));
}

}  // namespace

kgen_status kgen_bundle_open(const char* path, kgen_bundle* bundle) {
  return guarded([&] {
    hand_out(bundle, std::make_shared<Bundle>(read_file(required(path, "path"), kMaxBundleBytes), strf("'{}'", path)));
  });
}

kgen_status kgen_bundle_from_memory(const void* bytes, size_t size, kgen_bundle* bundle) {
  return guarded([&] {
    hand_out(bundle, std::make_shared<Bundle>(
                         std::string_view(static_cast<const char*>(required(bytes, "bytes")), size), "this data"));
  });
}

kgen_status kgen_bundle_kernel_count(kgen_bundle bundle, int* count) {
  return guarded([&] { *required(count, "count") = static_cast<int>(resolve<Bundle>(bundle)->data->kernels.size()); });
}

kgen_status kgen_bundle_kernel(kgen_bundle bundle, int kernel, kgen_kernel_info* info) {
  return guarded([&] {
    const std::shared_ptr<Bundle> b = resolve<Bundle>(bundle);
    const Signature& s = b->at(kernel).signature;
    *required(info, "info") = {s.name.c_str(), b->signature_texts[kernel].c_str(),
                               static_cast<int>(s.parameters.size()), static_cast<int>(s.symbols.size())};
  });
}

kgen_status kgen_bundle_parameter(kgen_bundle bundle, int kernel, int parameter, kgen_parameter_info* info) {
  return guarded([&] {
    const std::shared_ptr<Bundle> b = resolve<Bundle>(bundle);
    const Parameter& p = item(b->at(kernel).signature.parameters, parameter, "parameter");
    const int rank = p.scalar ? KGEN_SCALAR : p.unshaped ? KGEN_UNSHAPED : static_cast<int>(p.shape.size());
    *required(info, "info") = {p.name.c_str(), static_cast<kgen_type>(p.type), static_cast<kgen_role>(p.role), rank,
                               p.strided ? 1 : 0};
  });
}

kgen_status kgen_bundle_dim(kgen_bundle bundle, int kernel, int dim, const char** name) {
  return guarded([&] {
    *required(name, "name") =
        item(resolve<Bundle>(bundle)->at(kernel).signature.symbols, dim, "dimension").name.c_str();
  });
}

kgen_status kgen_bundle_model_plan(kgen_bundle bundle, const char** json) {
  return guarded([&] { *required(json, "json") = resolve<Bundle>(bundle)->data->model_plan.c_str(); });
}

kgen_status kgen_kernel_load(kgen_bundle bundle, kgen_device device, const char* name, kgen_kernel* kernel) {
  return with_driver([&] { hand_out(kernel, load(bundle, Device::of(device), name)); });
}

kgen_status kgen_kernel_image(kgen_kernel kernel, const char** description) {
  return guarded([&] { *required(description, "description") = resolve<Kernel>(kernel)->loaded.description.c_str(); });
}

kgen_status kgen_kernel_workspace_bytes(kgen_kernel kernel, const int64_t* dims, uint64_t* bytes) {
  return guarded([&] {
    const std::shared_ptr<Kernel> k = resolve<Kernel>(kernel);
    const std::span<int64_t> slots = k->call_slots();
    solve_dims(k->signature, {}, dims, k->dims_in(slots));
    k->signature.check_dims(k->dims_in(slots));
    *required(bytes, "bytes") = k->workspace_bytes(slots);
  });
}

kgen_status kgen_kernel_infer(kgen_kernel kernel, kgen_argument* arguments, int count, int64_t* dims) {
  return guarded([&] {
    const std::shared_ptr<Kernel> k = resolve<Kernel>(kernel);
    const Signature& signature = k->signature;
    if (count > std::ssize(signature.parameters))
      refuse("kernel '{}' takes {} arguments, not {}", signature.name, signature.parameters.size(), count);
    const std::span<int64_t> values = k->dims_in(k->call_slots());
    solve_dims(signature, list_of(arguments, count), dims, values);
    signature.check_dims(values);
    if (dims) std::ranges::copy(values, dims);
    for (size_t i = count; i < signature.parameters.size(); i++) {
      const Parameter& p = signature.parameters[i];
      required(arguments, "arguments")[i] = {static_cast<kgen_type>(p.type),
                                             p.scalar ? KGEN_SCALAR : static_cast<int>(p.shape.size()),
                                             {},
                                             {},
                                             nullptr,
                                             {}};
      std::ranges::copy(signature.evaluate(p.shape, values), arguments[i].shape);
    }
  });
}

kgen_status kgen_launch(kgen_kernel kernel, kgen_stream stream, const kgen_argument* arguments, int count,
                        const kgen_launch_options* options) {
  return on_stream(
      stream, [&](const StreamRef& s) { launch(*resolve<Kernel>(kernel), s, list_of(arguments, count), options); });
}

kgen_status kgen_launch_with_hints(kgen_kernel kernel, kgen_stream stream, const kgen_argument* arguments, int count,
                                   const kgen_launch_options* options, const kgen_launch_hints* hints) {
  return on_stream(stream, [&](const StreamRef& s) {
    launch(*resolve<Kernel>(kernel), s, list_of(arguments, count), options, hints);
  });
}

kgen_status kgen_launch_by_name(kgen_bundle bundle, kgen_device device, const char* name, kgen_stream stream,
                                const kgen_argument* arguments, int count, const kgen_launch_options* options) {
  return on_stream(stream, [&](const StreamRef& s) {
    launch(*load(bundle, s.device_or(device), name), s, list_of(arguments, count), options);
  });
}

kgen_status kgen_prepare(kgen_kernel kernel, int parameter, const kgen_argument* tensor, kgen_stream stream,
                         kgen_buffer* prepared) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Kernel> k = resolve<Kernel>(kernel);
    const Parameter& p = item(k->signature.parameters, parameter, "parameter");
    if (p.role != Parameter::kConst || p.scalar)
      refuse("'{}' of kernel '{}' is not a const tensor. Only weights are prepared", p.name, k->signature.name);
    check_type(k->signature, parameter, *required(tensor, "tensor"));
    const std::span shape = std::span(tensor->shape).first(tensor->rank);
    std::vector<int64_t> dims(k->signature.symbols.size(), -1);
    k->signature.solve_dims(dims, [&](size_t i) {
      return std::cmp_equal(i, parameter) ? std::optional<std::span<const int64_t>>(shape) : std::nullopt;
    });
    if (element_count(shape) > kMaxElements || (!shape.empty() && shape.back() % info(p.type).block != 0))
      refuse("'{}' has the shape [{}]. It must be whole blocks of {}, and at most 2^44 elements", p.name, join(shape),
             info(p.type).block);

    // Every schedule reads GGUF's own layout at full speed, so preparing is a copy.
    Device& device = *k->device;
    const Scope scope(device);
    s.expect_no_capture(device, "preparing a weight");
    const int64_t bytes = bytes_of(p.type, element_count(shape));
    const auto source = static_cast<cu::Pointer>(bits_of(*tensor, device, p.name, bytes, false));
    const auto buffer = std::make_shared<Buffer>(k->device, bytes);
    const cu::Pointer to = buffer->range(0, bytes, p.name);
    if (bytes > 0 && tensor->buffer)
      device.check(device.driver.copy(to, source, bytes, s.on(device)), "preparing a weight");
    if (bytes > 0 && !tensor->buffer)
      device.staging.write(to, static_cast<const char*>(required(tensor->value.pointer, "pointer")), bytes,
                           s.on(device));
    // A const parameter may be read early, by any stream, so no write to it may still be in flight.
    const Relaxed relaxed(device.driver);
    device.check(device.driver.stream_synchronize(s.on(device)), "preparing a weight");
    buffer->prepared_as = *tensor;
    hand_out(prepared, buffer);
  });
}
