// `causal_conv` and `delta_rule`, one token at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/ops.h"

namespace kgen::reference {
namespace {

/// Takes each token with its sequence's state, in order. The operands `from`, `to` and `starts` follow `state`.
void for_each_token(const Call& call, size_t state, const std::function<void(int64_t, std::span<double>)>& advance) {
  const HostTensor& slots = *call.in[state];
  const std::vector<int64_t> from = integers(*call.in[state + 1]);
  const HostTensor* starts = call.in[state + 3];
  const int64_t batch = std::ssize(from);
  const int64_t tokens = call.shape[0];
  const int64_t size = element_count(std::span(slots.shape).subspan(1));
  std::vector<double> states(batch * size);
  int64_t token = 0;
  for (int64_t b = 0; b < batch; b++) {
    const std::span<double> own = std::span(states).subspan(b * size, size);
    if (from[b] >= 0 && from[b] < slots.shape[0]) decode(slots.type, slots.bytes, from[b] * size, own);
    int64_t end = b + 1;
    if (starts) end = b + 1 == batch ? tokens : std::min(decode_integer(starts->type, starts->bytes, b + 1), tokens);
    for (; token < end; token++) advance(token, own);
  }
  Extents shape = slots.shape;
  shape[0] = batch;
  *call.states = encode(DType::kF64, shape, states);
}

HostTensor causal_conv(const Call& call) {
  using enum ConvOperand::Index;
  const std::vector<double> x = decode(*call.in[kX]);
  const std::vector<double> taps = decode(*call.in[kTaps]);
  const int64_t channels = call.shape[1];
  const int64_t count = call.in[kTaps]->shape[1];
  std::vector<double> y(x.size());
  for_each_token(call, kState, [&](int64_t token, std::span<double> earlier) {
    for (int64_t c = 0; c < channels; c++) {
      const int64_t at = token * channels + c;
      for (int64_t i = 0; i < count; i++) {
        const double input = i + 1 < count ? earlier[i * channels + c] : x[at];
        y[at] += taps[c * count + i] * input;
        if (i > 0) earlier[(i - 1) * channels + c] = input;
      }
    }
  });
  return call.result(y);
}

double dot(std::span<const double> a, const double* b) { return std::inner_product(a.begin(), a.end(), b, 0.0); }

/// The queries or the keys, each head divided by its length if the call asks for that.
std::vector<double> heads_of(const Call& call, size_t operand) {
  std::vector<double> values = decode(*call.in[operand]);
  if (!call.in[DeltaOperand::kNormEps]) return values;
  const double epsilon = call.setting(DeltaOperand::kNormEps, 0);
  const int64_t size = call.in[operand]->shape[2];
  for (int64_t first = 0; first < std::ssize(values); first += size) {
    const std::span<double> head = std::span(values).subspan(first, size);
    const double length = std::sqrt(dot(head, head.data()) + epsilon);
    for (double& value : head) value /= length;
  }
  return values;
}

HostTensor delta_rule(const Call& call) {
  using enum DeltaOperand::Index;
  const std::vector<double> q = heads_of(call, kQ);
  const std::vector<double> k = heads_of(call, kK);
  const std::vector<double> v = decode(*call.in[kV]);
  const std::vector<double> decay = decode(*call.in[kDecay]);
  const std::vector<double> beta = decode(*call.in[kBeta]);
  const int64_t key_heads = call.in[kK]->shape[1];
  const int64_t columns = call.in[kK]->shape[2];
  const int64_t heads = call.shape[1];
  const int64_t rows = call.shape[2];
  std::vector<double> o(v.size());
  for_each_token(call, kState, [&](int64_t token, std::span<double> state) {
    for (int64_t h = 0; h < heads; h++) {
      const int64_t head = token * heads + h;
      const int64_t key = (token * key_heads + h % key_heads) * columns;
      const double kept = std::exp(decay[head]);
      for (int64_t r = 0; r < rows; r++) {
        const std::span<double> row = state.subspan((h * rows + r) * columns, columns);
        for (double& value : row) value *= kept;
        const double change = beta[head] * (v[head * rows + r] - dot(row, &k[key]));
        for (int64_t c = 0; c < columns; c++) row[c] += change * k[key + c];
        o[head * rows + r] = dot(row, &q[key]);
      }
    }
  });
  return call.result(o);
}

}  // namespace

Ops recurrence_ops() { return {{ops::kCausalConv, causal_conv}, {ops::kDeltaRule, delta_rule}}; }

}  // namespace kgen::reference
