// LLVM's optimiser and NVPTX back end, in process. The only file that includes LLVM's headers.
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>

#include <map>
#include <memory>

#include "emit_ptx/emit.h"
#include "emit_ptx/llvm_text.h"

namespace kgen {
namespace {

constexpr const char* kTriple = "nvptx64-nvidia-cuda";

/// Schedules unroll and vectorise for themselves, and the assembler optimises again. What is left for LLVM is to turn
/// variables into registers, fold and share arithmetic, and hoist it out of loops, which takes a fraction of O3's time.
constexpr const char* kPasses =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse<memssa>,"
    "adce,simplifycfg)";

template <auto Dispose, class T>
auto own(T* pointer) {
  return std::unique_ptr<T, decltype([](T* p) { Dispose(p); })>(pointer);
}

std::string take_message(char* message) { return message ? std::string(own<LLVMDisposeMessage>(message).get()) : ""; }

LLVMTargetRef nvptx() {
  static LLVMTargetRef target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    const std::array options = {"kgen", "-nvptx-short-ptr", "-disable-nvptx-load-store-vectorizer"};
    LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
    return LLVMGetTargetFromName("nvptx64");
  }();
  return target;
}

/// Builds and optimises the module, then hands it and its target machine to `finish`.
template <class Finish>
std::string with_module(std::span<const ThreadKernel> kernels, const Pair& pair, bool line_info, Finish finish) {
  // LLVM chooses its own instructions by the version that it is given, so that must never exceed the one declared.
  // It needs no more than the target and the warp intrinsics do, since later instructions reach it as inline assembly.
  // That also keeps a pinned version that is newer than LLVM away from it.
  const Version allowed = std::min(pair.ptx, pair_for(*pair.target, {Feature::kWarpSync}).ptx);
  const auto machine = own<LLVMDisposeTargetMachine>(LLVMCreateTargetMachine(
      nvptx(), kTriple, pair.target->name().c_str(), strf("+ptx{}{}", allowed.major, allowed.minor).c_str(),
      LLVMCodeGenLevelDefault, LLVMRelocDefault, LLVMCodeModelDefault));
  const auto layout = own<LLVMDisposeTargetData>(LLVMCreateTargetDataLayout(machine.get()));
  const std::string source =
      strf("target datalayout = \"{}\"\ntarget triple = \"{}\"\n{}",
           take_message(LLVMCopyStringRepOfTargetData(layout.get())), kTriple, llvm_text(kernels, pair.ptx, line_info));
  const auto context = own<LLVMContextDispose>(LLVMContextCreate());
  const auto buffer =
      own<LLVMDisposeMemoryBuffer>(LLVMCreateMemoryBufferWithMemoryRange(source.c_str(), source.size(), "kgen", 1));
  LLVMModuleRef parsed = nullptr;
  char* message = nullptr;
  if (LLVMParseIRInContext2(context.get(), buffer.get(), &parsed, &message) != 0) bug(take_message(message));
  const auto module = own<LLVMDisposeModule>(parsed);
  const bool broken = LLVMVerifyModule(parsed, LLVMReturnStatusAction, &message) != 0;
  if (const std::string why = take_message(message); broken) bug(why);

  const auto options = own<LLVMDisposePassBuilderOptions>(LLVMCreatePassBuilderOptions());
  if (LLVMErrorRef error = LLVMRunPasses(parsed, kPasses, machine.get(), options.get()))
    bug(own<LLVMDisposeErrorMessage>(LLVMGetErrorMessage(error)).get());
  return finish(parsed, machine.get());
}

/// LLVM calls the parameters of a function f `f_param_0` and so on, whatever their names. This adds what each is given.
std::string with_parameter_names(std::string_view ptx, std::span<const ThreadKernel> kernels) {
  std::map<std::string, std::string, std::less<>> suffixes;
  for (const ThreadKernel& kernel : kernels) {
    for (size_t f = 0; f < kernel.functions.size(); f++) {
      const std::vector<std::string> names = kernel.parameter_names(f);
      for (size_t i = 0; i < names.size(); i++)
        if (!names[i].empty()) suffixes[strf("{}_param_{}", kernel.symbol(kernel.functions[f]), i)] = "_" + names[i];
    }
  }
  constexpr std::string_view kMark = "_param_";
  constexpr std::string_view kSeparators = " \t\n,;[]+";
  std::string named;
  size_t done = 0;
  for (size_t at = ptx.find(kMark); at != std::string_view::npos; at = ptx.find(kMark, done)) {
    const size_t start = ptx.find_last_of(kSeparators, at) + 1;
    const size_t end = std::min(ptx.find_first_of(kSeparators, at), ptx.size());
    named += ptx.substr(done, end - done);
    if (const auto suffix = suffixes.find(ptx.substr(start, end - start)); suffix != suffixes.end())
      named += suffix->second;
    done = end;
  }
  return named.append(ptx.substr(done));
}

}  // namespace

std::string emit_llvm(std::span<const ThreadKernel> kernels, const Pair& pair, bool line_info) {
  return with_module(kernels, pair, line_info, [](LLVMModuleRef module, LLVMTargetMachineRef) {
    return take_message(LLVMPrintModuleToString(module));
  });
}

std::string emit_ptx(std::span<const ThreadKernel> kernels, const Pair& pair, bool line_info) {
  return with_module(kernels, pair, line_info, [&](LLVMModuleRef module, LLVMTargetMachineRef machine) {
    LLVMMemoryBufferRef out = nullptr;
    char* message = nullptr;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMAssemblyFile, &message, &out) != 0)
      bug(take_message(message));
    const auto buffer = own<LLVMDisposeMemoryBuffer>(out);
    const std::string_view ptx(LLVMGetBufferStart(out), LLVMGetBufferSize(out));
    const std::optional<Pair> declared = read_header(ptx);
    ensure(declared && declared->target == pair.target, "LLVM does not know this target");
    ensure(declared->ptx <= pair.ptx, "LLVM wrote PTX for a later version than the module declares");
    const std::string_view body = ptx.substr(ptx.find('\n', ptx.find(".address_size")) + 1);
    return strf("{}{}{}", pair.header(), kWriterNote, with_parameter_names(body, kernels));
  });
}

std::string llvm_version() { return LLVM_VERSION_STRING; }

}  // namespace kgen
