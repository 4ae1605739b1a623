// PTX versions, and the CUDA releases and drivers that take them.
#pragma once

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kgen {

/// A PTX version, a CUDA release or a compute capability.
struct Version {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Version&) const = default;
  std::string text() const;
  /// From "8.6" or "8".
  static std::optional<Version> parse(std::string_view text);
};

struct Release {
  Version cuda;
  Version ptx;  ///< The newest that its driver takes.
  int driver;   ///< The Linux driver branch.
};

std::span<const Release> releases();

/// The newest PTX that a driver of this CUDA version takes. A later driver than we know takes all that we know.
Version newest_ptx(Version cuda);

/// The first release that takes this PTX version; the last one that we know for a later version.
const Release& first_release_with(Version ptx);

/// The first release of a CUDA major version. A cubin needs the driver of its toolkit's major.
const Release& first_release_of(int cuda_major);

bool ptx_version_exists(Version ptx);

/// Reads `--ptx-version`.
Version parse_ptx_version(std::string_view text);

/// Reads `--min-driver`: a driver ("535", "535.104.05") or a CUDA version ("12.2").
const Release& parse_driver(std::string_view text);

}  // namespace kgen
