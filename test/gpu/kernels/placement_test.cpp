// Row reductions whose epilogues reach through ropes, slices and concats into stores, and that share a launch.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

TEST(Placement, NormsTurnAndStore) {
  Subject(for_types(R"(
    kernel heads_$(qg: f32[T, 3, 2, 128], k: f32[T, 2, 128], v: f32[T, 256], const g: f32[128], const at: i32[T],
                   const slots: i32[T], inout keys: $[2, 8, 2, 128], inout values: $[2, 8, 256])
        -> (queries: f16[T, 384]) {
      q = reshape(slice(qg, 2, 0, 1), [T, 3, 128])
      queries = reshape(rope(rmsnorm(q, g), at, style = neox, dims = 32), [T, 384])
      store(keys, rope(rmsnorm(k, g), at, style = neox), slots)
      store(values, v, slots)
    }
    kernel latent_$(kv: f32[T, 1, 576], const g: f32[512], at: i32[T], slots: i32[T], inout cache: $[2, 8, 1, 576]) {
      store(cache, concat(rmsnorm(slice(kv, 2, 0, 512), g), rope(slice(kv, 2, 512, 576), at), 2), slots)
    })",
                    {DType::kF16, DType::kQ8_0}),
          "", {"sm_61", "sm_90a"})
      .expect_all_match({{{"T", 1}}, {{"T", 5}}});
}

TEST(Placement, BadSlotsAreSkippedAndTheLastOfEqualOnesWins) {
  const Subject subject(R"(
    kernel k(const slots: i32[6], x: f32[6, 3, 20], inout cache: f32[4, 3, 20]) { store(cache, rmsnorm(x), slots) })",
                        "", {"sm_61", "sm_90a"});
  CallData inputs = subject.seeded();
  assign(inputs.tensors[0], {2, -1, 0, 2, 4, 0});
  subject.expect_matches(inputs);
}

// Only the first of these stays within its rows. The others need the statistics of other rows too.
TEST(Placement, EpiloguesThatLeaveTheirRows) {
  Subject(R"(
    kernel whole(x: f32[T, 96], at: i32[T]) -> (y: f32[T, 3, 32]) { y = rope(reshape(rmsnorm(x), [T, 3, 32]), at) }
    kernel halves(x: f32[T, 2, 16], at: i32[T]) -> (y: f32[T, 1, 32]) {
      y = rope(reshape(rmsnorm(x), [T, 1, 32]), at, style = neox)
    }
    kernel swapped(x: f32[T, 2, 16]) -> (y: f32[T, 2, 16]) {
      n = rmsnorm(x)
      y = concat(slice(n, 1, 1, 2), slice(n, 1, 0, 1), 1)
    })",
          "", {"sm_90a"})
      .expect_all_match({{{"T", 5}}});
}

// In `shared` both stores repeat one sum. In `shifted` the sum must not move past the write to the rows that it reads.
TEST(Placement, SeveralReadersAndWritesBetween) {
  Subject(R"(
    kernel shared(k: f32[T, 2, 32], g: f32[32], at: i32[T], slots: i32[T], inout keys: f16[8, 2, 32],
                  inout values: f16[8, 2, 32]) {
      store(keys, rope(rmsnorm(k, g), at), slots)
      store(values, rmsnorm(k), slots)
    }
    kernel shifted(slots: i32[4], inout cache: f32[8, 32]) { store(cache, rmsnorm(slice(cache, 0, 0, 4)), slots) })",
          "", {"sm_90a"})
      .expect_all_match({{{"T", 5}}});
}

// With one token the transposes move nothing, and are part of the product's epilogue.
TEST(Placement, AMatrixForEachHead) {
  Subject(R"(
    kernel k(x: f32[T, 3, 64], const w: q8_0[3, 8, 64]) -> (y: f16[T, 24]) where T <= 2 {
      y = reshape(transpose(linear(transpose(x, [1, 0, 2]), w), [1, 0, 2]), [T, 24]) + 1
    })",
          "", {"sm_90a"})
      .expect_all_match({{{"T", 1}}, {{"T", 2}}});
}

}  // namespace
}  // namespace kgen::test
