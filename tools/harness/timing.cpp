#include "tools/harness/timing.h"

namespace kgen {
namespace {

/// Smaller tensors are activations, which a model would find in L2 too.
constexpr int64_t kLargeBytes = 1 << 20;
constexpr int kMostCopies = 128;
constexpr int kLeastLaunches = 16;
constexpr int kL2Multiples = 20;

}  // namespace

double time_in_graph(kgen_device device, int count, const std::function<void(kgen_stream, int)>& enqueue) {
  kgen_device_info card;
  check(kgen_device_describe(device, &card));
  const Stream stream(device);
  const Graph graph(stream, [&] {
    for (int i = 0; i < count; i++) enqueue(stream, i);
  });
  const Event start(device);
  const Event end(device);
  const auto replay = [&](int times) {
    start.record(stream);
    for (int i = 0; i < times; i++) graph.launch(stream);
    end.record(stream);
    return static_cast<double>(end.nanoseconds_since(start)) / 1e3 / times;
  };
  if (card.simulated != 0) return replay(1) / count;
  constexpr double kSampleMicroseconds = 3000;
  replay(1);
  const int times = static_cast<int>(std::clamp(kSampleMicroseconds / replay(1), 1.0, 16.0));
  std::array<double, 7> samples{};
  for (double& sample : samples) sample = replay(times);
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / count;
}

Benchmark::Benchmark(const Device& device, const Signature& signature, const CallData& data, bool chained)
    : device_(device), signature_(signature), data_(data), copies_(data.tensors.size()) {
  const std::vector<Parameter>& parameters = signature.parameters;
  const kgen_device_info card = device.info();
  const auto room = static_cast<int64_t>(device.free_bytes() / 2);
  const int64_t each = std::max<int64_t>(bytes(), 1);
  const auto copies = static_cast<int>(std::clamp<int64_t>(
      std::min(ceil_div(int64_t{card.l2_bytes} * kL2Multiples, each), room / each), 1, kMostCopies));
  launches_ = card.simulated != 0 ? 1 : static_cast<int>(round_up(kLeastLaunches, copies));
  for (size_t i = 0; i < parameters.size(); i++) {
    const std::string& bytes = data.tensors[i].bytes;
    if (parameters[i].role != Parameter::kOutput && std::ssize(bytes) > largest_bytes()) largest_ = i;
    for (int copy = 0; copy < (std::ssize(bytes) >= kLargeBytes ? copies : 1); copy++) {
      const Buffer& buffer = copies_[i].emplace_back(device, bytes.size());
      copy == 0 ? buffer.write(bytes.data(), bytes.size()) : buffer.copy_from(copies_[i][0]);
    }
  }
  if (chained) {
    const size_t in = std::ranges::find(parameters, Parameter::kInput, &Parameter::role) - parameters.begin();
    const size_t out = std::ranges::find(parameters, Parameter::kOutput, &Parameter::role) - parameters.begin();
    if (std::max(in, out) == parameters.size() || parameters[in].scalar || parameters[in].type != parameters[out].type)
      refuse(
          "--chain needs the first input and the first output of kernel '{}' to be tensors of one type. Leave it out",
          signature.name);
    chain_ = {in, out};
    for (Buffer& link : links_) {
      link = Buffer(device, std::max(copies_[in][0].size(), copies_[out][0].size()));
      link.copy_from(copies_[in][0]);
    }
  }
  device.synchronize();
}

int64_t Benchmark::bytes() const {
  int64_t total = 0;
  for (const HostTensor& tensor : data_.tensors) total += std::ssize(tensor.bytes);
  return total;
}

void Benchmark::enqueue(const Kernel& kernel, kgen_stream stream, int launch, const Buffer& workspace,
                        const kgen_launch_hints& hints) const {
  std::vector<kgen_argument> arguments;
  for (size_t i = 0; i < copies_.size(); i++)
    arguments.push_back(argument_for(signature_.parameters[i], data_.tensors[i], copy_of(i, launch), 0));
  if (chain_ && launch > 0) arguments[chain_->first].buffer = links_[launch % 2];
  if (chain_) arguments[chain_->second].buffer = links_[1 - launch % 2];
  kernel.launch(stream, arguments,
                {.workspace = workspace.pointer(), .workspace_bytes = workspace.size(), .dims = data_.dims.data()},
                hints);
}

double Benchmark::microseconds(const Kernel& kernel) const {
  const Buffer workspace(device_, std::max<uint64_t>(kernel.workspace_bytes(data_.dims), 1));
  return time_in_graph(device_, launches_,
                       [&](kgen_stream stream, int launch) { enqueue(kernel, stream, launch, workspace, {}); });
}

std::vector<TimedLaunch> Benchmark::timeline(const Kernel& kernel) const {
  const Buffer workspace(device_, std::max<uint64_t>(kernel.workspace_bytes(data_.dims), 1));
  const Stream stream(device_);
  return time_launches(device_, stream, launches_, [&](int launch, const kgen_launch_hints& hints) {
    enqueue(kernel, stream, launch, workspace, hints);
  });
}

double Benchmark::read_only_microseconds(const Kernel& reader) const {
  const Buffer sink(device_, sizeof(uint32_t));
  return time_in_graph(device_, launches_, [&](kgen_stream stream, int launch) {
    reader.launch(
        stream, {tensor(copy_of(largest_, launch), KGEN_U32, {largest_bytes() / 16 * 4}), tensor(sink, KGEN_U32, {1})});
  });
}

double Benchmark::copy_microseconds() const {
  const std::array targets = {Buffer(device_, largest_bytes()), Buffer(device_, largest_bytes())};
  return time_in_graph(device_, launches_, [&](kgen_stream stream, int launch) {
    targets[launch % 2].copy_from(copy_of(largest_, launch), stream);
  });
}

double operation_count(const OpKernel& kernel, std::span<const int64_t> dims) {
  using enum AttentionOperand::Index;
  double total = 0;
  for (const Node& node : kernel.nodes) {
    const auto size = [&](const Dim& dim) { return static_cast<double>(kernel.signature.evaluate(dim, dims)); };
    const auto shape = [&](size_t operand) { return kernel[node.operands[operand]].shape; };
    if (node.is(Access::kContraction)) total += 2 * size(product(node.shape)) * size(shape(0).back());
    if (!node.is(Access::kAttention)) continue;
    const double keys = size(shape(kK)[1]) * (node.operands[kPages] == kAbsent ? 1 : size(shape(kPages)[1]));
    const double hidden = node.flag("causal") ? std::min(size(node.shape[node.shape.size() - 3]), keys) / 2 : 0;
    total += 2 * (size(product(node.shape)) + size(product(shape(kQ)))) * (keys - hidden);
  }
  return total;
}

}  // namespace kgen
