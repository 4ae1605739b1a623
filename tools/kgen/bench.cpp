// kgen bench
#include "executor/profile.h"
#include "tools/harness/timing.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

/// Reads 64 bytes a thread and writes next to nothing: no kernel gets through the same bytes sooner.
std::string read_only_source() {
  std::string loads;
  for (int i = 0; i < 4; i++)
    loads += strf(R"(
    %i{0}: u64 = add %first, {1}
    %j{0}: u64 = min %i{0}, %last
    %o{0}: u64 = mul %j{0}, 16
    %p{0}: u64 = add %x, %o{0}
    %a{0}: u32, %b{0}: u32, %c{0}: u32, %d{0}: u32 = load.const %p{0}
    %e{0}: u32 = xor %a{0}, %b{0}
    %f{0}: u32 = xor %c{0}, %d{0}
    %g{0}: u32 = xor %e{0}, %f{0}
    %s{2}: u32 = add %s{0}, %g{0})",
                  i, i * 256, i + 1);
  return strf(R"(thread kernel read_only(const x: u32[N]) -> (y: u32[1]) {{
  launch main(x, y, N / 4 - 1) grid((N / 4 + 1023) / 1024)
  function main(%x: const ptr, %y: ptr, %last: u64) threads(256) {{
    %s0: u32 = thread.x
    %block: u32 = block.x
    %wide: u64 = convert %block
    %start: u64 = mul %wide, 1024
    %lane: u64 = convert %s0
    %first: u64 = add %start, %lane{}
    %rare: i1 = eq %s4, 0x12345678
    if %rare {{
      store.global %y, %s4
    }}
  }}
}})",
              loads);
}

/// The mean over the calls, for each launch of a call.
Json phases_json(const Profile& profile) {
  Json launches = Json::array();
  for (size_t i = 0; i < profile.steps[0].launches.size(); i++) {
    Phases sum;
    for (const Profile::Step& step : profile.steps) sum.add(step.launches[i].phases);
    launches.push_back({{"function", profile.steps[0].launches[i].function},
                        {"hand_over", sum.hand_over / profile.repeats},
                        {"prologue", sum.prologue / profile.repeats},
                        {"stream", sum.stream / profile.repeats},
                        {"epilogue", sum.epilogue / profile.repeats}});
  }
  return launches;
}

class Bench : public RunCommand {
 public:
  void declare(Flags& flags) override {
    declare_common(flags);
    flags.flag("--chain", chain_, "Feed each launch's first output to the next as its first input");
    flags.flag("--json", json_, "Print JSON");
    flags.example("kgen bench examples/gemv.kg --chain\nkgen bench examples/gate_up.kg --dim M=4 --phases");
  }

  ExitStatus run() override {
    prepare(false);
    const kgen_device_info card = device().info();
    if (card.simulated != 0) warn("these are the simulator's times, which say nothing about a card");
    const Kernel reader(compile(Program::parse(Source("the read-only kernel", read_only_source())), {}), device(),
                        "read_only");
    const double limit = memory_limit(reader, card);
    Json kernels = Json::array();
    std::string trees;
    std::vector<std::vector<std::string>> rows = {
        {"kernel", "us", "GB/s", "TFLOP/s", "of the limit", "read-only us", "copy us"}};
    for (const Subject& s : subjects()) {
      const CallData data = seeded_values(s, 0);
      const Benchmark benchmark(device(), s.signature, data, chain_);
      const double time = benchmark.microseconds(s.kernel);
      const double rate = static_cast<double>(benchmark.bytes()) / time / 1e3;
      const double operations = s.ops ? operation_count(*s.ops, data.dims) : 0;
      const double tflops = operations / time / 1e6;
      const double read_only = benchmark.read_only_microseconds(reader);
      const double copy = benchmark.copy_microseconds();
      kernels.push_back({{"kernel", s.signature.name},
                         {"dims", dims_json(s.signature, data.dims)},
                         {"image", s.kernel.image()},
                         {"microseconds", time},
                         {"gb_per_s", rate},
                         {"tflops", tflops},
                         {"share_of_limit", rate / limit},
                         {"read_only_microseconds", read_only},
                         {"copy_microseconds", copy}});
      rows.push_back({call_text(s.signature, data.dims), strf("{:.2f}", time), strf("{:.0f}", rate),
                      strf("{:.1f}", tflops), strf("{:.0f}%", 100 * rate / limit), strf("{:.2f}", read_only),
                      strf("{:.2f}", copy)});
      const std::vector<TimedLaunch> launches = benchmark.timeline(s.kernel);
      if (launches.empty()) {
        if (source_.phases)
          warn(strf("kernel '{}' took no timestamps. Only launches of .kg source that is compiled with --phases do",
                    s.signature.name));
        continue;
      }
      const Profile::Step call{.role = s.signature.name, .bytes = benchmark.bytes(), .operations = operations};
      Profile profile{.title = s.signature.name,
                      .steps = std::vector(benchmark.calls(), call),
                      .graph_microseconds = time,
                      .limit = limit * 1e3,
                      .repeats = benchmark.calls()};
      for (const TimedLaunch& launch : launches) profile.steps[launch.call].launches.push_back(launch);
      kernels.back()["phases"] = phases_json(profile);
      trees += "\n" + profile.tree();
    }
    if (json_) {
      output_json({{"device", card.name}, {"limit_gb_per_s", limit}, {"kernels", kernels}});
    } else {
      output(strf("{}, which reads {:.0f} GB/s. The last two columns are for the largest input alone.\n",
                  std::string(card.name), limit));
      output_table(rows);
      output(trees);
    }
    return kDone;
  }

 private:
  /// In GB/s.
  double memory_limit(const Kernel& reader, const kgen_device_info& card) const {
    const auto words = static_cast<int64_t>(
        std::min<uint64_t>(card.simulated != 0 ? 1 << 20 : 1U << 31, device().free_bytes() / 2) / 16 * 4);
    const Buffer memory(device(), words * 4);
    const Buffer sink(device(), 4);
    const auto read = [&](kgen_stream stream, int) {
      reader.launch(stream, {tensor(memory, KGEN_U32, {words}), tensor(sink, KGEN_U32, {1})});
    };
    return static_cast<double>(words) * 4 / time_in_graph(device(), 2, read) / 1e3;
  }

  bool chain_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace kgen
