// PTX to cubin, through the toolkit's ptxas.
#pragma once

#include <map>

#include "formats/bundle.h"
#include "targets/pairing.h"

namespace kgen {

struct Assembled {
  std::string cubin;
  std::map<std::string, Resources> resources;  ///< By entry point.
  std::string log;
};

struct Assembler {
  std::string path;
  Version release;
  std::string banner;  ///< Its whole `--version`, which tells builds apart.

  Assembled assemble(const std::string& ptx, const Target& target, bool line_info = false) const;
};

/// An assembler that takes a pair; else why there is none, with the fix.
struct AssemblerChoice {
  const Assembler* assembler = nullptr;
  std::string why_none;
};

/// Changes whenever `find_assembler` could give another answer.
std::string assembler_identity();

/// The registers and spills of each entry point, from the log of `ptxas -v`.
std::map<std::string, Resources> read_resources(const std::string& log);

/// Tries the programs in KGEN_PTXAS (separated by colons) if it is set, else every toolkit on the machine.
AssemblerChoice find_assembler(const Pair& pair, const PtxPolicy& policy);

}  // namespace kgen
