#include "tools/harness/inputs.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "ir/reference/reference.h"

namespace kgen {
namespace {

using Random = std::mt19937_64;

/// A large tensor repeats after this many bytes' worth of blocks. The count is prime, so that no two rows are alike.
int64_t period_of(DType type) { return info(type).block == 1 ? 1'000'003 : 30'011; }

std::string random_blocks(DType type, int64_t count, double deviation, Random& random) {
  const TypeInfo& t = info(type);
  std::string bytes(count * t.bytes, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  std::vector<double> sample(std::min<int64_t>(count, 64) * t.block);
  const auto measure = [&](double scale, double minimum) {
    for (int64_t block = 0; block < std::ssize(sample) / t.block; block++)
      set_block_scales(type, &bytes[block * t.bytes], scale, minimum);
    decode(type, bytes, 0, sample);
    return std::accumulate(sample.begin(), sample.end(), 0.0);
  };
  // The minimum is set so that the elements have a mean of about zero, as real weights do.
  const double ratio = !block_has_minimum(type)
                           ? 0
                           : -measure(1, 0) / std::copysign(std::max(std::abs(measure(0, 1)), 1.0), measure(0, 1));
  measure(1, ratio);
  const double scale = deviation / std::sqrt(std::inner_product(sample.begin(), sample.end(), sample.begin(), 1e-9) /
                                             static_cast<double>(sample.size()));
  std::uniform_real_distribution<double> spread(0.5, 1.45);
  for (int64_t block = 0; block < count; block++) {
    const double own = scale * spread(random) * (random() % 2 == 0 ? 1 : -1);
    set_block_scales(type, &bytes[block * t.bytes], own, own * ratio);
  }
  return bytes;
}

/// An operand's place: the op that takes it, under any views.
struct Use {
  const Node* op = nullptr;
  size_t operand = 0;
  Meaning meaning = Meaning::kAny;
};

class Generator {
 public:
  Generator(const Signature& signature, const OpKernel* kernel, std::span<const int64_t> dims, size_t parameter,
            uint64_t seed)
      : signature_(signature),
        kernel_(kernel),
        dims_(dims),
        p_(signature.parameters[parameter]),
        shape_(signature.evaluate(p_.shape, dims)),
        random_(seed * 1'000'003 + parameter),
        seed_(seed) {
    if (!kernel) return;
    for (const Node& node : kernel->nodes) {
      for (size_t i = 0; i < node.operands.size(); i++) {
        if (!node.has_operand(i) || kernel->viewed(node.operands[i]) != kernel->bindings[parameter]) continue;
        const OperandDef& operand = node.op->operands[i];
        if (use_.meaning == Meaning::kAny || operand.is_index())
          use_ = {.op = &node, .operand = i, .meaning = operand.meaning};
      }
    }
  }

  HostTensor make() {
    if (element_count(shape_) > kMaxElements)
      refuse("'{}' would have more than the limit of 2^44 elements. Use smaller dimensions", p_.name);
    if (p_.role == Parameter::kOutput) return HostTensor::zeros(p_.type, shape_);
    switch (is_block(p_.type) && use_.meaning != Meaning::kWeights ? Meaning::kAny : use_.meaning) {
      case Meaning::kCondition: return uniform(0, 2);
      case Meaning::kPositive: return uniform(1, 8);
      case Meaning::kGain: return uniform(0.5, 1.5);
      case Meaning::kEpsilon: return uniform(1e-6, 1e-4);
      case Meaning::kWeights: return random_tensor(p_.type, shape_, weight_deviation(), random_());
      case Meaning::kUnitRows: return random_tensor(p_.type, shape_, 1 / std::sqrt(extent(use_.operand, 2)), random_());
      case Meaning::kFraction: return uniform(0, 1);
      case Meaning::kLogDecay: return uniform(-0.1, 0);
      case Meaning::kRowId: return uniform(0, extent(0, 0));
      case Meaning::kColumnId: return uniform(0, static_cast<double>(shape_of(0).back()));
      case Meaning::kExpertId: return uniform(0, extent(ProductOperand::kWeights, 0));
      case Meaning::kSlot: return shuffled(slot_count());
      case Meaning::kPosition: return uniform(0, 4096);
      case Meaning::kKeyCount:
      case Meaning::kPage: return attention_indices();
      case Meaning::kStart: return starts();
      case Meaning::kSlotBefore:
      case Meaning::kSlotAfter: return state_slots();
      case Meaning::kAny: break;
    }
    return p_.scalar && !is_integer(p_.type) ? uniform(0.25, 0.75) : random_tensor(p_.type, shape_, 1, random_());
  }

 private:
  double weight_deviation() const {
    const auto depth = static_cast<double>(shape_of(ProductOperand::kInput).back());
    return p_.type == DType::kF8e4m3 ? 1 : 1 / std::sqrt(std::max(depth, 1.0));
  }

  std::vector<int64_t> shape_of(size_t operand) const {
    return signature_.evaluate((*kernel_)[use_.op->operands[operand]].shape, dims_);
  }
  double extent(size_t operand, size_t axis) const { return static_cast<double>(shape_of(operand)[axis]); }
  double slot_count() const {
    const std::vector<int64_t> cache = shape_of(0);
    return static_cast<double>(
        element_count(std::span(cache).first(cache.size() - shape_of(1).size() + shape_of(2).size())));
  }

  std::vector<double> draw(double from, double below) {
    std::vector<double> values(element_count(shape_));
    for (double& value : values) value = from + (below - from) * std::uniform_real_distribution<double>()(random_);
    return values;
  }
  HostTensor uniform(double from, double below) { return encode(p_.type, shape_, draw(from, below)); }

  /// Distinct numbers below `limit`, as far as there are enough.
  HostTensor shuffled(double limit) {
    std::vector<double> values(std::max(element_count(shape_), static_cast<int64_t>(std::min(limit, 1e6))));
    for (size_t i = 0; i < values.size(); i++) values[i] = std::fmod(static_cast<double>(i), std::max(limit, 1.0));
    std::ranges::shuffle(values, random_);
    return encode(p_.type, shape_, std::span(values).first(element_count(shape_)));
  }

  HostTensor attention_indices() {
    using enum AttentionOperand::Index;
    const double capacity = extent(kK, 1) * (use_.op->operands[kPages] == kAbsent ? 1 : extent(kPages, 1));
    if (use_.operand == kPages) return shuffled(extent(kK, 0));
    return uniform(1, capacity + 1);
  }

  HostTensor starts() {
    const std::vector<int64_t> first = shape_of(0);
    const size_t token_axes = use_.op->is(Access::kAttention) ? first.size() - 2 : 1;
    std::vector<double> values = draw(0, static_cast<double>(element_count(std::span(first).first(token_axes)) + 1));
    std::ranges::sort(values);
    if (!values.empty()) values[0] = 0;
    return encode(p_.type, shape_, values);
  }

  /// No sequence may write a slot that another uses, so both lists are cut from one shuffle. Where the slots run out,
  /// sequences first read the slot that they write, and then have none.
  HostTensor state_slots() {
    constexpr int64_t kMostSlots = 1'000'000;
    const int64_t count = signature_.evaluate((*kernel_)[use_.op->written()].shape[0], dims_);
    std::vector<double> slots(std::min(count, kMostSlots));
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::shuffle(slots, Random(seed_));
    std::vector<double> values(element_count(shape_), -1);
    for (size_t i = 0; i < std::min(values.size(), slots.size()); i++) {
      const bool apart = use_.meaning == Meaning::kSlotBefore && values.size() + i < slots.size();
      values[i] = slots[apart ? values.size() + i : i];
    }
    return encode(p_.type, shape_, values);
  }

  const Signature& signature_;
  const OpKernel* kernel_;
  std::span<const int64_t> dims_;
  const Parameter& p_;
  std::vector<int64_t> shape_;
  Random random_;
  uint64_t seed_;
  Use use_;
};

/// Gives each open dimension a value near `next_size()`, and then meets the multiples that the signature asks for.
void guess_dims(const Signature& signature, std::span<int64_t> dims, const std::vector<bool>& open,
                const std::function<int64_t()>& next_size) {
  for (size_t i = 0; i < dims.size(); i++)
    if (open[i]) dims[i] = value_near(signature.symbols[i], next_size());
  for (const auto& [whole, part] : signature.multiples) {
    for (size_t i = 0; i < dims.size(); i++) {
      const int64_t needed = signature.evaluate(part, dims);
      const int64_t missing = needed / std::max<int64_t>(std::gcd(signature.evaluate(whole, dims), needed), 1);
      if (!open[i] || missing <= 1) continue;
      if (std::ranges::count(whole.names(), signature.symbols[i].name) > 0) dims[i] *= missing;
      if (std::ranges::count(part.names(), signature.symbols[i].name) > 0)
        dims[i] = value_near(signature.symbols[i], 1);
    }
  }
}

}  // namespace

std::vector<int64_t> Layout::strides_of(const Parameter& parameter, std::span<const int64_t> shape) const {
  constexpr int64_t kVector = 8;
  const bool gaps = parameter.strided && strides != kDense;
  const int64_t block = info(parameter.type).block;
  std::vector<int64_t> result(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    const int64_t dense = saturating_product(result[axis], shape[axis]);
    result[axis - 1] = gaps ? round_up(dense + 1, std::max(block, kVector)) + (strides == kOdd ? block : 0) : dense;
  }
  return result;
}

int64_t value_near(const Symbol& symbol, int64_t size) {
  return std::min(round_up(std::max(size, symbol.min), symbol.multiple),
                  symbol.max / symbol.multiple * symbol.multiple);
}

bool meets_conditions(const Signature& signature, std::span<const int64_t> dims) {
  const auto in_order = [&](const std::pair<Dim, Dim>& order) {
    return signature.evaluate(order.first, dims) <= signature.evaluate(order.second, dims);
  };
  const auto divides = [&](const std::pair<Dim, Dim>& multiple) {
    const int64_t divisor = signature.evaluate(multiple.second, dims);
    return divisor != 0 && signature.evaluate(multiple.first, dims) % divisor == 0;
  };
  return std::ranges::all_of(signature.orders, in_order) && std::ranges::all_of(signature.multiples, divides);
}

void choose_dims(const Signature& signature, std::span<int64_t> dims) {
  constexpr int64_t kUsual = 5;
  constexpr int kMostGuesses = 2048;
  std::vector<bool> open(dims.size());
  for (size_t i = 0; i < dims.size(); i++) open[i] = dims[i] < 0;
  guess_dims(signature, dims, open, [] { return kUsual; });
  // Conditions such as "a window fits its axis" are met by trying, among sizes that slowly grow.
  Random random(0);
  for (int guess = 0; guess < kMostGuesses && !meets_conditions(signature, dims); guess++)
    guess_dims(signature, dims, open,
               [&] { return static_cast<int64_t>(random() % (uint64_t{8} << guess / 128)) + 1; });
  signature.check_dims(dims);
}

HostTensor random_tensor(DType type, const std::vector<int64_t>& shape, double deviation, uint64_t seed) {
  Random random(seed);
  const TypeInfo& t = info(type);
  const int64_t blocks = element_count(shape) / t.block;
  const int64_t distinct = std::min(blocks, period_of(type));
  HostTensor tensor{type, shape, {}};
  if (blocks == 0) return tensor;
  if (is_block(type)) {
    tensor.bytes = random_blocks(type, distinct, deviation, random);
  } else {
    std::vector<double> values(distinct);
    std::normal_distribution<double> normal(0, deviation);
    const double lowest = t.kind == TypeInfo::kSigned ? -100 : 0;
    for (double& value : values)
      value =
          !is_integer(type) ? normal(random) : lowest + static_cast<double>(random() % (type == DType::kI1 ? 2 : 201));
    tensor.bytes = encode(type, {distinct}, values).bytes;
  }
  const auto size = static_cast<size_t>(blocks * t.bytes);
  tensor.bytes.reserve(size);
  while (tensor.bytes.size() < size)
    tensor.bytes.append(tensor.bytes.data(), std::min(tensor.bytes.size(), size - tensor.bytes.size()));
  return tensor;
}

CallData seeded_call(const Signature& signature, const OpKernel* kernel, std::vector<int64_t> dims, uint64_t seed,
                     std::map<size_t, HostTensor> given) {
  CallData call{std::move(dims), {}};
  call.dims.resize(signature.symbols.size(), -1);
  choose_dims(signature, call.dims);
  for (size_t i = 0; i < signature.parameters.size(); i++)
    call.tensors.push_back(given.contains(i) ? std::move(given[i])
                                             : Generator(signature, kernel, call.dims, i, seed).make());
  return call;
}

}  // namespace kgen
