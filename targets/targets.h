// The one table of SM targets. Nothing else in the project compares SM numbers.
#pragma once

#include <cstdint>
#include <vector>

#include "targets/versions.h"

namespace kgen {

/// A family of instructions that some targets, or some PTX versions, lack.
enum class Feature : uint8_t {
  kBase,
  kWarpSync,  ///< Shuffles, votes and warp barriers with a member mask.
  kDp4a,
  kMma,        ///< ldmatrix, and the small f16 and i8 tensor-core shapes.
  kWideMma,    ///< m16n8k16 in f16 and bf16, m16n8k32 in i8, TF32.
  kAsyncCopy,  ///< cp.async
  kBf16,
  kFp8,
  kDependentLaunch,
  kBulkCopy,  ///< Bulk and tile copies, mbarriers that count bytes, and clusters.
  kWgmma,
  kCount,
};

struct FeatureInfo {
  std::string_view name;
  Version ptx;  ///< The first version that has all of its instructions.
};

const FeatureInfo& info(Feature feature);

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) bits_ |= 1U << static_cast<int>(feature);
  }
  constexpr Features operator|(Features other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool has(Feature feature) const { return (bits_ >> static_cast<int>(feature) & 1) != 0; }
  std::vector<Feature> list() const;

 private:
  uint32_t bits_ = 0;
};

/// From this PTX version a bulk or tile copy can name the block's own shared memory, and not only the cluster's.
constexpr Version kOwnBlockCopiesPtx = {8, 6};

/// Shared memory that a block gets on every card without opting in.
constexpr int kPortableSharedBytes = 48 << 10;
constexpr int kMaxBlockThreads = 1024;
constexpr int64_t kMaxGridX = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxGridYZ = 65535;
constexpr int kWarpSize = 32;
constexpr int kMaxCluster = 8;

struct Target {
  enum Kind : uint8_t {
    kPlain,   ///< Its PTX runs on this capability and all later ones.
    kFamily,  ///< `f`: on this and later minors of the same major.
    kExact,   ///< `a`: on exactly this capability.
  };

  int sm;
  Kind kind;
  Version ptx;  ///< The lowest `.version` that knows it.
  Features features;
  int shared_kib_per_sm;
  int shared_kib_per_block;
  int typical_sms;  ///< Of a common card. Tiles are chosen for it, so that a fixed shape needs one variant.
  int threads_per_sm;
  bool in_all = false;             ///< Part of `--target all`.
  bool tegra = false;              ///< Cubins are not shared between these and desktop cards.
  int dropped_in_cuda_major = 99;  ///< The first toolkit that no longer assembles it.

  std::string name() const;
  Version capability() const { return {sm / 10, sm % 10}; }
  bool ptx_runs_on(Version card) const;
  bool cubin_runs_on(Version card) const;
};

std::span<const Target> targets();

/// By its exact name, such as "sm_90a"; null if there is none.
const Target* find_target(std::string_view name);

/// The targets whose PTX a card runs, best first. It also answers for cards newer than the table.
std::vector<const Target*> candidates_for(Version card);

/// The f16 multiplications and additions that the tensor cores of one SM can do in a cycle; 0 where kgen does not know.
int tensor_operations_per_cycle(Version card);

/// Reads one of the spellings that people type: sm_86, SM86, 86, 8.6, compute_86, 9.0a, 8.6+PTX, 86-real.
const Target& parse_target(std::string_view text);

/// Reads a list split by comma, semicolon or space, where `all` stands for its members. Repeats are dropped.
std::vector<const Target*> parse_targets(std::string_view list);

/// Adds the `a` variant of each plain target where it has more to offer, as bundles do: 90 brings 90a.
std::vector<const Target*> with_exact_variants(std::vector<const Target*> list);

}  // namespace kgen
