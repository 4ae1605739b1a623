// The container of a bundle: header, compression and checksum.
#include "formats/bundle.h"

#include <zstd.h>

#include "support/bytes.h"
#include "support/hash.h"

namespace kgen {
namespace {

/// As in PNG, these bytes expose a transfer that rewrote line ends or dropped the eighth bit.
constexpr std::string_view kMagic("\x89KGB\r\n\x1a\n", 8);
/// The first kgen that reads kBundleFormat. It is in the header, so that an older kgen can name it.
constexpr std::string_view kFirstReader = "0.3.0";

}  // namespace

bool looks_like_bundle(std::string_view bytes) { return bytes.starts_with(kMagic.substr(0, 4)); }

std::string write_bundle(const BundleData& bundle, int effort) {
  const std::string contents = write_contents(bundle);
  if (contents.size() > kMaxBundleBytes)
    refuse("the bundle would hold more than the limit of {} MiB. Split its kernels over several bundles",
           kMaxBundleBytes >> 20);
  std::string packed(ZSTD_compressBound(contents.size()), '\0');
  const size_t size = ZSTD_compress(packed.data(), packed.size(), contents.data(), contents.size(), effort);
  ensure(ZSTD_isError(size) == 0, "compression failed");
  packed.resize(size);

  ByteWriter out;
  out.raw(kMagic);
  out.number(kBundleFormat);
  out.text(kFirstReader);
  out.number<uint64_t>(contents.size());
  out.text(packed);
  out.number(checksum(out.bytes()));
  return out.bytes();
}

BundleData read_bundle(std::string_view bytes, const std::string& name) {
  if (!bytes.starts_with(kMagic))
    fail(Fault::kInvalidArtifact, "{} is not a kgen bundle. Make one with `kgen compile FILE -o FILE.kgb`", name);
  ByteReader in(bytes.substr(0, bytes.size() - sizeof(uint64_t)), name);
  if (checksum(bytes.substr(0, in.remaining())) != read_as<uint64_t>(bytes.data() + in.remaining()))
    in.damaged("its checksum does not match, so it was cut short or altered");
  in.take(kMagic.size(), "the header");
  const auto format = in.number<uint32_t>("the format version");
  const std::string_view reader = in.text("the header");
  if (format == 0) in.damaged("its format version is 0");
  if (format > kBundleFormat)
    fail(Fault::kInvalidArtifact,
         "{} has bundle format {}, and this kgen ({}) reads formats up to {}. Use kgen {} or later, or build it again "
         "with this one",
         name, format, KGEN_VERSION_TEXT, kBundleFormat, printable(reader));

  const auto size = in.number<uint64_t>("the header");
  if (size > kMaxBundleBytes)
    fail(Fault::kInvalidArtifact, "{} unpacks to more than the limit of {} MiB. Split its kernels over several bundles",
         name, kMaxBundleBytes >> 20);
  const std::string_view packed = in.text("the contents");
  if (ZSTD_getFrameContentSize(packed.data(), packed.size()) != size) in.damaged("its sizes disagree");
  std::string contents(size, '\0');
  if (ZSTD_decompress(contents.data(), size, packed.data(), packed.size()) != size) in.damaged("it does not unpack");
  return read_contents(contents, name, format);
}

}  // namespace kgen
