// Seeded properties of the host's codecs and files, and of the comparison that other tests rely on.
#include <random>

#include "formats/expr.h"
#include "formats/gguf.h"
#include "formats/npy.h"
#include "ir/reference/reference.h"
#include "support/bytes.h"
#include "support/small_floats.h"
#include "test/common/tool.h"
#include "tools/harness/compare.h"
#include "tools/harness/inputs.h"

namespace kgen::test {
namespace {

using testing::HasSubstr;

TEST(SmallFloats, EveryPatternSurvivesARoundTrip) {
  for (const SmallFloat& format : {kHalf, kBfloat, kE4m3})
    for (uint32_t bits = 0; bits < 2 * format.sign_bit(); bits++)
      ASSERT_EQ(format.encode(format.decode(bits)), std::isnan(format.decode(bits)) ? format.nan() : bits);
  EXPECT_EQ(kHalf.encode(2049), kHalf.encode(2048));
  EXPECT_EQ(kHalf.decode(kHalf.encode(65520)), HUGE_VALF);
  EXPECT_EQ(kE4m3.decode(kE4m3.encode(1e9)), 448);
}

TEST(Blocks, QuantisingErrsNoMoreThanItsBitsImply) {
  const HostTensor values = random_tensor(DType::kF32, {64, 256}, 1, 3);
  for (const TypeInfo& type : all_types()) {
    if (!is_block(type.type) || !type.writable) continue;
    const int bits = type.bytes * 8 / type.block - (type.type == DType::kQ4_1 || type.type == DType::kQ5_1 ? 1 : 0);
    EXPECT_LT(compare("", encode(type.type, values.shape, decode(values)), values, 0).error, 4 * std::pow(4, -bits))
        << type.name;
  }
}

TEST(Npy, EveryTypeSurvivesARoundTripAndNoTruncationDoes) {
  for (const TypeInfo& type : all_types()) {
    const HostTensor tensor = random_tensor(type.type, {2, type.block}, 1, 4);
    const std::string file = write_npy(tensor);
    const HostTensor back = read_npy(file, type.type, "x.npy");
    EXPECT_TRUE(back.shape == tensor.shape && back.bytes == tensor.bytes) << type.name;
    for (size_t size = 0; size < file.size(); size += 7)
      EXPECT_THAT(failure_of([&] { read_npy(file.substr(0, size), type.type, "x.npy"); }), HasSubstr("x.npy"));
  }
}

TEST(Gguf, ReadsATensorAndNoTruncation) {
  ByteWriter out;
  out.raw("GGUF"), out.number(3U), out.number(uint64_t{1}), out.number(uint64_t{1});
  out.text("general.alignment"), out.number(4U), out.number(8U);
  out.text("w"), out.number(2U), out.number(uint64_t{2}), out.number(uint64_t{1}), out.number(0U),
      out.number(uint64_t{0});
  out.raw(std::string(-out.bytes().size() % 8, '\0') + "12345678");
  const Gguf file = read_gguf(out.bytes(), "m.gguf");
  EXPECT_THAT(file.tensor("w").shape, testing::ElementsAre(1, 2));
  EXPECT_EQ(file.tensor("w").bytes, "12345678");
  for (size_t size = 0; size < out.bytes().size(); size++)
    EXPECT_THAT(failure_of([&] { read_gguf(out.bytes().substr(0, size), "m.gguf"); }), HasSubstr("m.gguf"));
}

TEST(Expressions, FoldingAgreesWithEvaluation) {
  std::mt19937 random(5);
  for (int i = 0; i < 2000; i++) {
    const std::array<int64_t, 2> values = {static_cast<int64_t>(random() % 5), static_cast<int64_t>(random() % 5)};
    const auto op = static_cast<Expr::Op>(Expr::kAdd + random() % (Expr::kAnd - Expr::kAdd));
    const auto value_of = [&](const Expr& a, const Expr& b) {
      Expr e = Expr::apply(op, a, b);
      e.bind([](const std::string& name) { return name == "a" ? 0 : 1; });
      return e.evaluate(values);
    };
    const int64_t wanted = value_of(Expr::named("a"), Expr::named("b"));
    ASSERT_EQ(value_of(values[0], values[1]), wanted);
    ASSERT_EQ(value_of(Expr::named("a"), values[1]), wanted);
    ASSERT_EQ(value_of(values[0], Expr::named("b")), wanted);
  }
}

TEST(Comparison, CatchesOneBadElementAmongMany) {
  const HostTensor wanted = random_tensor(DType::kF32, {100, 1000}, 1, 6);
  for (const float wrong : {decode(wanted)[2007] + 1.0, std::nan("")}) {
    HostTensor got = wanted;
    write_as(&got.bytes[2007 * sizeof wrong], wrong);
    const Comparison c = compare("y", got, wanted, 1e-4);
    EXPECT_FALSE(c.passed);
    EXPECT_THAT(c.worst_at, testing::ElementsAre(2, 7));
  }
}

}  // namespace
}  // namespace kgen::test
