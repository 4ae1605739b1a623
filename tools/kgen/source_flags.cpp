#include "tools/kgen/source_flags.h"

#include "emit_ptx/assembler.h"
#include "executor/model/devices.h"

namespace kgen {

void SourceFlags::declare(Flags& flags) {
  flags.list("-D,--define", defines, "NAME=VALUE", "Fix a named dimension, type or number; for .cu sources, a macro");
  flags.list("-I,--include", include_folders, "FOLDER", "Where sources find their imports and headers");
  declare_choices(flags);
}

void SourceFlags::declare_choices(Flags& flags) {
  flags.text("--ptx-version", ptx_version, "X.Y", "Pin .version; the default is the lowest that works");
  flags.text("--min-driver", min_driver, "DRIVER", "Use nothing that this driver (535) or CUDA version (12.2) lacks");
  flags.list("--schedule", schedule, "KEY=VALUE", "Pin a schedule's choice; `kgen tune --help` lists the keys");
  flags.text("--tuning", tuning, "FILE", "Take the choices from a file that `kgen tune` wrote");
  flags.flag("--line-info", line_info, "Record the .kg line of each instruction, for profilers such as ncu");
  flags.flag("--phases", phases,
             "Take timestamps on the card, from which `kgen bench` and --profile show each launch's phases");
}

Build SourceFlags::build() const {
  Build result{.options = {.choices = Choices(schedule), .line_info = line_info, .phases = phases}, .warn = warn};
  if (!ptx_version.empty()) result.options.ptx.pinned = parse_ptx_version(ptx_version);
  if (!min_driver.empty()) result.options.ptx.min_driver = parse_driver(min_driver);
  if (!tuning.empty()) result.tuning = Tuning::read(tuning);
  result.progress = [](size_t done, size_t total) { show_progress("compiling", done, total); };
  return result;
}

void SourceFlags::warn_of_choices(std::string_view where) const {
  const std::map<std::string_view, bool> given = {{"--ptx-version", !ptx_version.empty()},
                                                  {"--min-driver", !min_driver.empty()},
                                                  {"--schedule", !schedule.empty()},
                                                  {"--tuning", !tuning.empty()},
                                                  {"--line-info", line_info},
                                                  {"--phases", phases}};
  for (const auto& [flag, is_given] : given)
    if (is_given) warn(strf("{} has no effect {}", flag, where));
}

Program SourceFlags::read(const std::vector<std::string>& paths) const {
  Program program = Program::read(paths, defines, include_folders);
  if (!include_folders.empty() && program.cuda.empty() && !program.imports)
    warn("-I has no effect, since no source is a .cu file or has an import");
  return program;
}

void declare_device(Flags& flags, std::string& device) {
  flags.text("--device", device, "DEVICE",
             "cuda[:N], or sim[:sm_86,cuda=11.8,...]; the default is $KGEN_DEVICE, else cuda");
}

void declare_arch(Flags& flags, std::string& path) {
  flags.text("--arch", path, "FILE.kg",
             "The program of the model's architecture, in place of the one that is built in");
}

Device open_device(const std::string& name) { return Device(name.empty() ? nullptr : name.c_str()); }

const Target& native_target(const Device& device) {
  kgen_probe_attempt chosen;
  if (kgen_probe(device, nullptr, nullptr, &chosen) != KGEN_OK) throw Exit{kNoDevice, kgen_last_error()};
  return parse_target(chosen.target);
}

BundleData compile_for(const Device& device, const Target& target, const Program& program, Build build) {
  const kgen_device_info card = device.info();
  PtxPolicy& policy = build.options.ptx;
  if (!policy.pinned && !policy.min_driver && program.cuda.empty())
    for (const Release& release : releases())
      if (release.cuda <= Version{card.cuda_major, card.cuda_minor}) policy.min_driver = release;
  build.options.for_any_card = target.capability() != Version{card.capability_major, card.capability_minor};
  build.cubins = !program.cuda.empty() || (card.simulated == 0 && !build.options.for_any_card &&
                                           find_assembler(pair_for(target), policy).assembler);
  return compile_bundle(program, std::array{&target}, build);
}

std::vector<const Target*> bundle_targets(const std::vector<const Target*>& targets, const Build& build) {
  std::vector<const Target*> all = with_exact_variants(targets);
  // A variant that nobody asked for must not turn a pinned version into an error.
  const std::optional<Version> pinned = build.options.ptx.pinned;
  std::erase_if(all,
                [&](const Target* t) { return pinned && t->ptx > *pinned && std::ranges::count(targets, t) == 0; });
  return all;
}

BundleData compile_portable(const Program& program, const std::vector<const Target*>& targets, Build build) {
  build.options.for_any_card = true;
  return compile_bundle(program, bundle_targets(targets, build), build);
}

std::vector<const Target*> resolve_targets(const std::string& list, const std::string& device) {
  const auto native = [](const Device& card) { return native_target(card).name(); };
  std::vector<std::string> words = split(list, ",; \t\r\n");
  for (std::string& word : words)
    if (lower_case(word) == "native") word = join(open_devices(device), ", ", native);
  return parse_targets(join(words));
}

}  // namespace kgen
