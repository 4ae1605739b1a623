#include "support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/text.h"

namespace kgen {

uint64_t checksum(std::string_view bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return strf("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace kgen
