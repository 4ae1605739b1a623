// What the commands that run kernels share: a file, a device, and the values of a call.
#pragma once

#include "tools/harness/inputs.h"
#include "tools/kgen/source_flags.h"

namespace kgen {

class RunCommand : public Command {
 protected:
  /// One kernel of the file, ready to run.
  struct Subject {
    const Signature& signature;
    const OpKernel* ops;  ///< Null unless it is in the op language.
    const Plan& plan;     ///< Of its first image, which for source is the only one.
    Kernel kernel;
  };

  void declare_common(Flags& flags);
  /// Reads the file, opens the device and compiles for it. With `may_simulate`, no driver means the simulator.
  void prepare(bool may_simulate);
  std::vector<Subject> subjects() const;
  /// Compiles for the device.
  Bundle compile(const Program& program, const Build& build) const;

  /// The tensors of --in, by parameter, and the dimensions that they and --dim settle; the others are -1.
  std::pair<std::vector<int64_t>, std::map<size_t, HostTensor>> given_values(const Signature& signature) const;
  /// Those, completed with seeded values.
  CallData seeded_values(const Subject& subject, uint64_t seed) const;
  static Json dims_json(const Signature& signature, std::span<const int64_t> dims);
  static std::string call_text(const Signature& signature, std::span<const int64_t> dims);

  const Device& device() const { return *device_; }

  std::string file_;
  std::vector<std::string> dims_;
  SourceFlags source_;
  Program program_;
  const Target* target_ = nullptr;  ///< Null for a bundle.

 private:
  void refuse_unknown_names() const;

  std::string device_name_, kernel_name_, target_name_;
  std::vector<std::string> inputs_;
  std::unique_ptr<Device> device_;
  BundleData data_;
  std::unique_ptr<Bundle> bundle_;
};

/// NAME=VALUE, split at the first equals sign. `flag` is for the message.
std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& text);

}  // namespace kgen
