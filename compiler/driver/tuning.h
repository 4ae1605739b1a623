// Tuning files: the schedule choices that `kgen tune` found, by kernel and target. docs/formats.md has the layout.
#pragma once

#include "compiler/plan/choices.h"
#include "formats/signature.h"
#include "targets/targets.h"

namespace kgen {

struct Tuning {
  struct Entry {
    std::string kernel;
    std::string signature;
    std::string target;
    Choices choices;
    double microseconds = 0;
  };

  static Tuning read(const std::string& path);
  std::string text() const;

  /// Replaces an entry for the same signature and target.
  void add(const Entry& entry);
  /// The entry for this signature, else the first for a kernel of this name, else null.
  const Entry* find(const Signature& kernel, const Target& target) const;

  std::string path;  ///< Empty unless it was read from a file.
  std::vector<Entry> entries;
};

}  // namespace kgen
