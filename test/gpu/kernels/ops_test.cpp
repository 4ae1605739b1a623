// Every op but the products, with every type, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

const auto kEvery = [](DType) { return true; };
const auto kWritable = [](DType t) { return info(t).writable; };
const auto kScalarFloat = [](DType t) { return !is_block(t) && !is_integer(t); };

TEST(Ops, ArithmeticOnEveryScalarType) {
  Subject(
      for_types(
          "kernel k_$(a: $[M, N], b: $[N], c: $) -> (y: $[M, N], z: $[M, N]) { y = relu(a * b - c) + a\n z = a / b }",
          types_where(std::not_fn(is_block))))
      .expect_all_match({{{"M", 3}, {"N", 37}}, {{"M", 5}, {"N", 64}}});
}

TEST(Ops, FunctionsOnEveryFloatType) {
  Subject(for_types("kernel k_$(x: $[M, 256]) -> (a: f32[M, 256], b: f32[M, 256], c: f32[M, 256], d: f64[M, 256]) {"
                    " a = silu(x)\n b = gelu(x)\n c = exp(x) + relu(x)\n d = tanh(x) }",
                    float_types()))
      .expect_all_match();
}

TEST(Ops, Broadcasting) {
  Subject("kernel k(a: f32[A, 1, C], b: f16[B, 1], c: bf16[]) -> (y: f32[A, B, C]) { y = a * b + c / C }")
      .expect_all_match({{{"A", 2}, {"B", 3}, {"C", 7}}, {{"A", 1}, {"B", 9}, {"C", 16}}});
}

TEST(Ops, CastsFromAndToEveryType) {
  Subject(for_types("kernel to_$(x: f32[M, 256]) -> (y: $[M, 256]) { y = cast(x * 50, $) }", types_where(kWritable)) +
          for_types("kernel from_$(x: $[M, 512]) -> (y: f32[M, 512], z: i32[M, 512], w: f64[M, 512]) { y = cast(x, "
                    "f32)\n z = cast(x, i32)\n w = cast(x, f64) }",
                    types_where(kEvery)))
      .expect_all_match();
}

TEST(Ops, QuantisingGivesTheReferencesBlocks) {
  for (const DType type : types_where([](DType t) { return is_block(t) && kWritable(t); })) {
    const Subject subject(for_types("kernel k(x: f32[64, 256]) -> (y: $[64, 256]) { y = cast(x, $) }", {type}), "",
                          {"sm_60", "sm_90a"});
    const CallData inputs = subject.seeded();
    const CallData wanted = run_reference(subject.kernel(), inputs);
    for (const Subject::Place& place : subject.places())
      EXPECT_LT(compare("y", place.run(subject.kernel(), inputs).tensors[1], wanted.tensors[1], 0).error, 1e-5)
          << name_of(type);
  }
}

TEST(Ops, NormAndSoftmaxOnEveryFloatType) {
  Subject(for_types("kernel k_$(x: $[M, 512], const g: $[512]) -> (y: f32[M, 512], z: f32[M, 512]) { y = rmsnorm(x, "
                    "g)\n z = softmax(x) }",
                    float_types()))
      .expect_all_match();
}

TEST(Ops, RowsOfAnyLength) {
  Subject(for_types("kernel k_$(x: $[M, N], eps: f32) -> (y: $[M, N], z: f32[M, N]) { y = rmsnorm(x, eps = eps)\n z = "
                    "softmax(x * 4) }",
                    types_where(kScalarFloat)))
      .expect_all_match({{{"M", 1}, {"N", 1}}, {{"M", 3}, {"N", 1001}}, {{"M", 2}, {"N", 9000}}});
  for (const int length : {1, 7, 96, 4097, 40000})
    Subject(
        strf("kernel k(x: f16[M, {0}]) -> (y: f16[M, {0}], i: i32[M]) {{ y = rmsnorm(x)\n i = argmax(x) }}", length))
        .expect_all_match({{{"M", 3}}});
}

TEST(Ops, ReductionsOnEveryType) {
  for (const DType type : types_where(kEvery)) {
    const std::string sum(name_of(compute_type(type)));
    Subject(for_types(strf("kernel k(x: $[M, N]) -> (s: {0}[M], m: {0}[M], i: i32[M]) {{ s = sum(x)\n m = max(x)\n i = "
                           "argmax(x) }}",
                           sum),
                      {type}),
            "", is_block(type) || is_integer(type) ? two_families(static_cast<size_t>(type)) : kEveryFamily)
        .expect_all_match({{{"M", 9}, {"N", is_block(type) ? 256 : 77}}, {{"M", 3}, {"N", 16640}}});
  }
}

TEST(Ops, RopeInBothStyles) {
  Subject(
      for_types("kernel k_$(x: $[T, 3, 256], p: i32[T], const f: f32[128]) -> (y: f32[T, 3, 256], z: f32[T, 3, 256]) {"
                " y = rope(x, p, theta = 500000)\n z = rope(x, p, style = neox, factors = f, scale = 0.25) }",
                float_types()) +
      "kernel open(x: f32[T, H, D], p: i64[T], theta: f32) -> (y: f16[T, H, D]) { y = rope(x, p, theta = theta, style "
      "= neox) }")
      .expect_all_match({{{"D", 6}}, {{"D", 80}}});
}

TEST(Ops, EmbedFromEveryType) {
  Subject(for_types("kernel k_$(const table: $[V, 256], ids: i32[B, T]) -> (y: f64[B, T, 256]) { y = cast(embed(table, "
                    "ids), f64) }",
                    types_where(kEvery)))
      .expect_all_match({{{"V", 50}, {"B", 2}, {"T", 3}}});
}

TEST(Ops, StoreIntoEveryTypeIsSeenByLaterOps) {
  Subject(
      for_types("kernel k_$(inout cache: $[N, 2, 256], rows: $[T, 2, 256], slots: i32[T]) -> (before: f32[N, 2, 256], "
                "after: f32[N, 2, 256]) {"
                " before = cast(cache, f32)\n store(cache, rows, slots)\n after = cast(cache, f32) }",
                types_where(kWritable)) +
      for_types("kernel cast_$(inout cache: $[N, 256], rows: f32[T, 256], slots: i64[T]) { store(cache, rows, slots) }",
                types_where([](DType t) { return !is_integer(t) && kWritable(t); })))
      .expect_all_match({{{"N", 7}, {"T", 3}}});
}

TEST(Ops, Views) {
  Subject(
      "kernel slices(x: f32[M, 6, 20]) -> (y: f32[M, 3, 7]) { y = slice(slice(x, 1, 2, 5), -1, 3, 10) * 2 }\n"
      "kernel rows(x: f16[2 * M, N]) -> (y: f32[M * N]) { y = reshape(slice(x, 0, M, 2 * M), [M * N]) + 1 }\n"
      "kernel weights(x: f32[M, 256], const w: q4_k[40, 512]) -> (y: f32[M, 16]) { y = linear(x, slice(slice(w, 0, 8, "
      "24), 1, 256, 512)) }")
      .expect_all_match();
}

TEST(Attention, EveryCacheType) {
  for (const DType type : float_types()) {
    // These are the types that models keep their caches in.
    const bool is_usual = !is_block(type) || type == DType::kQ8_0 || type == DType::kQ4_0;
    Subject(for_types("kernel k_$(q: f32[B, S, 4, 256], k: $[B, T, 2, 256], v: $[B, T, 2, 256]) -> (y: f32[B, S, 4, "
                      "256]) { y = attention(q, k, v) }",
                      {type}),
            "", is_usual ? kEveryFamily : two_families(static_cast<size_t>(type)))
        .expect_all_match({{{"B", 2}, {"S", 3}, {"T", 37}}});
  }
}

TEST(Attention, OpenShapes) {
  Subject(
      "kernel k(q: f32[B, S, H, D], k: f32[B, T, G, D], v: f32[B, T, G, D], n: i32[B], w: i32) -> (y: f32[B, S, H, D], "
      "z: f32[B, S, H, D]) {"
      " y = attention(q, k, v, causal = false, scale = 0.3)\n z = attention(q, k, v, lengths = n, window = w) }")
      .expect_all_match(
          {{{"H", 6}, {"G", 2}, {"D", 5}, {"T", 70}}, {{"H", 1}, {"G", 1}, {"D", 264}, {"S", 9}, {"T", 4}}});
}

class HeadSizes : public testing::TestWithParam<int> {};

TEST_P(HeadSizes, MasksPagesAndPackedQueries) {
  // Most models have heads of 128.
  const std::vector<std::string> families = GetParam() == 128 ? kEveryFamily : each_kind_of_core(GetParam() / 16);
  Subject(
      for_types(strf("kernel causal_$(q: $[B, S, 4, {0}], k: $[B, T, 2, {0}], v: $[B, T, 2, {0}]) -> (y: $[B, S, "
                     "4, {0}]) {{ y = attention(q, k, v) }}\n"
                     "kernel full_$(q: $[B, S, 2, {0}], k: $[B, T, 2, {0}], v: $[B, T, 2, {0}], n: i32[B]) -> (y: "
                     "f32[B, S, 2, {0}]) {{"
                     " y = attention(q, k, v, causal = false, lengths = n) }}",
                     GetParam()),
                {DType::kF16, DType::kBf16}) +
          strf("kernel paged(q: f32[B, S, 7, {0}], k: f16[N, 16, 1, {0}], v: f16[N, 16, 1, {0}], n: i32[B], p: i32[B, "
               "P]) -> (y: f32[B, S, 7, {0}]) {{"
               " y = attention(q, k, v, lengths = n, pages = p, window = 50) }}\n"
               "kernel packed(q: f16[S, 2, {0}], k: f16[N, 8, 1, {0}], v: f16[N, 8, 1, {0}], n: i32[B], p: i32[B, P], "
               "s: i32[B]) -> (y: f16[S, 2, {0}]) {{"
               " y = attention(q, k, v, lengths = n, pages = p, starts = s) }}",
               GetParam()),
      "", families)
      .expect_all_match({{{"B", 3}, {"S", 1}, {"T", 300}, {"N", 40}, {"P", 13}},
                         {{"B", 2}, {"S", 70}, {"T", 150}, {"N", 20}, {"P", 9}}});
}

INSTANTIATE_TEST_SUITE_P(Attention, HeadSizes, testing::Values(32, 64, 80, 96, 128, 256),
                         testing::PrintToStringParamName());

TEST(Examples, ADecoderLayerMatchesTheReference) {
  Subject(read_file(source_path("examples/layer.kg"), SIZE_MAX))
      .expect_all_match({{{"B", 1}, {"P", 3}, {"N", 4}}, {{"B", 3}, {"P", 2}, {"N", 6}}});
}

}  // namespace
}  // namespace kgen::test
