#include "compiler/driver/jobs.h"

#include <mutex>

#include "compiler/model/binder.h"
#include "emit_ptx/assembler.h"
#include "emit_ptx/emit.h"
#include "emit_ptx/nvrtc.h"
#include "ir/text/library.h"
#include "support/parallel.h"
#include "support/process.h"

namespace kgen {
namespace {

std::string key_of(const Target& target, const CompileOptions& options, bool cubins) {
  const PtxPolicy& ptx = options.ptx;
  return strf("{} {} {} {} {} {} {}\n{}\n", target.name(), ptx.pinned ? ptx.pinned->text() : "",
              ptx.min_driver ? ptx.min_driver->driver : 0, options.choices.text(), options.for_any_card, options.phases,
              cubins, cubins ? assembler_identity() : "");
}

/// What line information adds to the code, which the printed kernel does not show.
std::string lines_of(const ParsedKernel& parsed) {
  std::string text = std::filesystem::absolute(std::visit([](const auto& k) { return k.source; }, parsed));
  if (const auto* ops = std::get_if<OpKernel>(&parsed)) {
    for (const Node& node : ops->nodes) text += strf(" {}", node.line);
    return text;
  }
  for (const ThreadFunction& function : std::get<ThreadKernel>(parsed).functions)
    walk(function.body, [&](const Instruction& instruction) { text += strf(" {}", instruction.line); });
  return text;
}

/// One kernel or one CUDA source, for one target.
class Jobs {
 public:
  Jobs(const Program& program, const Build& build) : program_(program), build_(build), cache_(build.warn) {}
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;
  ~Jobs() { cache_.trim(); }

  size_t units() const { return program_.kernels.size() + program_.cuda.size(); }

  BundleData run(size_t unit, const Target& target) {
    return unit < program_.kernels.size() ? kernel(program_.kernels[unit], target)
                                          : cuda(program_.cuda[unit - program_.kernels.size()], target);
  }

  /// One line for each reason, however many kernels it touches.
  void report(std::span<const BundleData> parts, size_t targets) const {
    for (size_t first = 0; first < parts.size(); first += targets)
      if (std::ranges::all_of(parts.subspan(first, targets),
                              [](const BundleData& part) { return part.kernels.empty(); }))
        refuse("{}", *left_out_.begin());
    std::ranges::for_each(left_out_, build_.warn);
    for (const auto& [why, names] : without_cubin_)
      build_.warn(strf("the bundle has only PTX for {}: {}", join(names), why));
  }

 private:
  BundleData kernel(const ParsedKernel& parsed, const Target& target) {
    const CompileOptions options = build_.options_for(signature_of(parsed), target);
    std::string text = std::visit([](const auto& k) { return print(k); }, parsed);
    if (options.line_info) text += lines_of(parsed);
    BundleData result = cache_.get(key_of(target, options, build_.cubins) + text, [&] {
      return BundleData{.kernels = {{signature_of(parsed), {compile_image(parsed, target, options, build_.cubins)}}}};
    });
    const Image& image = result.kernels[0].images[0];
    if (build_.cubins && image.code->cubin.empty())
      note(target, find_assembler({&target, image.ptx_version}, options.ptx).why_none);
    return result;
  }

  BundleData cuda(const CudaSource& source, const Target& target) {
    const NvrtcChoice choice = find_nvrtc(target, build_.options.ptx);
    if (!choice.library) {
      const std::scoped_lock lock(mutex_);
      left_out_.insert(
          strf("the kernels of '{}' are left out for {}: {}", source.path, target.name(), choice.why_no_cubin));
      return {};
    }
    if (!choice.why_no_cubin.empty()) note(target, choice.why_no_cubin);
    const auto compile = [&] { return compile_cuda(source, choice, build_.options.ptx, build_.cubins, build_.warn); };
    return source.cacheable
               ? cache_.get(key_of(target, build_.options, build_.cubins) + choice.identity + source.identity(),
                            compile)
               : compile();
  }

  void note(const Target& target, const std::string& why) {
    const std::scoped_lock lock(mutex_);
    without_cubin_[why].insert(target.name());
  }

  const Program& program_;
  const Build& build_;
  Cache cache_;
  std::mutex mutex_;
  std::map<std::string, std::set<std::string>> without_cubin_;
  std::set<std::string> left_out_;
};

BundleData merge(std::vector<BundleData> parts, size_t targets) {
  BundleData bundle;
  std::map<std::string, std::pair<size_t, size_t>> known;  // A kernel's unit, and its place in the bundle.
  for (size_t i = 0; i < parts.size(); i++) {
    for (BundledKernel& part : parts[i].kernels) {
      const auto [entry, fresh] = known.try_emplace(part.signature.name, i / targets, bundle.kernels.size());
      BundledKernel& kernel =
          fresh ? bundle.kernels.emplace_back(BundledKernel{part.signature, {}}) : bundle.kernels[entry->second.second];
      if (entry->second.first != i / targets)
        refuse("two sources define a kernel '{}'. Rename one of them", part.signature.name);
      if (kernel.signature != part.signature)
        refuse("the parameters of kernel '{}' depend on the target. Keep __CUDA_ARCH__ out of its declaration",
               part.signature.name);
      if (std::ranges::count(kernel.images, part.images[0].target, &Image::target) == 0)
        kernel.images.push_back(std::move(part.images[0]));
    }
  }
  return bundle;
}

/// No schedule uses an instruction that its target emulates, but thread IR and CUDA sources may.
void warn_of_emulation(const BundleData& bundle, const Warn& warn) {
  for (const BundledKernel& kernel : bundle.kernels)
    for (const Image& image : kernel.images)
      if (image.code->cubin.find("__cuda_syscall_") != std::string::npos)
        warn(
            strf("kernel '{}' has an instruction that {} leaves to the driver, such as a multicast copy. That is slow "
                 "and may take gigabytes of device memory, so use plain copies there",
                 kernel.signature.name, image.target));
}

}  // namespace

Program Program::parse(const Source& source, const std::vector<std::string>& defines) {
  Defines values(defines);
  return {.kernels = kgen::parse(source, values), .model_plan = plan_in(source)};
}

Program Program::read(const std::vector<std::string>& paths, const std::vector<std::string>& defines,
                      const std::vector<std::string>& include_folders) {
  const auto is_cuda = [](const std::string& path) { return lower_case(path).ends_with(".cu"); };
  // A macro of a CUDA source may have no value, or any text as its value.
  const bool has_cuda = std::ranges::any_of(paths, is_cuda);
  std::vector<std::string> pairs = defines;
  if (has_cuda) std::erase_if(pairs, [](const std::string& flag) { return split(flag, "= ").size() != 2; });
  Defines values(pairs);
  Program program;
  Library library(include_folders);
  std::map<std::string, std::string> origins;
  for (const std::string& path : paths) {
    if (std::ranges::count(program.files, path) > 0) continue;
    if (path != "-") program.files.push_back(path);
    if (is_cuda(path)) {
      const CudaSource& source = program.cuda.emplace_back(CudaSource::read(path, defines, include_folders));
      for (const auto& header : source.headers) program.files.push_back(header.first);
      continue;
    }
    const Source source = Source::from_file(path);
    if (program.model_plan.empty()) program.model_plan = plan_in(source);
    for (ParsedKernel& kernel : kgen::parse(source, values, library)) {
      if (const auto [first, fresh] = origins.try_emplace(signature_of(kernel).name, path); !fresh)
        refuse("the kernel '{}' is defined in both '{}' and '{}'. Rename one of them", first->first, first->second,
               path);
      program.kernels.push_back(std::move(kernel));
    }
  }
  if (!has_cuda) values.refuse_unused();
  program.files.insert(program.files.end(), library.files().begin(), library.files().end());
  program.imports = library.has_imports();

  // Without their folders, so that a bundle does not depend on where it was built.
  std::vector<std::string> words;
  words.reserve(paths.size() + 2 * defines.size());
  for (const std::string& path : paths) words.push_back(std::filesystem::path(path).filename());
  for (const std::string& define : defines) words.insert(words.end(), {"-D", define});
  program.recipe = shell_words(words);
  return program;
}

CompileOptions Build::options_for(const Signature& kernel, const Target& target) const {
  CompileOptions result = options;
  if (const Tuning::Entry* entry = tuning.find(kernel, target)) result.choices = options.choices.over(entry->choices);
  return result;
}

Lowered lower(const Program& program, const Target& target, const Build& build) {
  std::vector<ThreadKernel> kernels;
  Features used;
  for (const ParsedKernel& kernel : program.kernels)
    used =
        used | kernels.emplace_back(lower(kernel, target, build.options_for(signature_of(kernel), target))).features();
  return {std::move(kernels), pair_for(target, used, build.options.ptx)};
}

BundleData compile_bundle(const Program& program, std::span<const Target* const> targets, const Build& build) {
  for (const Target* target : targets) pair_for(*target, {}, build.options.ptx);
  Jobs jobs(program, build);
  std::vector<BundleData> parts(jobs.units() * targets.size());
  std::mutex mutex;
  size_t done = 0;
  parallel_for(parts.size(), [&](size_t i) {
    parts[i] = jobs.run(i / targets.size(), *targets[i % targets.size()]);
    const std::scoped_lock lock(mutex);
    build.progress(++done, parts.size());
  });
  jobs.report(parts, targets.size());
  BundleData bundle = merge(std::move(parts), targets.size());
  bundle.recipe = program.recipe;
  bundle.model_plan = program.model_plan;
  warn_of_emulation(bundle, build.warn);
  return bundle;
}

}  // namespace kgen
