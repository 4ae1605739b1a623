// A bundle as a C source file and its header, with one typed function for each kernel.
#pragma once

#include "formats/bundle.h"

namespace kgen {

struct CLibrary {
  std::string header;
  std::string source;
};

/// Both files are valid C99 and C++. The source stands alone, so the two may be named and moved freely.
CLibrary write_c_library(const std::string& name, const BundleData& bundle);

}  // namespace kgen
