// Damaged, newer and released bundles.
#include "formats/bundle.h"

#include <random>

#include "support/bytes.h"
#include "support/hash.h"
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

kgen_status open_status(std::string_view bytes) {
  return status_of([&] { Bundle(bytes.data(), bytes.size()); });
}

TEST(Bundles, EveryTruncationIsAnInvalidArtifact) {
  const std::string& bytes = simple_bytes();
  for (size_t size = 0; size < bytes.size(); size++)
    ASSERT_EQ(open_status(bytes.substr(0, size)), KGEN_INVALID_ARTIFACT) << size;
  EXPECT_EQ(open_status(bytes + "x"), KGEN_INVALID_ARTIFACT);
}

TEST(Bundles, FlippedBytesAreAnInvalidArtifact) {
  std::mt19937 random(1);
  for (size_t i = 0; i < 2000; i++) {
    std::string bytes = simple_bytes();
    char& byte = bytes[i < 64 ? i : random() % bytes.size()];
    byte = static_cast<char>(byte ^ (1 + random() % 255));
    ASSERT_EQ(open_status(bytes), KGEN_INVALID_ARTIFACT) << i;
  }
}

TEST(Bundles, ANewerFormatSaysWhichKgenReadsIt) {
  ByteWriter out;
  out.raw(simple_bytes().substr(0, 8));
  out.number(kBundleFormat + 1);
  out.text("7.3.0");
  out.number(checksum(out.bytes()));
  EXPECT_EQ(open_status(out.bytes()), KGEN_INVALID_ARTIFACT);
  EXPECT_THAT(kgen_last_error(), testing::HasSubstr("Use kgen 7.3.0 or later"));
}

// These files never change: each stands for the bundles that users hold.
TEST(Bundles, EveryReleasedFormatStillRuns) {
  for (uint32_t format = 1; format <= kBundleFormat; format++)
    EXPECT_TRUE(axpy_works(Bundle(source_path(strf("test/released/format{}.kgb", format))), Device("sim"))) << format;
}

TEST(Bundles, DescribeTheirKernels) {
  const Bundle bundle = simple_bundle();
  int count = 0;
  kgen_kernel_info kernel;
  kgen_parameter_info parameter;
  check(kgen_bundle_kernel_count(bundle, &count));
  check(kgen_bundle_kernel(bundle, 1, &kernel));
  check(kgen_bundle_parameter(bundle, 2, 1, &parameter));
  EXPECT_EQ(count, 3);
  EXPECT_STREQ(kernel.signature, "shares(x: f32[M, 4]) -> (y: f32[M, 4]) where M <= 64");
  EXPECT_EQ(parameter.role, KGEN_CONST);
  EXPECT_EQ(kgen_bundle_kernel(bundle, 3, &kernel), KGEN_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace kgen::test
