// The C API: foreign PTX and cubins.
#include "formats/ptx_text.h"
#include "formats/tensor.h"
#include "runtime/api.h"
#include "runtime/arguments.h"
#include "targets/pairing.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

struct ForeignModule : Object {
  static constexpr const char* kKind = "module";

  std::shared_ptr<Module> module;
  std::mutex mutex;
  std::map<std::string, std::vector<size_t>, std::less<>> parameters;

  /// Null where neither the text nor the driver tells.
  const std::vector<size_t>* sizes(const char* name, cu::Function function) {
    const std::scoped_lock lock(mutex);
    if (const auto known = parameters.find(name); known != parameters.end()) return &known->second;
    const Device& device = *module->device;
    if (!device.driver.function_parameter || device.cuda() < Version{12, 4}) return nullptr;
    std::vector<size_t>& found = parameters[name];
    for (size_t offset = 0, size = 0;
         device.driver.function_parameter(function, found.size(), &offset, &size) == cu::kSuccess;)
      found.push_back(size);
    return &found;
  }
};

[[noreturn]] void explain(const Device& device, const std::string& image, const Refusal& refusal) {
  const std::optional<Pair> header = is_elf(image) ? std::nullopt : read_header(image);
  const bool other_card = header && (!header->target || !header->target->ptx_runs_on(device.capability()));
  const bool unsupported = other_card || refusal.code == cu::kNoBinary || refusal.code == cu::kPtxTooNew;
  fail(unsupported ? Fault::kUnsupportedTarget : Fault::kInvalidArtifact, "the module does not load on {}: {}. {}",
       device.describe(), refusal.text,
       unsupported ? strf("Build it for capability {} with PTX {} or older", device.capability().text(),
                          newest_ptx(device.cuda()).text())
                   : "Check that it is whole PTX or a whole cubin");
}

}  // namespace

kgen_status kgen_module_load(kgen_device device, const void* image, size_t size, kgen_module* module) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    std::string bytes(static_cast<const char*>(required(image, "image")), size);
    if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
    if (is_elf(bytes) && !is_whole_elf(bytes))
      fail(Fault::kInvalidArtifact, "the cubin is cut short. Copy or build it again");
    Refusal refusal;
    const auto foreign = std::make_shared<ForeignModule>();
    foreign->module = Module::load(d, bytes, "", refusal);
    if (!foreign->module) explain(*d, bytes, refusal);
    if (!is_elf(bytes)) foreign->parameters = entry_parameters(bytes);
    hand_out(module, foreign);
  });
}

kgen_status kgen_module_launch(kgen_module module, const char* function, kgen_stream stream, const uint32_t* grid,
                               const uint32_t* block, uint32_t shared_bytes, const kgen_argument* arguments,
                               int count) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<ForeignModule> foreign = resolve<ForeignModule>(module);
    Device& device = *foreign->module->device;
    const Scope scope(device);
    const Module::Function* found = foreign->module->find(required(function, "function"));
    if (!found)
      refuse("the module has no function '{}'. A C++ kernel needs extern \"C\", or its mangled name",
             printable(function));
    const std::vector<size_t>* sizes = foreign->sizes(function, found->native);
    const std::span list = list_of(arguments, count);
    if ((sizes && sizes->size() != list.size()) || list.size() > kMaxLaunchArguments)
      refuse("'{}' takes {} arguments and got {}. Give one for each parameter", function,
             sizes ? sizes->size() : kMaxLaunchArguments, count);

    std::array<int64_t, kMaxLaunchArguments> values{};
    std::array<void*, kMaxLaunchArguments> pointers{};
    for (size_t i = 0; i < list.size(); i++) {
      check_form(list[i], "an argument");
      const auto type = static_cast<DType>(list[i].type);
      const bool scalar = list[i].rank == KGEN_SCALAR;
      const size_t size = scalar ? info(type).bytes : sizeof(cu::Pointer);
      if (size > sizeof values[i] || (sizes && (*sizes)[i] != size))
        refuse("argument {} of '{}' has {} bytes, and its parameter has {}. Pass the parameter's own type", i, function,
               size, sizes ? (*sizes)[i] : 8);
      const int64_t elements =
          std::min(element_count(std::span(list[i].shape).first(scalar ? 0 : list[i].rank)), kMaxElements);
      values[i] = bits_of(list[i], device, "an argument", bytes_of(type, elements), false);
      pointers[i] = &values[i];
    }
    required(grid, "grid"), required(block, "block");
    s.note_use(foreign->module);
    foreign->module->launch(*found, function,
                            {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes}, s.on(device),
                            pointers.data());
  });
}
