#include "emit_ptx/nvrtc.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>

#include "emit_ptx/assembler.h"
#include "emit_ptx/toolkit.h"
#include "formats/ptx_text.h"
#include "support/error.h"
#include "support/files.h"

namespace kgen {

namespace fs = std::filesystem;

struct Nvrtc {
  std::string path;
  void* library = nullptr;
  Version release;
  std::string include_folder;  ///< Of its toolkit's headers, such as cuda_fp16.h.

  template <class... Arguments>
  int call(const char* function, Arguments... arguments) const {
    void* address = dlsym(library, function);
    if (!address) refuse("{} lacks {}. Use NVRTC from CUDA 11.1 or later", path, function);
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
  }
};

namespace {

std::vector<std::string> library_paths() {
  std::vector<std::string> paths = split(environment("KGEN_NVRTC"), ":");
  if (!paths.empty()) return paths;
  std::vector<fs::path> folders;
  for (const fs::path& root : toolkit_roots()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
  folders.emplace_back();  // Wherever the loader looks.
  for (const fs::path& folder : folders)
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"}) paths.push_back(folder / name);
  return paths;
}

const std::vector<Nvrtc>& libraries() {
  static const std::vector<Nvrtc> kLibraries = [] {
    std::vector<Nvrtc> found;
    for (const std::string& path : library_paths()) {
      Nvrtc nvrtc{path, dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), {}, ""};
      if (!nvrtc.library || std::ranges::count(found, nvrtc.library, &Nvrtc::library) > 0) continue;
      nvrtc.call("nvrtcVersion", &nvrtc.release.major, &nvrtc.release.minor);
      Dl_info where{};
      dladdr(dlsym(nvrtc.library, "nvrtcVersion"), &where);
      std::error_code ignored;
      const fs::path folder = fs::canonical(where.dli_fname, ignored).parent_path();
      nvrtc.include_folder = folder.parent_path() / "include";
      // NVRTC opens this by name alone, which finds it only if it is loaded already or on the loader's path.
      dlopen((folder / ("libnvrtc-builtins.so." + nvrtc.release.text())).c_str(), RTLD_NOW | RTLD_LOCAL);
      found.push_back(nvrtc);
    }
    return found;
  }();
  return kLibraries;
}

class Compilation {
 public:
  Compilation(const Nvrtc& nvrtc, const CudaSource& source, const std::string& text) : nvrtc_(nvrtc), source_(source) {
    if (nvrtc.call("nvrtcCreateProgram", &program_, text.c_str(), source.path.c_str(), 0, nullptr, nullptr) != 0)
      bug("NVRTC makes no program");
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { nvrtc_.call("nvrtcDestroyProgram", &program_); }  // NOLINT(bugprone-exception-escape): it has that.

  void run(std::vector<std::string> flags) {
    flags.insert(flags.end(), source_.flags.begin(), source_.flags.end());
    flags.insert(flags.end(), {"-std=c++17", "-I" + nvrtc_.include_folder, "-I" + nvrtc_.include_folder + "/cccl"});
    std::vector<const char*> words(flags.size());
    std::ranges::transform(flags, words.begin(), &std::string::c_str);
    if (nvrtc_.call("nvrtcCompileProgram", program_, static_cast<int>(words.size()), words.data()) != 0)
      refuse("NVRTC {} cannot compile '{}' with {}:\n{}", nvrtc_.release.text(), source_.path, flags[0],
             result("ProgramLog"));
  }

  std::string result(std::string_view kind) const {
    size_t size = 0;
    nvrtc_.call(strf("nvrtcGet{}Size", kind).c_str(), program_, &size);
    std::string bytes(size, '\0');
    if (size > 0) nvrtc_.call(strf("nvrtcGet{}", kind).c_str(), program_, bytes.data());
    return kind == "CUBIN" ? bytes : bytes.substr(0, bytes.find('\0'));
  }

  void ask_name(const std::string& expression) { nvrtc_.call("nvrtcAddNameExpression", program_, expression.c_str()); }
  std::string name_of(const std::string& expression) const {
    const char* mangled = "";
    nvrtc_.call("nvrtcGetLoweredName", program_, expression.c_str(), &mangled);
    return mangled;
  }

 private:
  const Nvrtc& nvrtc_;
  const CudaSource& source_;
  void* program_ = nullptr;
};

std::string demangle(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  if (!text) bug(strf("cannot read the symbol {}", symbol));
  return text.get();
}

/// The declaration of each entry point. An `extern "C"` name has no types in it, so a second compilation puts them into
/// the name of a template's instance.
std::map<std::string, std::string> declarations(const CudaSource& source, const NvrtcChoice& choice,
                                                const std::string& ptx) {
  std::map<std::string, std::string> all;
  Compilation typed(*choice.library, source, source.text + "\ntemplate <class F> __global__ void kgen_type_of() {}\n");
  const auto instance = [](const std::string& entry) { return strf("kgen_type_of<decltype({})>", entry); };
  for (const auto& [entry, sizes] : entry_parameters(ptx)) {
    all[entry] = entry.starts_with("_Z") ? demangle(entry) : "";
    if (all[entry].empty()) typed.ask_name(instance(entry));
  }
  if (std::ranges::any_of(all, [](const auto& item) { return item.second.empty(); }))
    typed.run({"-arch=compute" + choice.target->name().substr(2)});
  for (auto& [entry, declaration] : all) {
    if (!declaration.empty()) continue;
    const std::string text = demangle(typed.name_of(instance(entry)));
    declaration = entry + text.substr(text.find('('), text.rfind('>') - text.find('('));
  }
  return all;
}

/// Separates the assembler's report, which was asked for, from what the user should see.
std::string warnings_in(const std::string& log) {
  std::vector<std::string> lines = split(log, "\n");
  std::erase_if(lines, [](const std::string& line) {
    return line.starts_with("ptxas info") || line.find("bytes stack frame") != std::string::npos;
  });
  return join(lines, "\n");
}

}  // namespace

NvrtcChoice find_nvrtc(const Target& target, const PtxPolicy& policy) {
  constexpr const char* kFix =
      "Install such a CUDA toolkit (conda-forge's cuda-nvrtc is enough), and name its libnvrtc.so in KGEN_NVRTC";
  std::vector<const Nvrtc*> order;
  // A cubin loads on any driver of its toolkit's major version, so those that serve --min-driver come first.
  for (const bool serves : {true, false})
    for (const Nvrtc& nvrtc : libraries())
      if (serves == (!policy.min_driver || nvrtc.release.major <= policy.min_driver->cuda.major))
        order.push_back(&nvrtc);
  std::vector<std::string> reasons;
  std::vector<const Target*> candidates = {&target};
  for (const Target* older : candidates_for(target.capability()))
    if (older->kind == Target::kPlain && older != &target) candidates.push_back(older);
  for (const Target* candidate : candidates) {
    for (const Nvrtc* nvrtc : order) {
      const std::string why = why_toolkit_cannot(nvrtc->path, nvrtc->release, pair_for(*candidate));
      if (why.empty())
        return {nvrtc, candidate, candidate == &target ? "" : strf("{}. {}", join(reasons, "; "), kFix),
                nvrtc->path + nvrtc->release.text()};
      if (candidate == &target) reasons.push_back(why);
    }
  }
  if (order.empty()) refuse("a .cu source needs NVRTC, and none was found. {}", kFix);
  return {nullptr, &target, strf("{}. {}", join(reasons, "; "), kFix), ""};
}

BundleData compile_cuda(const CudaSource& source, const NvrtcChoice& choice, const PtxPolicy& policy, bool cubin,
                        const std::function<void(const std::string&)>& warn) {
  const Nvrtc& nvrtc = *choice.library;
  cubin &= choice.why_no_cubin.empty();
  Compilation compilation(nvrtc, source, source.text);
  const std::string name = choice.target->name();
  compilation.run(cubin ? std::vector<std::string>{"-arch=" + name, "--ptxas-options=-v"}
                        : std::vector{"-arch=compute" + name.substr(2)});
  const auto code =
      std::make_shared<const Code>(Code{compilation.result("PTX"), cubin ? compilation.result("CUBIN") : ""});
  const std::string log = compilation.result("ProgramLog");
  if (!warnings_in(log).empty()) warn(warnings_in(log));

  const Version version = read_header(code->ptx).value_or(Pair{}).ptx;
  if (policy.pinned && *policy.pinned != version)
    refuse("NVRTC {} writes PTX {} and no other, but --ptx-version is {}. Leave that flag out", nvrtc.release.text(),
           version.text(), policy.pinned->text());
  const int oldest = cubin ? first_release_of(nvrtc.release.major).driver : first_release_with(version).driver;
  if (policy.min_driver && oldest > std::max(policy.min_driver->driver, first_release_with(choice.target->ptx).driver))
    refuse(
        "'{}' through NVRTC {} needs driver {} on {}, but --min-driver is {}. Name an NVRTC from CUDA {} in "
        "KGEN_NVRTC, or raise --min-driver",
        source.path, nvrtc.release.text(), oldest, name, policy.min_driver->driver, policy.min_driver->cuda.text());

  BundleData bundle;
  std::map<std::string, Resources> resources = read_resources(log);
  for (const auto& [entry, declaration] : declarations(source, choice, code->ptx)) {
    const Signature signature = source.signature_of(declaration);
    if (std::ranges::any_of(bundle.kernels, [&](const BundledKernel& k) { return k.signature.name == signature.name; }))
      refuse("{}: two kernels are called '{}'. Rename one of them", source.path, signature.name);
    bundle.kernels.push_back({signature,
                              {{name, version, cuda_plan(signature, entry), code, nvrtc.release,
                                std::vector(cubin ? 1 : 0, resources[entry])}}});
  }
  if (bundle.kernels.empty())
    refuse("'{}' has no kernel. Add a __global__ function, or instantiate its templates", source.path);
  return bundle;
}

}  // namespace kgen
