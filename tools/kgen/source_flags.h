// The flags of every command that compiles.
#pragma once

#include <kgen.hpp>

#include "compiler/driver/idle_choices.h"
#include "tools/kgen/commands.h"

namespace kgen {

struct SourceFlags {
  std::vector<std::string> defines, include_folders, schedule;
  std::string ptx_version, min_driver, tuning;
  bool line_info = false;
  bool phases = false;

  void declare(Flags& flags);
  /// Those that do not concern the sources' text.
  void declare_choices(Flags& flags);
  Program read(const std::vector<std::string>& paths) const;
  Build build() const;
  /// For a use that compiles nothing: says of each of those flags that is given that it has no effect `where`.
  void warn_of_choices(std::string_view where) const;
};

void declare_device(Flags& flags, std::string& device);
void declare_arch(Flags& flags, std::string& path);
/// An empty name is the default device.
Device open_device(const std::string& name);
/// The best target that the probe finds.
const Target& native_target(const Device& device);
/// A bundle that will run on this device alone: within what its driver takes, and with no warning where PTX will do.
BundleData compile_for(const Device& device, const Target& target, const Program& program, Build build);
/// The targets of a bundle for other machines, in which sm_90 brings sm_90a.
std::vector<const Target*> bundle_targets(const std::vector<const Target*>& targets, const Build& build);
/// A bundle for those, whose plain PTX also suits later cards.
BundleData compile_portable(const Program& program, const std::vector<const Target*>& targets, Build build);
/// A list in which `native` stands for the device's target.
std::vector<const Target*> resolve_targets(const std::string& list, const std::string& device);

}  // namespace kgen
