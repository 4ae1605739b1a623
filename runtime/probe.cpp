// The probe: finds the best pair of target and PTX version that the card and its driver really run.
#include "runtime/api.h"
#include "runtime/buffer.h"
#include "runtime/module.h"
#include "targets/pairing.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

constexpr const char* kBody =
#include "runtime/probe_body.inc"
    ;
constexpr uint32_t kBlocks = 2;
constexpr uint32_t kThreads = 64;
constexpr uint32_t kSeed = 1000;

Refusal run(const std::shared_ptr<Device>& device, const std::string& header) {
  Refusal refusal;
  const std::shared_ptr<Module> module = Module::load(device, header + kBody, "", refusal);
  if (!module) return refusal;
  const Module::Function* function = module->find("probe__main");
  if (!function) return {cu::kNotFound, "it loaded, but without its function"};

  const Stream stream(device);
  std::array<uint32_t, 2> cells = {kSeed, 0};
  const Buffer buffer(device, sizeof cells);
  cu::Pointer address = buffer.range(0, sizeof cells, "");
  void* argument = &address;
  device->staging.write(address, reinterpret_cast<const char*>(cells.data()), sizeof cells, stream.native);
  try {
    module->launch(*function, "the probe", {{kBlocks, 1, 1}, {kThreads, 1, 1}, int64_t{kThreads} * 4}, stream.native,
                   &argument);
  } catch (const Error& error) {
    if (error.fault() != Fault::kLaunchFailed) throw;
    return {cu::kUnknown, error.what()};
  }
  device->staging.read(reinterpret_cast<char*>(cells.data()), address, sizeof cells, stream.native);
  uint32_t expected = 0;
  for (uint32_t thread = 0; thread < kThreads; thread++) expected += kBlocks * thread * (kSeed + kThreads - 1 - thread);
  if (cells[1] != expected) return {cu::kUnknown, strf("it ran, but gave {} in place of {}", cells[1], expected)};
  return {cu::kSuccess, "loaded and ran"};
}

kgen_probe_attempt attempt_pair(const std::shared_ptr<Device>& device, const std::string& target, Version ptx) {
  const Refusal answer = run(device, ptx_header(target, ptx));
  kgen_probe_attempt attempt{{}, ptx.major, ptx.minor, answer.code, {}};
  target.copy(attempt.target, sizeof attempt.target - 1);
  answer.text.copy(attempt.answer, sizeof attempt.answer - 1);
  return attempt;
}

std::string advice(const Device& device, cu::Result last) {
  if (device.capability() < targets().front().capability())
    return strf("kgen needs a card of capability {} or later", targets().front().capability().text());
  if (last == cu::kJitMissing)
    return "The driver's PTX compiler, libnvidia-ptxjitcompiler.so.1, is missing: install the whole driver, or mount "
           "that library in the container";
  if (last == cu::kJitDisabled) return "Unset CUDA_DISABLE_PTX_JIT, or use bundles that have a cubin for this card";
  return "Install the driver again or update it, and check that `nvidia-smi` works";
}

}  // namespace

kgen_status kgen_probe(kgen_device device, void (*report)(const kgen_probe_attempt*, void*), void* user,
                       kgen_probe_attempt* chosen) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    std::string answers;
    cu::Result last = cu::kSuccess;
    for (const Target* target : candidates_for(d->capability())) {
      const Version ptx = pair_for(*target).ptx;
      const kgen_probe_attempt attempt = attempt_pair(d, target->name(), ptx);
      if (report) report(&attempt, user);
      last = attempt.driver_code;
      if (last == cu::kSuccess) {
        *required(chosen, "chosen") = attempt;
        return;
      }
      answers += strf("  {} with PTX {}: {}\n", target->name(), ptx.text(), static_cast<const char*>(attempt.answer));
    }
    fail(Fault::kUnsupportedTarget, "no target works on {}:\n{}{}", d->describe(), answers, advice(*d, last));
  });
}

kgen_status kgen_probe_pair(kgen_device device, const char* target, int ptx_major, int ptx_minor,
                            kgen_probe_attempt* attempt) {
  return with_driver([&] {
    if (!is_identifier(required(target, "target")))
      refuse("'{}' is not a target's name. Write it like sm_90a", printable(target));
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    *required(attempt, "attempt") = attempt_pair(d, target, {ptx_major, ptx_minor});
  });
}
