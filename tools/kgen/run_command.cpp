#include "tools/kgen/run_command.h"

#include "formats/gguf.h"
#include "formats/npy.h"
#include "ir/reference/reference.h"
#include "support/files.h"

namespace kgen {
namespace {

HostTensor read_scalar(const Parameter& p, const std::string& text) {
  HostTensor value = HostTensor::zeros(p.type, {});
  if (const std::optional<double> real = parse_real(text); real && !is_integer(p.type))
    return encode(p.type, {}, std::array{*real});
  if (const std::optional<int64_t> number = parse_integer(text); number && is_integer(p.type)) {
    encode_integer(p.type, *number, value.bytes.data());
    if (decode_integer(p.type, value.bytes, 0) == *number && (*number >= 0 || info(p.type).kind == TypeInfo::kSigned))
      return value;
  }
  refuse("--in {0}={1}: '{0}' is a scalar. Give a number that {2} holds", p.name, printable(text), name_of(p.type));
}

HostTensor read_tensor(const Parameter& p, const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored) || (!p.scalar && text.find(':') == std::string::npos)) {
    const MappedFile file(text);
    if (looks_like_gguf(file.bytes()))
      refuse("'{0}' is a GGUF file. Name one of its tensors, as in --in {1}={0}:TENSOR; `kgen inspect` lists them",
             text, p.name);
    HostTensor tensor = read_npy(file.bytes(), p.type, strf("{} (for '{}')", text, p.name));
    if (p.scalar && tensor.count() != 1)
      refuse("'{}' is a scalar, but {} has {} elements. Give a number", p.name, text, tensor.count());
    return tensor;
  }
  if (p.scalar) return read_scalar(p, text);
  const std::string path = text.substr(0, text.rfind(':'));
  const MappedFile file(path);
  const Gguf model = read_gguf(file.bytes(), path);
  const GgufTensor& found = model.tensor(text.substr(path.size() + 1));
  if (found.type != p.type)
    refuse("the tensor {} is {}, but '{}' is declared {}. Change the declaration, or its -D", text, found.type_name(),
           p.name, p.type_text());
  return {p.type, found.shape, std::string(found.bytes)};
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
    throw Exit{kBadUsage, strf("{} is '{}'. Write {} NAME=VALUE", flag, printable(text), flag)};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void RunCommand::declare_common(Flags& flags) {
  flags.text("file", file_, "FILE", "A .kg or .cu source, or a bundle");
  flags.text("-k,--kernel", kernel_name_, "NAME", "One kernel of the file");
  flags.list("--in", inputs_, "NAME=VALUE", "An input: a .npy file, MODEL.gguf:TENSOR, or a number for a scalar");
  flags.list("--dim", dims_, "NAME=N", "Bind a dimension at launch, where -D fixes it when compiling");
  declare_device(flags, device_name_);
  flags.text("-t,--target", target_name_, "TARGET", "Compile for this target in place of the device's own");
  source_.declare(flags);
}

void RunCommand::prepare(bool may_simulate) {
  std::error_code ignored;
  const bool is_bundle = lower_case(file_).ends_with(".kgb") || (std::filesystem::is_regular_file(file_, ignored) &&
                                                                 looks_like_bundle(MappedFile(file_).bytes()));
  const Build build = source_.build();
  std::string bytes;
  if (is_bundle) {
    if (!source_.defines.empty())
      refuse("'{}' is compiled already, so -D cannot change it. Bind dimensions with --dim", file_);
    source_.warn_of_choices("on a bundle, which is compiled already");
    if (!target_name_.empty()) warn("--target has no effect on a bundle: the device takes its best image");
    data_ = read_bundle(bytes = read_file(file_, kMaxBundleBytes), file_);
  } else {
    program_ = source_.read({file_});
    if (!kernel_name_.empty() && std::ranges::any_of(program_.kernels, [&](const ParsedKernel& k) {
          return signature_of(k).name == kernel_name_;
        }))
      std::erase_if(program_.kernels, [&](const ParsedKernel& k) { return signature_of(k).name != kernel_name_; });
  }
  if (may_simulate && device_name_.empty() && environment("KGEN_DEVICE").empty() && kgen_driver_installed() == 0) {
    note("kgen: no CUDA driver is installed, so this runs on the simulator");
    device_name_ = "sim";
  }
  device_ = std::make_unique<Device>(open_device(device_name_));
  if (!is_bundle) {
    target_ = target_name_.empty() || lower_case(target_name_) == "native" ? &native_target(device())
                                                                           : &parse_target(target_name_);
    warn_of_idle_choices(program_, {target_}, build);
    data_ = compile_for(device(), *target_, program_, build);
    bytes = write_bundle(data_, 1);
  }
  bundle_ = std::make_unique<Bundle>(bytes.data(), bytes.size());
  if (!kernel_name_.empty()) {
    const Kernel exists(*bundle_, device(), kernel_name_);
    std::erase_if(data_.kernels, [&](const BundledKernel& k) { return k.signature.name != kernel_name_; });
  }
  refuse_unknown_names();
}

Bundle RunCommand::compile(const Program& program, const Build& build) const {
  const std::string bytes =
      write_bundle(compile_for(device(), target_ ? *target_ : native_target(device()), program, build), 1);
  return {bytes.data(), bytes.size()};
}

void RunCommand::refuse_unknown_names() const {
  std::vector<std::string> dims;
  std::vector<std::string> inputs;
  for (const BundledKernel& kernel : data_.kernels) {
    for (const Symbol& symbol : kernel.signature.symbols) dims.push_back(symbol.name);
    for (const Parameter& p : kernel.signature.parameters)
      if (p.role != Parameter::kOutput) inputs.push_back(p.name);
  }
  const auto expect = [](const std::string& flag, const std::vector<std::string>& texts,
                         const std::vector<std::string>& names, const char* what) {
    std::set<std::string> seen;
    for (const std::string& text : texts) {
      const std::string name = split_assignment(flag, text).first;
      if (std::ranges::count(names, name) == 0)
        refuse("{} {}: there is no such {}; {}", flag, printable(name), what, suggest(name, names, "there are"));
      if (!seen.insert(name).second) refuse("{} {} is given twice. Leave one out", flag, name);
    }
  };
  expect("--dim", dims_, dims, "open dimension");
  expect("--in", inputs_, inputs, "input");
}

std::vector<RunCommand::Subject> RunCommand::subjects() const {
  std::vector<Subject> all;
  all.reserve(data_.kernels.size());
  for (size_t i = 0; i < data_.kernels.size(); i++) {
    const Signature& signature = data_.kernels[i].signature;
    all.push_back({signature, i < program_.kernels.size() ? std::get_if<OpKernel>(&program_.kernels[i]) : nullptr,
                   data_.kernels[i].images.at(0).plan, Kernel(*bundle_, device(), signature.name)});
  }
  return all;
}

std::pair<std::vector<int64_t>, std::map<size_t, HostTensor>> RunCommand::given_values(
    const Signature& signature) const {
  std::vector<int64_t> dims(signature.symbols.size(), -1);
  for (const std::string& text : dims_) {
    const auto [name, value] = split_assignment("--dim", text);
    if (parse_integer(value).value_or(-1) < 0)
      refuse("--dim {}: give a whole number that is not negative", printable(text));
    if (const std::optional<size_t> index = signature.find_symbol(name))
      dims[*index] = parse_integer(value).value_or(0);
  }
  std::map<size_t, HostTensor> given;
  for (const std::string& text : inputs_) {
    const auto [name, value] = split_assignment("--in", text);
    if (const std::optional<size_t> index = signature.find_parameter(name))
      given[*index] = read_tensor(signature.parameters[*index], value);
  }
  signature.solve_dims(dims, [&](size_t i) {
    return given.contains(i) ? std::optional<std::span<const int64_t>>(given[i].shape) : std::nullopt;
  });
  return {dims, std::move(given)};
}

CallData RunCommand::seeded_values(const Subject& subject, uint64_t seed) const {
  auto [dims, given] = given_values(subject.signature);
  for (size_t i = 0; i < subject.signature.parameters.size(); i++)
    if (const Parameter& p = subject.signature.parameters[i]; p.unshaped && !given.contains(i))
      refuse("the size of '{0}' is not in the signature of kernel '{1}'. Give it with --in {0}=FILE.npy", p.name,
             subject.signature.name);
  return seeded_call(subject.signature, subject.ops, dims, seed, std::move(given));
}

Json RunCommand::dims_json(const Signature& signature, std::span<const int64_t> dims) {
  Json all = Json::object();
  for (size_t i = 0; i < dims.size(); i++) all[signature.symbols[i].name] = dims[i];
  return all;
}

std::string RunCommand::call_text(const Signature& signature, std::span<const int64_t> dims) {
  std::string text = signature.name;
  for (size_t i = 0; i < dims.size(); i++) text += strf(" {}={}", signature.symbols[i].name, dims[i]);
  return text;
}

}  // namespace kgen
