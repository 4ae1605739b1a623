// PTX, decoded for the interpreter.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>

#include "targets/driver_abi.h"
#include "targets/pairing.h"

namespace kgen::sim {

/// What a driver call or a kernel fails with.
class Failure : public std::runtime_error {
 public:
  Failure(cu::Result result, const std::string& text) : std::runtime_error(text), result(result) {}
  cu::Result result;
};

using Mask = uint32_t;  ///< One bit for each lane.
constexpr Mask kAllLanes = ~Mask{0};

/// A place in a warp's register file: 32 lanes of 4 or 8 bytes, or one mask for a predicate.
struct Register {
  uint32_t offset = 0;
  uint8_t bytes = 0;  ///< 0 for a predicate.
};

class Warp;

struct Op {
  enum Flow : uint8_t {
    kPlain,
    kBranch,
    kCollective,  ///< Runs once all of `members` have arrived.
    kSteering,    ///< Moves, parks or ends its lanes itself.
  };

  std::function<void(Warp&, Mask)> run;
  Flow flow = kPlain;
  bool guarded = false;
  bool guard_negated = false;
  Register guard;
  Register members;
  uint32_t target = 0;
  uint32_t line = 0;
};

/// Registers that hold a thread's coordinates, in the order of their names in the parser.
enum class Special : uint8_t {
  kThread = 0,
  kBlockSize = 3,
  kBlock = 6,
  kGridSize = 9,
  kLane = 12,
  kWarp,
  kLanesBelow,
  kLanesUpTo,
  kDynamicShared
};

struct Function {
  std::string name;
  std::vector<Op> ops;
  std::vector<std::pair<uint32_t, uint32_t>> parameters;  ///< Offset and size.
  uint32_t parameter_bytes = 0;
  uint32_t register_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t static_shared_bytes = 0;
  std::vector<std::pair<Register, uint64_t>> constants;
  std::vector<std::pair<Register, Special>> specials;
  int max_threads = kMaxBlockThreads;
  uint32_t cluster = 1;
  bool checks_proxy_fences = true;
  int max_dynamic_shared = -1;  ///< Set through the driver; -1 leaves the 48 KiB of a launch that has not opted in.
};

/// Places a module's variable in global memory and returns its address.
using Allocator = std::function<uint64_t(const std::string& contents)>;

/// Throws a Failure with kInvalidPtx, also for an instruction that the simulator lacks.
std::map<std::string, Function, std::less<>> parse_ptx(std::string_view text, const Pair& header,
                                                       const Allocator& allocate);

// Generic addresses of parameters, shared and local memory start here. Global ones are far below.
constexpr uint64_t kParameterWindow = uint64_t{0x7d} << 56;
constexpr uint64_t kSharedWindow = uint64_t{0x7e} << 56;
constexpr uint64_t kLocalWindow = uint64_t{0x7f} << 56;
/// Dynamic shared memory starts at this address, and static variables at 0, so that no overrun crosses between them.
constexpr uint32_t kDynamicSharedBase = 1 << 20;
/// An address in a block of the cluster has that block's rank, plus one, from this bit up.
constexpr int kRankShift = 24;

}  // namespace kgen::sim
