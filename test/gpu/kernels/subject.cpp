#include "test/gpu/kernels/subject.h"

#include "formats/bundle.h"
#include "ir/reference/reference.h"
#include "ir/text/parser.h"

namespace kgen::test {

namespace {

/// Marks the test as skipped. It goes on, with no place to run on.
void skip(const std::string& why) { GTEST_SKIP() << why; }

void expect_agreement(const OpKernel& kernel, const CallData& card, const CallData& simulator,
                      const std::string& where) {
  const std::vector<Tolerance> limits = tolerances(kernel);
  for (size_t i = 0; i < limits.size(); i++) {
    const Parameter& p = kernel.signature.parameters[i];
    // Each has been held against the reference, and a near tie may fall differently on the two.
    if (!p.written() || limits[i].picks || limits[i].steps) continue;
    const Comparison c = compare(p.name, card.tensors[i], simulator.tensors[i], limits[i].error);
    EXPECT_TRUE(c.passed) << where << ", against the simulator: " << c.text();
  }
}

}  // namespace

std::vector<std::string> each_kind_of_core(size_t turn) {
  if (is_exhaustive()) return kEveryFamily;
  constexpr std::array kWideMma = {"sm_80", "sm_89", "sm_120"};
  return {"sm_60", "sm_75", kWideMma[turn % kWideMma.size()], "sm_90a"};
}

std::vector<std::string> two_families(size_t turn) {
  if (is_exhaustive()) return kEveryFamily;
  const size_t half = kEveryFamily.size() / 2;
  return {kEveryFamily[turn % half], kEveryFamily[half + turn % half]};
}

CallData Subject::Place::run(const OpKernel& kernel, const CallData& inputs) const {
  return run_on_device(device, Kernel(bundle, device, kernel.signature.name), kernel.signature, inputs);
}

Subject::Subject(const std::string& source, const std::string& flags, const std::vector<std::string>& families,
                 int sms) {
  Defines none;
  for (const ParsedKernel& kernel : parse(Source("test.kg", source), none))
    kernels_.push_back(std::get<OpKernel>(kernel));
  // The driver takes a good part of a second to make a context, so one stays open for all subjects.
  static const Device* const kOpen = new Device(test_device());
  const kgen_device_info card = kOpen->info();
  for (const std::string& family : families) {
    // The card's driver compiles the PTX of older families.
    const Version capability{card.capability_major, card.capability_minor};
    const bool runs = on_card() && parse_target(family).ptx_runs_on(capability);
    if (on_card() && !runs) {
      std::cout << strf("Skipped {}, which does not run on this card\n", family);
      continue;
    }
    const std::string bytes =
        compile(source, strf("--target {} {} {}", family,
                             runs && parse_target(family).capability() == capability ? "" : "--no-cubin", flags));
    const Place& simulated = places_.emplace_back(Place{
        "simulated " + family, Device(strf("sim:{},sms={}", family, sms).c_str()), Bundle(bytes.data(), bytes.size())});
    if (runs)
      places_.push_back({family + " on the card", test_device(), Bundle(bytes.data(), bytes.size()), &simulated});
  }
  if (places_.empty()) skip(strf("it needs a card that runs {}", join(families, " or ")));
}

CallData Subject::seeded(const OpKernel& kernel, const Dims& dims) {
  std::vector<int64_t> values;
  values.reserve(dims.size());
  for (const Symbol& symbol : kernel.signature.symbols)
    values.push_back(dims.contains(symbol.name) ? dims.at(symbol.name) : -1);
  return seeded_call(kernel.signature, &kernel, values, 1);
}

void Subject::expect_matches(const OpKernel& kernel, const CallData& inputs) const {
  const CallData wanted = run_reference(kernel, inputs);
  CallData before;
  for (const Place& place : places_) {
    const std::string where = strf("{} with dimensions ({}), {}", kernel.signature.name, join(inputs.dims), place.name);
    CallData got;
    ASSERT_EQ(failure_of([&] { got = place.run(kernel, inputs); }), "") << where;
    for (const Comparison& c : judge(kernel, inputs, wanted, got)) EXPECT_TRUE(c.passed) << where << ": " << c.text();
    if (place.twin) expect_agreement(kernel, got, before, where);
    before = std::move(got);
  }
}

void Subject::expect_all_match(const std::vector<Dims>& shapes) const {
  for (const OpKernel& kernel : kernels_)
    for (const Dims& dims : shapes) expect_matches(kernel, seeded(kernel, dims));
}

void Subject::expect_result(const CallData& inputs,
                            const std::function<void(const std::vector<double>&)>& expect) const {
  for (const Place& place : places_) {
    SCOPED_TRACE(strf("dimensions ({}), {}", join(inputs.dims), place.name));
    expect(decode(place.run(kernel(), inputs).tensors.back()));
  }
}

std::string for_types(const std::string& pattern, const std::vector<DType>& types) {
  return join(types, "\n", [&](DType type) { return join(split(" " + pattern + " ", "$"), name_of(type)); }) + "\n";
}

std::vector<DType> types_where(const std::function<bool(DType)>& wanted) {
  std::vector<DType> types;
  for (const TypeInfo& t : all_types())
    if (wanted(t.type)) types.push_back(t.type);
  return types;
}

std::vector<DType> float_types() { return types_where(std::not_fn(is_integer)); }

void assign(HostTensor& tensor, const std::vector<double>& values) {
  std::vector<double> all(tensor.count());
  for (size_t i = 0; i < all.size(); i++) all[i] = values[i % values.size()];
  tensor = encode(tensor.type, tensor.shape, all);
}

}  // namespace kgen::test
