// Reading and writing little-endian binary data.
#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "support/error.h"

namespace kgen {

static_assert(std::endian::native == std::endian::little, "every host that has a CUDA driver is little-endian");

template <class T>
T read_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_as(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// A cursor over untrusted bytes. `field` names what is being read, for the message when the bytes run out.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {}

  std::string_view take(uint64_t count, std::string_view field) {
    if (count > remaining()) damaged(strf("it ends inside {}", field));
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }
  template <class T>
  T number(std::string_view field) {
    return read_as<T>(take(sizeof(T), field).data());
  }
  /// Bytes after their 64-bit length.
  std::string_view text(std::string_view field) { return take(number<uint64_t>(field), field); }

  size_t position() const { return at_; }
  size_t remaining() const { return bytes_.size() - at_; }

  [[noreturn]] void damaged(std::string_view why) const {
    fail(Fault::kInvalidArtifact, "{} is damaged: {}. Copy or build it again", name_, why);
  }

 private:
  std::string_view bytes_;
  std::string name_;
  size_t at_ = 0;
};

class ByteWriter {
 public:
  template <class T>
  void number(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void raw(std::string_view bytes) { bytes_ += bytes; }
  void text(std::string_view bytes) {
    number<uint64_t>(bytes.size());
    raw(bytes);
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace kgen
