// A launch plan: what one call of a kernel enqueues, as data.
#pragma once

#include <array>

#include "formats/expr.h"
#include "formats/signature.h"

namespace kgen {

/// Names that a plan may use beside the signature's dimensions, parameters and strides.
inline const char* const kWorkspaceName = "call.workspace";
inline const char* const kSmCountName = "card.sms";
inline const char* const kSharedLimitName = "card.shared";
/// The address and size of const memory that the caller's next call reads, and the experts that it is made of. All may
/// be 0.
inline const char* const kNextName = "call.next";
inline const char* const kNextBytesName = "call.next_bytes";
inline const char* const kNextExpertsName = "call.next_experts";
/// The address of a launch's LaunchStamps, or 0. Only an instrumented kernel takes it, as its last argument.
inline const char* const kStampsName = "call.stamps";

constexpr size_t kMaxLaunchArguments = 256;
constexpr size_t kMaxLaunchMaps = 16;
constexpr int kMaxMapRank = 5;
constexpr int kMaxMapBox = 256;

/// What the host must know of one `.entry`.
struct EntryPoint {
  std::string name;
  std::array<int, 3> block = {1, 1, 1};
  int shared_bytes = 0;
  bool dependent = false;  ///< It waits for the launch before it by itself, so it may start early.

  int threads() const { return block[0] * block[1] * block[2]; }
};

/// Describes a tensor to the copy engine, which moves boxes of it and reads zeros outside it.
struct TensorMap {
  /// Stored in bundles: only add at the end. tf32 is f32, rounded on its way in.
  enum Element : uint8_t { kB8, kB16, kB32, kTf32 };
  struct Axis {
    Expr size;
    Expr stride;  ///< In bytes, a multiple of 16. The first axis is dense, and ignores it.
    int box = 1;
  };

  uint32_t argument = 0;  ///< That gives the tensor's address, and that the map replaces.
  Element element = kB8;
  bool swizzled = false;   ///< In shared memory, 16-byte unit u of a box's 128-byte row r lies at u ^ r % 8.
  std::vector<Axis> axes;  ///< Innermost first.
};
constexpr std::array<std::string_view, 4> kMapElementNames = {"b8", "b16", "b32", "tf32"};

struct Launch {
  uint32_t entry = 0;
  Expr when = 1;
  std::array<Expr, 3> grid = {1, 1, 1};  ///< An empty grid skips the launch.
  std::vector<Expr> arguments;           ///< Each is passed as the low bytes of its value.
  /// The block's three sizes and its shared memory, where the call decides any of them. Else empty.
  std::vector<Expr> block;
  std::vector<TensorMap> maps;
  /// The least shared memory that a block takes, used or not. Only the thread IR has it: a plan has it in `block`.
  Expr reserved_bytes = 0;

  bool takes_stamps() const { return !arguments.empty() && arguments.back().terms()[0].name == kStampsName; }
};

struct Plan {
  std::vector<EntryPoint> entries;
  std::vector<Launch> launches;
  Expr workspace_bytes = 0;

  /// Resolves the names in all expressions to the slots of a call. Throws on one that the signature lacks.
  void bind(const Signature& signature);
};

/// Where the values of one call lie in the array that expressions read: the fixed names, then the dimensions,
/// then each parameter followed by its strides.
struct Slots {
  enum : uint8_t { kWorkspace, kSmCount, kSharedLimit, kNext, kNextBytes, kNextExperts, kStamps, kFirstDim };
  static std::vector<std::string> names(const Signature& signature);
};

}  // namespace kgen
