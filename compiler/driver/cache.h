// Compiled results on disk, named by a digest of all that went into them.
//
// An entry is a bundle, so its checksum exposes damage. It appears by a rename, so concurrent builds and a kill at any
// moment leave only whole entries.
#pragma once

#include <atomic>
#include <filesystem>

#include "formats/bundle.h"

namespace kgen {

using Warn = std::function<void(const std::string&)>;

class Cache {
 public:
  explicit Cache(Warn warn);

  /// The entry for `inputs` and this build of kgen, made by `build` if it is missing or damaged. Thread-safe.
  BundleData get(const std::string& inputs, const std::function<BundleData()>& build);
  /// Drops the entries that were used longest ago, until the rest fit $KGEN_CACHE_MIB.
  void trim() const;

 private:
  Warn warn_;
  std::filesystem::path folder_;
  uint64_t capacity_;
  std::atomic<bool> writable_ = true;
  std::atomic<bool> grown_ = false;
};

}  // namespace kgen
