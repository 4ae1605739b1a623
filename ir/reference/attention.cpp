// The reference of `attention` and `rope`.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/ops.h"
#include "support/parallel.h"

namespace kgen::reference {
namespace {

HostTensor rope(const Call& call) {
  using enum RopeOperand::Index;
  std::vector<double> x = decode(*call.in[kX]);
  const std::vector<double> positions = decode(*call.in[kPositions]);
  const int64_t size = call.shape.back();
  const int64_t turned = call.node.has("dims") ? call.dim("dims") : size;
  const bool halves = call.node.word("style") == "neox";
  const int64_t heads = call.shape[call.shape.size() - 2];
  const std::vector<double> factors = call.in[kFactors] ? decode(*call.in[kFactors]) : std::vector(turned / 2, 1.0);
  const double theta = call.setting(kTheta, kDefaultTheta);
  const double scale = call.setting(kScale, 1);
  for (int64_t head = 0; head * size < std::ssize(x); head++) {
    for (int64_t pair = 0; pair < turned / 2; pair++) {
      const double frequency = std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(turned));
      const double angle = positions[head / heads] * scale * frequency / factors[pair];
      double& a = x[head * size + (halves ? pair : 2 * pair)];
      double& b = x[head * size + (halves ? pair + turned / 2 : 2 * pair + 1)];
      std::tie(a, b) = std::pair(a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle));
    }
  }
  return call.result(x);
}

/// Which keys each query sees.
class KeyIndex {
 public:
  explicit KeyIndex(const Call& call, int64_t queries) : call_(call), queries_(queries), page_(call.in[kK]->shape[1]) {
    for (auto [operand, list] : {std::pair{kLengths, &lengths_}, {kPages, &pages_}, {kStarts, &starts_}})
      if (call.in[operand]) *list = integers(*call.in[operand]);
    for (size_t b = 1; b < starts_.size(); b++) starts_[b] = std::max(starts_[b], starts_[b - 1]);
    batch_ = call.in[call.in[kPages] ? kPages : kK]->shape[0];
    pages_each_ = call.in[kPages] ? call.in[kPages]->shape[1] : 1;
  }

  struct Key {
    int64_t position;  ///< In its sequence.
    int64_t row;       ///< In k[pages × page size].
  };
  int64_t capacity() const { return pages_each_ * page_; }

  std::vector<Key> visible(int64_t query) const {
    int64_t b = batch_ - 1;
    while (b >= 0 && (query < start(b) || query >= start(b + 1))) b--;
    if (b < 0) return {};
    const int64_t length = call_.in[kLengths] ? std::clamp<int64_t>(lengths_[b], 0, capacity()) : capacity();
    const int64_t position = length - (start(b + 1) - query);
    const double window = call_.setting(kWindow, HUGE_VAL);
    std::vector<Key> rows;
    for (int64_t key = 0; key < (call_.node.flag("causal") ? position + 1 : length); key++) {
      const int64_t page = call_.in[kPages] ? pages_[b * pages_each_ + key / page_] : b;
      if (page >= 0 && page < call_.in[kK]->shape[0] && static_cast<double>(std::abs(position - key)) < window)
        rows.push_back({key, page * page_ + key % page_});
    }
    return rows;
  }

 private:
  using enum AttentionOperand::Index;

  int64_t start(int64_t b) const {
    if (!call_.in[kStarts]) return b * call_.shape[1];
    return b < std::ssize(starts_) ? std::clamp<int64_t>(starts_[b], 0, queries_) : queries_;
  }

  const Call& call_;
  int64_t queries_, page_, batch_, pages_each_;
  std::vector<int64_t> lengths_, pages_, starts_;
};

HostTensor attention(const Call& call) {
  using enum AttentionOperand::Index;
  const auto values_of = [&](size_t operand) {
    return call.in[operand] ? decode(*call.in[operand]) : std::vector<double>();
  };
  const std::vector<double> q = values_of(kQ);
  const std::vector<double> k = values_of(kK);
  const std::vector<double> v = values_of(kV);
  const std::vector<double> bias = values_of(kBias);
  const std::vector<double> mask = values_of(kMask);
  const std::vector<double> sinks = values_of(kSinks);
  const int64_t size = call.in[kQ]->shape.back();
  const int64_t value_size = call.shape.back();
  const int64_t heads = call.shape[call.shape.size() - 2];
  const int64_t groups = call.in[kK]->shape[2];
  const double scale = call.setting(kScale, 1 / std::sqrt(static_cast<double>(size)));
  const double cap = call.setting(kSoftcap, 0);
  std::vector<double> out(element_count(call.shape));
  const int64_t queries = out.empty() ? 0 : std::ssize(out) / value_size / heads;
  const KeyIndex index(call, queries);
  const int64_t each = call.in[kStarts] ? queries : call.shape[1];
  const Extents scores = {queries / std::max<int64_t>(each, 1), heads, each, index.capacity()};

  const auto attend = [&](int64_t query, int64_t head, const std::vector<KeyIndex::Key>& keys) {
    const int64_t first_score = ((query / each * heads + head) * each + query % each) * index.capacity();
    const auto own = q.begin() + (query * heads + head) * size;
    std::vector<int64_t> rows;
    std::vector<double> weights;
    for (const KeyIndex::Key& key : keys) {
      const auto at = [&](size_t operand) {
        return broadcast(first_score + key.position, scores, call.in[operand]->shape);
      };
      if (call.in[kMask] && mask[at(kMask)] == 0) continue;
      rows.push_back(key.row * groups + head / (heads / groups));
      double score = scale * std::inner_product(own, own + size, k.begin() + rows.back() * size, 0.0);
      if (call.in[kSoftcap]) score = cap * std::tanh(score / cap);
      weights.push_back(call.in[kBias] ? score + bias[at(kBias)] : score);
    }
    if (call.in[kSinks]) weights.push_back(sinks[head]);
    softmax(weights);
    for (size_t j = 0; j < rows.size(); j++)
      for (int64_t d = 0; d < value_size; d++)
        out[(query * heads + head) * value_size + d] += weights[j] * v[rows[j] * value_size + d];
  };
  parallel_for(queries, [&](size_t query) {
    const std::vector<KeyIndex::Key> keys = index.visible(static_cast<int64_t>(query));
    for (int64_t head = 0; head < heads; head++) attend(static_cast<int64_t>(query), head, keys);
  });
  return call.result(out);
}

}  // namespace

Ops attention_ops() { return {{ops::kRope, rope}, {"attention", attention}}; }

}  // namespace kgen::reference
