// Our declarations of the driver's API against the toolkit's.
#include "targets/driver_abi.h"

#include "test/common/tool.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

// CUDA 12 dropped this declaration, and drivers still export the symbol.
extern "C" CUresult cuGraphInstantiate_v2(CUgraphExec*, CUgraph, CUgraphNode*, char*,
                                          size_t);  // NOLINT(readability-identifier-naming)

namespace kgen::test {
namespace {

/// Enough to tell how each argument is passed.
template <class Result, class... Parameters>
std::vector<std::pair<size_t, bool>> layout_of(Result (*)(Parameters...)) {
  return {{sizeof(Result), false}, {sizeof(Parameters), std::is_pointer_v<Parameters>}...};
}

TEST(DriverAbi, AgreesWithCudaH) {
#define KGEN_CHECK_CONSTANT(name, value, cuda_name) EXPECT_EQ(cu::name, cuda_name);
  KGEN_DRIVER_RESULTS(KGEN_CHECK_CONSTANT)
  KGEN_DRIVER_CONSTANTS(KGEN_CHECK_CONSTANT)
#define KGEN_CHECK_FUNCTION(name, symbol, since, parameters) \
  EXPECT_EQ(layout_of(static_cast<cu::Result(*) parameters>(nullptr)), layout_of(decltype(&symbol){})) << #symbol;
  KGEN_DRIVER_FUNCTIONS(KGEN_CHECK_FUNCTION)
  EXPECT_EQ(sizeof(cu::LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(cu::LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(cu::LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(cu::LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(cu::LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

}  // namespace
}  // namespace kgen::test

#else
TEST(DriverAbi, AgreesWithCudaH) { GTEST_SKIP() << "there is no cuda.h"; }
#endif
