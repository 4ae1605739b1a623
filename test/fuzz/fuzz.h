// A fuzzer defines `exercise`. Refusing the input is fine; a crash, a hang or an internal error is a finding.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "support/error.h"

namespace kgen {
void exercise(std::string_view input);
}

// NOLINTNEXTLINE(misc-definitions-in-headers, readability-identifier-naming): each fuzzer is one file.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    kgen::exercise({data, size});
  } catch (const kgen::Error& error) {
    if (error.fault() == kgen::Fault::kInternal) std::puts(error.what()), std::abort();
  }
  return 0;
}
