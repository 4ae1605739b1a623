// The reference of the ops that only move elements.
#include <numeric>
#include <utility>

#include "ir/reference/ops.h"

namespace kgen::reference {
namespace {

/// A position as the indices before an axis, along it, and after it.
struct Around {
  int64_t outer, along, inner;
};

class Axis {
 public:
  Axis(const Extents& shape, size_t axis)
      : length_(shape[axis]), inner_(element_count(std::span(shape).subspan(axis + 1))) {}

  int64_t length() const { return length_; }
  Around split(int64_t position) const {
    return {position / inner_ / length_, position / inner_ % length_, position % inner_};
  }
  int64_t join(const Around& at) const { return (at.outer * length_ + at.along) * inner_ + at.inner; }

 private:
  int64_t length_, inner_;
};

void slice(const Call& call, const Extents& source, std::vector<int64_t>& positions) {
  const Axis own(call.shape, call.node.setting("axis"));
  const Axis whole(source, call.node.setting("axis"));
  const int64_t from = call.dim("from");
  for (int64_t& position : positions) {
    Around at = own.split(position);
    at.along += from;
    position = whole.join(at);
  }
}

void transpose(const Call& call, const Extents& source, std::vector<int64_t>& positions) {
  Extents strides;
  for (const Dim& axis : call.node.list("axes"))
    strides.push_back(element_count(std::span(source).subspan(axis.number + 1)));
  for (int64_t& position : positions) {
    int64_t rest = std::exchange(position, 0);
    for (size_t axis = strides.size(); axis-- > 0; rest /= call.shape[axis])
      position += rest % call.shape[axis] * strides[axis];
  }
}

void windows(const Call& call, const Extents& source, std::vector<int64_t>& positions) {
  const int64_t axis = call.node.setting("axis");
  const int64_t stride = call.node.setting("stride");
  const Axis within(call.shape, axis + 1);
  const Axis whole(source, axis);
  for (int64_t& position : positions) {
    const Around at = within.split(position);
    position = whole.join({at.outer / call.shape[axis], at.outer % call.shape[axis] * stride + at.along, at.inner});
  }
}

/// One element of one operand. With a negative position it is a zero.
struct Pick {
  size_t operand;
  int64_t position;
};

HostTensor gather(const Call& call, size_t operands, const std::function<Pick(int64_t)>& pick) {
  const DType type = is_integer(call.node.type) ? call.node.type : DType::kF64;
  std::vector<HostTensor> sources;
  for (size_t i = 0; i < operands; i++) sources.push_back(convert(*call.in[i], type));
  HostTensor result = HostTensor::zeros(type, call.shape);
  const int size = info(type).bytes;
  for (int64_t i = 0; i < result.count(); i++)
    if (const Pick from = pick(i); from.position >= 0)
      sources[from.operand].bytes.copy(&result.bytes[i * size], size, from.position * size);
  return result;
}

HostTensor concat(const Call& call) {
  const int64_t axis = call.node.setting("axis");
  const Axis own(call.shape, axis);
  const Axis first(call.in[0]->shape, axis);
  const Axis second(call.in[1]->shape, axis);
  return gather(call, 2, [&](int64_t position) {
    Around at = own.split(position);
    if (at.along < first.length()) return Pick{0, first.join(at)};
    at.along -= first.length();
    return Pick{1, second.join(at)};
  });
}

HostTensor pad(const Call& call) {
  const Axis own(call.shape, call.node.setting("axis"));
  const Axis source(call.in[0]->shape, call.node.setting("axis"));
  const int64_t before = call.dim("before");
  return gather(call, 1, [&](int64_t position) {
    Around at = own.split(position);
    at.along -= before;
    return Pick{0, at.along >= 0 && at.along < source.length() ? source.join(at) : -1};
  });
}

HostTensor take_along_axis(const Call& call) {
  const std::vector<int64_t> ids = integers(*call.in[1]);
  const int64_t width = call.in[0]->shape.back();
  return gather(call, 1, [&](int64_t position) {
    const int64_t id = ids[position];
    return Pick{0, id >= 0 && id < width ? position / call.shape.back() * width + id : -1};
  });
}

HostTensor iota(const Call& call) {
  std::vector<int64_t> values(call.shape[0]);
  std::iota(values.begin(), values.end(), 0);
  return call.result(values);
}

/// Only the rows that are asked for are decoded, since a table may be large.
HostTensor embed(const Call& call) {
  const HostTensor& table = *call.in[0];
  const int64_t bytes = bytes_of(table.type, table.shape[1]);
  HostTensor rows{table.type, call.shape, {}};
  for (const int64_t id : integers(*call.in[1]))
    rows.bytes += id >= 0 && id < table.shape[0] ? table.bytes.substr(id * bytes, bytes) : std::string(bytes, '\0');
  return convert(rows, is_integer(table.type) ? call.node.type : DType::kF64);
}

}  // namespace

const std::map<std::string_view, ViewMap>& view_ops() {
  static const std::map<std::string_view, ViewMap> kViews = {
      {ops::kReshape, [](const Call&, const Extents&, std::vector<int64_t>&) {}},
      {ops::kSlice, slice},
      {ops::kTranspose, transpose},
      {"windows", windows},
  };
  return kViews;
}

Ops gather_ops() {
  return {{"concat", concat}, {"pad", pad}, {"iota", iota}, {"embed", embed}, {"take_along_axis", take_along_axis}};
}

}  // namespace kgen::reference
