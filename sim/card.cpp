#include "sim/card.h"

#include <elf.h>

#include <algorithm>

#include "support/bytes.h"

namespace kgen::sim {
namespace {

/// The nearest row of the table, also for a card that is older or newer than all of them.
const Target& limits_for(Version capability) {
  const std::vector<const Target*> candidates = candidates_for(capability);
  return candidates.empty() ? targets().front() : *candidates[0];
}

Version parse_capability(std::string word) {
  if (word.starts_with("sm")) word.erase(0, word.starts_with("sm_") ? 3 : 2);
  if (word.ends_with('a') || word.ends_with('f')) word.pop_back();
  if (word.find('.') == std::string::npos && word.size() > 1) word.insert(word.size() - 1, ".");
  const std::optional<Version> version = Version::parse(word);
  if (!version || version->major == 0)
    refuse("'{}' is neither a card nor an option. Write a card as sm_86 or 8.6, and an option as cuda=11.8",
           printable(word));
  return *version;
}

int64_t number_in(const std::string& key, const std::string& value, int64_t lowest, int64_t highest) {
  const int64_t number = parse_integer(value).value_or(-1);
  if (number < lowest || number > highest)
    refuse("{} is '{}'. Give a whole number from {} to {}", key, printable(value), lowest, highest);
  return number;
}

void set_option(CardOptions& o, const std::string& key, const std::string& value) {
  const auto code = [&](const std::string& text) {
    return static_cast<cu::Result>(number_in(key, text, 0, cu::kUnknown));
  };
  if (key == "cuda") {
    o.cuda = Version::parse(value).value_or(Version{});
    if (o.cuda < releases().front().cuda) refuse("cuda is '{}'. Give a version from 11.0 on", printable(value));
  } else if (key == "fail") {
    const std::vector<std::string> parts = split(value, ":");
    if (parts.size() < 2)
      refuse("fail is '{}'. Write fail=FUNCTION:CODE or fail=FUNCTION:CODE:N, such as fail=cuMemAlloc:2",
             printable(value));
    o.failing_function = parts[0];
    o.failure = code(parts[1]);
    o.calls_before_failure = parts.size() > 2 ? number_in(key, parts[2], 1, INT32_MAX) - 1 : 0;
  } else if (key == "cubin" || key == "ptx") {
    (key == "cubin" ? o.cubin_answer : o.ptx_answer) = code(value);
  } else if (key == "sms") {
    o.sms = static_cast<int>(number_in(key, value, 1, 1024));
  } else if (key == "memory") {
    o.memory_mib = number_in(key, value, 1, 1 << 19);
  } else if (key == "checks" || key == "integrated") {
    (key == "checks" ? o.checks : o.integrated) = value != "off" && (value == "on" || number_in(key, value, 0, 1) == 1);
  } else if (key == "seed" || key == "steps") {
    (key == "seed" ? o.seed : o.steps) = number_in(key, value, 0, INT64_MAX);
  } else if (key != "id") {
    refuse(
        "unknown option '{}'; {}", printable(key),
        suggest(key, {"cuda", "sms", "memory", "integrated", "checks", "seed", "steps", "id", "cubin", "ptx", "fail"},
                "the options are"));
  }
}

/// The CUDA major version that made a cubin. Newer ones say it in a note, older ones in the header.
int toolkit_of(const char* image, const Elf64_Ehdr& header) {
  constexpr std::string_view kLead = "release ";
  const std::string_view sections(image, header.e_shoff);
  const size_t at = sections.find(kLead);
  const std::string_view rest = at == std::string_view::npos ? "" : sections.substr(at + kLead.size(), 2);
  return static_cast<int>(parse_integer(rest).value_or(header.e_version / 10));
}

}  // namespace

CardOptions CardOptions::parse(std::string_view text) {
  CardOptions options;
  try {
    for (const std::string& word : split(lower_case(text), ", ")) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) options.capability = parse_capability(word);
      if (equals != std::string::npos) set_option(options, word.substr(0, equals), word.substr(equals + 1));
    }
  } catch (const Error& error) {
    throw Failure(cu::kInvalidValue, error.what());
  }
  return options;
}

Card::Card(int ordinal, std::string description)
    : ordinal(ordinal),
      description(std::move(description)),
      options(CardOptions::parse(this->description)),
      memory(options.memory_mib << 20, (static_cast<uint64_t>(ordinal % 63) << 16) + 1),
      limits_(limits_for(options.capability)) {}

int Card::attribute(int which) const {
  switch (which) {
    case cu::kMaxThreadsPerBlock:
    case cu::kMaxBlockX:
    case cu::kMaxBlockX + 1: return kMaxBlockThreads;
    case cu::kMaxBlockX + 2: return 64;
    case cu::kMaxGridX: return kMaxGridX;
    case cu::kMaxGridX + 1:
    case cu::kMaxGridX + 2: return kMaxGridYZ;
    case cu::kSharedPerBlock: return kPortableSharedBytes;
    case cu::kSharedPerBlockOptIn: return shared_per_block();
    case cu::kSharedPerSm: return limits_.shared_kib_per_sm << 10;
    case cu::kWarpLanes: return kWarpSize;
    case cu::kSmCount: return options.sms;
    case cu::kIntegrated: return options.integrated;
    case cu::kL2Bytes: return 0;
    case cu::kCapabilityMajor: return options.capability.major;
    case cu::kCapabilityMinor: return options.capability.minor;
    default: throw Failure(cu::kInvalidValue, strf("the simulator does not know the attribute {}", which));
  }
}

Pair Card::check_ptx(std::string_view ptx) const {
  if (options.ptx_answer != cu::kSuccess)
    throw Failure(options.ptx_answer, "the simulator's option ptx refuses all PTX");
  const std::optional<Pair> header = read_header(ptx);
  if (!header) throw Failure(cu::kInvalidPtx, "missing .version directive at the start of the module");
  const Version newest = newest_ptx(options.cuda);
  if (header->ptx > newest || !ptx_version_exists(header->ptx))
    throw Failure(cu::kPtxTooNew,
                  strf("unsupported .version {}; this driver takes up to {}", header->ptx.text(), newest.text()));
  if (!header->target) throw Failure(cu::kInvalidPtx, "unsupported .target");
  if (header->ptx < header->target->ptx)
    throw Failure(cu::kInvalidPtx,
                  strf("PTX .version {} does not support .target {}", header->ptx.text(), header->target->name()));
  if (!header->target->ptx_runs_on(options.capability))
    throw Failure(cu::kInvalidPtx,
                  strf(".target {} does not run on capability {}", header->target->name(), options.capability.text()));
  return *header;
}

Pair Card::check_cubin(const char* image, const std::string& source) const {
  constexpr int kFirstAbiWithMovedSm = 8;
  if (options.cubin_answer != cu::kSuccess)
    throw Failure(options.cubin_answer, "the simulator's option cubin refuses all cubins");
  const auto header = read_as<Elf64_Ehdr>(image);
  if (header.e_machine != EM_CUDA) throw Failure(cu::kInvalidImage, "this ELF file is not a cubin");
  const int sm =
      static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kFirstAbiWithMovedSm ? 8 : 0) & 255);
  const std::optional<Pair> origin = read_header(source);
  const Target* target =
      origin && origin->target && origin->target->sm == sm ? origin->target : find_target(strf("sm_{}", sm));
  if (!target || !target->cubin_runs_on(options.capability))
    throw Failure(cu::kNoBinary,
                  strf("a cubin for sm_{} does not run on capability {}", sm, options.capability.text()));
  if (toolkit_of(image, header) > options.cuda.major)
    throw Failure(cu::kInvalidImage, "the cubin is from a later CUDA than this driver");
  if (!origin || origin->target != target)
    throw Failure(cu::kNotSupported, "the simulator runs PTX, so it needs a cubin's PTX beside it, as in a bundle");
  return *origin;
}

std::shared_ptr<Module> Card::load(const char* image, const std::string& source) {
  const bool cubin = std::string_view(image).starts_with(ELFMAG);
  const Pair header = cubin ? check_cubin(image, source) : check_ptx(image);
  auto module = std::make_shared<Module>(Module{this, {}, {}});
  try {
    module->functions = parse_ptx(cubin ? source.c_str() : image, header, [&](const std::string& contents) {
      const uint64_t address = memory.allocate(contents.size());
      if (address == 0) throw Failure(cu::kOutOfMemory, "no room for the module's variables");
      contents.copy(host_view(address, contents.size()), contents.size());
      return module->variables.emplace_back(address);
    });
  } catch (...) {
    unload(*module);
    throw;
  }
  return module;
}

void Card::unload(const Module& module) {
  for (const uint64_t address : module.variables) memory.free(address);
}

void Card::validate(const Launch& launch) const {
  const Function& f = *launch.function;
  for (int axis = 0; axis < 3; axis++)
    if (launch.grid[axis] - 1 >= static_cast<uint32_t>(attribute(cu::kMaxGridX + axis)) ||
        launch.block[axis] - 1 >= static_cast<uint32_t>(attribute(cu::kMaxBlockX + axis)))
      throw Failure(cu::kInvalidValue, "the grid or the block is empty or too large");
  if (launch.block[0] * launch.block[1] * launch.block[2] > static_cast<uint32_t>(f.max_threads))
    throw Failure(cu::kInvalidValue, "the block has too many threads");
  if (launch.grid[0] % f.cluster != 0) throw Failure(cu::kInvalidValue, "the grid is not a whole number of clusters");
  const int64_t limit =
      f.max_dynamic_shared >= 0 ? f.max_dynamic_shared : int64_t{kPortableSharedBytes} - f.static_shared_bytes;
  if (launch.dynamic_shared_bytes > limit)
    throw Failure(cu::kInvalidValue, strf("{} may have {} bytes of dynamic shared memory", f.name, limit));
  if (launch.dependent && !limits_.features.has(Feature::kDependentLaunch))
    throw Failure(cu::kNotSupported, "this card has no dependent launch");
}

void Card::run(const Launch& launch) {
  if (fault) return;
  if (!launch.dependent) drain();
  const uint64_t by_threads = limits_.threads_per_sm / (launch.block[0] * launch.block[1] * launch.block[2]);
  const uint64_t by_shared =
      (limits_.shared_kib_per_sm << 10) / (launch.dynamic_shared_bytes + launch.function->static_shared_bytes + 1);
  try {
    run_grid(launch,
             {&memory, options.checks, options.seed, options.steps,
              options.sms * std::clamp<uint64_t>(std::min(by_threads, by_shared), 1, 32), ++serial_, first_in_flight_});
  } catch (const Failure& failure) {
    fault = failure;
  }
}

char* Card::host_view(uint64_t address, uint64_t bytes) const {
  const Memory::Allocation* allocation = memory.find(address, bytes);
  if (!allocation)
    throw Failure(cu::kInvalidValue, strf("{} bytes at {} are out of bounds", bytes, memory.locate(address)));
  return allocation->data.get() + Memory::offset_of(address);
}

}  // namespace kgen::sim
