// Hashes of bytes, from xxHash.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kgen {

/// XXH64 with seed 0.
uint64_t checksum(std::string_view bytes);

/// XXH3's 128 bits as hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace kgen
