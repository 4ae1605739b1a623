// Attention over paged caches as models have them: latent caches, wide heads and sliding windows.
#include "ir/reference/reference.h"
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

/// The length, which is the first parameter, ends inside the last page.
void expect_match_at_full_length(const Subject& subject, int pages) {
  CallData inputs = subject.seeded({{"P", pages}});
  assign(inputs.tensors[0], {pages * 64 - 9.0});
  subject.expect_matches(inputs);
}

class LatentCache : public testing::TestWithParam<const char*> {};

// The short cache is merged in a cluster, and the long one by a second launch.
TEST_P(LatentCache, OneQuery) {
  const Subject subject(strf(R"(
    kernel k(const lengths: i32[1], const pages: i32[1, P], q: f16[1, 1, 20, 576], cache: {}[18, 64, 1, 576])
        -> (y: f32[1, 1, 20, 512]) {{
      y = attention(q, cache, slice(cache, 3, 0, 512), lengths = lengths, pages = pages)
    }})",
                             GetParam()),
                        "", {"sm_90a"}, 40);
  for (const int pages : {2, 18}) expect_match_at_full_length(subject, pages);
}

// With two SMs a block takes several tiles, and three steps go around the ring.
TEST_P(LatentCache, ManyQueries) {
  const Subject subject(strf(R"(
    kernel k(const lengths: i32[1], const pages: i32[1, P], q: f16[1, 7, 20, 576], cache: {}[5, 64, 1, 576])
        -> (y: f32[1, 7, 20, 512]) {{
      y = attention(q, cache, slice(cache, 3, 0, 512), lengths = lengths, pages = pages)
    }})",
                             GetParam()),
                        "", {"sm_90a"}, 2);
  expect_match_at_full_length(subject, 3);
}

INSTANTIATE_TEST_SUITE_P(Attention, LatentCache, testing::Values("f16", "q8_0"));

// An executor frees the pages before the window, and what is left of older keys in its first page may be anything.
TEST(Attention, AWindowNeedsOnlyItsOwnPages) {
  constexpr int kLength = 40 * 64 - 9;
  constexpr int kWindow = 100;
  constexpr int kHead = 64;
  const Subject subject(R"(
    kernel k(const lengths: i32[1], const pages: i32[1, 40], k: f16[3, 64, 1, 64], v: f16[3, 64, 1, 64],
             q: f16[1, S, 2, 64], sinks: f32[2]) -> (y: f32[1, S, 2, 64]) {
      y = attention(q, k, v, window = 100, sinks = sinks, lengths = lengths, pages = pages)
    })",
                        "", {"sm_75", "sm_90a"}, 8);
  for (const int queries : {1, 40}) {
    CallData inputs = subject.seeded({{"S", queries}});
    const int first_key = kLength - queries + 1 - kWindow;
    std::vector<double> pages(40, -1);
    const int first_page = first_key / 64;
    for (int page = first_page; page < 40; page++) pages[page] = page - first_page;
    assign(inputs.tensors[0], {kLength});
    assign(inputs.tensors[1], pages);
    for (const int cache : {2, 3}) {
      std::vector<double> elements = decode(inputs.tensors[cache]);
      std::fill_n(elements.begin(), first_key % 64 * kHead, 60000);
      assign(inputs.tensors[cache], elements);
    }
    subject.expect_matches(inputs);
  }
}

// With eight SMs, these batches are merged in clusters, by a second launch, and not at all.
TEST(Attention, BatchesOfEverySizeBesideTheCard) {
  Subject(R"(
    kernel k(q: f16[B, 1, 2, 128], k: f16[B, 300, 1, 128], v: f16[B, 300, 1, 128], const lengths: i32[B])
        -> (y: f32[B, 1, 2, 128]) {
      y = attention(q, k, v, lengths = lengths)
    })",
          "", {"sm_90a"}, 8)
      .expect_all_match({{{"B", 1}}, {{"B", 3}}, {{"B", 7}}});
}

}  // namespace
}  // namespace kgen::test
