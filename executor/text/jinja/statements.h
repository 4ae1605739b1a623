// A template's text, tags and statements.
#pragma once

#include "executor/text/jinja/expressions.h"

namespace kgen::jinja {

/// What statements share while they run.
struct Output {
  enum Jump : uint8_t { kNone, kBreak, kContinue };

  Text text;
  Jump jump = kNone;
  size_t position = 0;  ///< In the source, of the tag that is running.
};

using Statement = std::function<void(Scope&)>;

/// The whole source. The result writes to `out`, and keeps views into the source.
Statement read_template(Scanner& in, Output& out);

}  // namespace kgen::jinja
