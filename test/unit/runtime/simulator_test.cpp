// The simulator catches broken kernels, and names the kernel, the thread and the line.
#include "test/common/tool.h"

namespace kgen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// What the simulator says of a thread IR body, which has %y (64 words), %t (the thread) and %at (4 × the thread).
std::string verdict(const std::string& body) {
  static int serial = 0;
  const std::string bytes = compile(strf(R"(thread kernel broken(inout y: u32[64]) {{
    launch main(y) grid(1)
    function main(%y: ptr) threads(64) shared(1024) {{
      %t: u32 = thread.x
      %at: u32 = mul %t, 4
      {}
    }}
  }})",
                                         join(split(body, ";"), "\n")),
                                    "--target 90 --no-cubin");
  const Device device(strf("sim:id=broken{}", serial++).c_str());
  const Buffer y = upload(device, std::vector<int>(64));
  return failure_of([&] {
    Kernel(Bundle(bytes.data(), bytes.size()), device, "broken").launch(nullptr, {tensor(y, KGEN_U32, {64})});
    device.synchronize();
  });
}

std::string ptx_verdict(const std::string& card, const std::string& header, const std::string& body) {
  return failure_of([&] {
    Module(Device(card.c_str()), strf("{}\n.address_size 64\n.visible .entry k() {{\n{}\nret;\n}}", header, body));
  });
}

TEST(Simulator, OutOfBounds) {
  EXPECT_THAT(verdict("%p: u64 = add %y, 4096; store.global %p, %t"),
              AllOf(HasSubstr("kernel broken__main"), HasSubstr("thread ("), HasSubstr("PTX line"),
                    HasSubstr("out-of-bounds write")));
  EXPECT_THAT(verdict("%far: u32 = add %at, 772; store.shared %far, %t"),
              AllOf(HasSubstr("thread (63"), HasSubstr("shared memory")));
}

TEST(Simulator, AReadJustPastATensorNamesItsTrueSize) {
  const std::string bytes = compile(R"(thread kernel past(x: u8[N]) -> (y: u8[1]) {
    launch main(x, y, N) grid(1)
    function main(%x: ptr, %y: ptr, %n: u64) threads(1) {
      %end: u64 = add %x, %n
      %byte: u32 = load.global.u8 %end
      store.global.u8 %y, %byte
    }
  })",
                                    "--target 90 --no-cubin");
  const Device device("sim:id=past");
  const Buffer x(device, 5);
  const Buffer y(device, 1);
  Kernel(Bundle(bytes.data(), bytes.size()), device, "past")
      .launch(nullptr, {tensor(x, KGEN_U8, {5}), tensor(y, KGEN_U8, {1})});
  EXPECT_THAT(failure_of([&] { device.synchronize(); }), AllOf(HasSubstr("out-of-bounds read"), HasSubstr(" 5 bytes")));
}

TEST(Simulator, Misaligned) {
  EXPECT_THAT(verdict("%p: u64 = add %y, 2; store.global %p, %t"), HasSubstr("misaligned"));
}

TEST(Simulator, ARace) {
  const auto mirror = [](const char* between) {
    return verdict(
        strf("store.shared %at, %t; {}; %other: u32 = sub 252, %at; %v: u32 = load.shared %other; %s: u32 = "
             "atomic.add.global %y, %v",
             between));
  };
  EXPECT_THAT(mirror("barrier.warp"), HasSubstr("a race on shared byte"));
  EXPECT_EQ(mirror("barrier"), "");
}

TEST(Simulator, AMissingWait) {
  const auto copy = [](const char* wait) {
    return verdict(
        strf("%to: u32 = mul %t, 16; copy.async %to, %y, 16; copy.commit; {}; %v: u32 = load.shared %to; %s: u32 = "
             "atomic.add.global %y, %v",
             wait));
  };
  EXPECT_THAT(copy("copy.wait 1"), HasSubstr("unfinished copy"));
  EXPECT_EQ(copy("copy.wait 0"), "");
}

// deepseek-ai/DeepEP#642
TEST(Simulator, AStageThatIsRefilledWithNoProxyFence) {
  const auto refill = [](const char* fence) {
    const char* fill = "if %first {; mbarrier.expect 512, 256; copy.bulk 0, %y, 256, 512; }";
    return verdict(
        strf("%first: i1 = eq %t, 0; if %first {{; mbarrier.init 512, 1; fence.async; }}; barrier; {0};"
             "mbarrier.wait 512, 0; %v: u32 = load.shared %at; {1}; barrier; {0};"
             "mbarrier.wait 512, 1; %s: u32 = atomic.add.global %y, %v",
             fill, fence));
  };
  EXPECT_THAT(refill("barrier.warp"), HasSubstr("fence.proxy.async"));
  EXPECT_THAT(refill("fence"), HasSubstr("fence.proxy.async"));
  EXPECT_EQ(refill("fence.async"), "");
}

TEST(Simulator, Deadlocks) {
  EXPECT_THAT(verdict("%low: i1 = lt %t, 32; if %low {; barrier.group 1, 64; } else {; barrier.group 2, 64; }"),
              AllOf(HasSubstr("deadlock"), HasSubstr("at a barrier")));
  EXPECT_THAT(verdict("%first: i1 = eq %t, 0; if %first {; mbarrier.init 0, 1; }; barrier; mbarrier.wait 0, 0"),
              HasSubstr("deadlock"));
  EXPECT_THAT(verdict("loop {; %v: u32 = load.volatile %y; %set: i1 = ne %v, 0; break_if %set; }"),
              HasSubstr("deadlock"));
}

TEST(Simulator, AConstParameterThatIsStillBeingWritten) {
  const std::string bytes = compile(
      "kernel copy(x: f32[64, 256]) -> (y: f32[64, 256]) { y = x }\n"
      "kernel gemv(x: f32[1, 256], const w: f32[64, 256]) -> (y: f32[1, 64]) { y = linear(x, w) }",
      "--target 90 --no-cubin");
  const Bundle bundle(bytes.data(), bytes.size());
  const Device device("sim:id=early");
  const Buffer x(device, 65536);
  const Buffer w(device, 65536);
  const Buffer y(device, 256);
  const Kernel copy(bundle, device, "copy");
  const Kernel gemv(bundle, device, "gemv");
  copy.launch(nullptr, {tensor(x, KGEN_F32, {64, 256}), tensor(w, KGEN_F32, {64, 256})});
  gemv.launch(nullptr, {tensor(x, KGEN_F32, {1, 256}), tensor(w, KGEN_F32, {64, 256}), tensor(y, KGEN_F32, {1, 64})});
  EXPECT_THAT(failure_of([&] { device.synchronize(); }), HasSubstr("before griddepcontrol.wait"));
}

TEST(Simulator, RejectsWhatItsDriverWouldAndWhatItLacks) {
  EXPECT_EQ(ptx_verdict("sim:8.6,cuda=11.8", ".version 7.8\n.target sm_86", ""), "");
  EXPECT_THAT(ptx_verdict("sim:8.6,cuda=11.8", ".version 8.0\n.target sm_86", ""), HasSubstr("(222)"));
  EXPECT_THAT(ptx_verdict("sim", ".version 7.8\n.target sm_80", "griddepcontrol.wait;"),
              HasSubstr("not supported on sm_80"));
  const std::string jump = ".reg .b32 %i; mov.b32 %i, 0; table: .branchtargets end; brx.idx %i, table; end:";
  EXPECT_EQ(ptx_verdict("sim", ".version 6.0\n.target sm_61", jump), "");
  EXPECT_THAT(ptx_verdict("sim", ".version 5.0\n.target sm_61", jump), HasSubstr("6.0"));
  EXPECT_THAT(ptx_verdict("sim", ".version 7.8\n.target sm_80", "pmevent 1;"),
              HasSubstr("does not know this instruction"));
}

}  // namespace
}  // namespace kgen::test
