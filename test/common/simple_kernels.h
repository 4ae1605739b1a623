// Small kernels with results that are easy to state, for the tests of the runtime.
#pragma once

#include "test/common/tool.h"

namespace kgen::test {

/// `shares` takes several launches and a workspace.
constexpr const char* kSimpleSource = R"(
kernel axpy(a: f32, x: f32[N], b: f32[N]) -> (y: f32[N]) { y = a * x + b }
kernel shares(x: f32[M, 4]) -> (y: f32[M, 4]) where M <= 64 { y = x / embed(sum(x, keep = true), iota(M)) }
kernel project(x: f32[1, 8], const w: f32[2, 8]) -> (y: f32[1, 2]) { y = linear(x, w) }
)";

inline const std::string& simple_bytes() {
  static const std::string kBytes = compile(kSimpleSource, "--target 60,90");
  return kBytes;
}

inline Bundle simple_bundle() { return {simple_bytes().data(), simple_bytes().size()}; }

inline std::vector<float> counting(size_t count, float step = 1) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; i++) values[i] = static_cast<float>(i) * step;
  return values;
}

/// y = a x + b over whole buffers.
inline std::vector<kgen_argument> axpy_arguments(float a, const Buffer& x, const Buffer& b, const Buffer& y) {
  const auto n = static_cast<int64_t>(x.size() / sizeof(float));
  return {scalar(a), tensor(x, KGEN_F32, {n}), tensor(b, KGEN_F32, {n}), tensor(y, KGEN_F32, {n})};
}

/// Whether axpy loads and gives the right result.
inline bool axpy_works(const Bundle& bundle, const Device& device) {
  const Buffer x = upload(device, counting(1000));
  const Buffer y(device, x.size());
  Kernel(bundle, device, "axpy").launch(nullptr, axpy_arguments(2, x, x, y));
  return download<float>(y) == counting(1000, 3);
}

}  // namespace kgen::test
