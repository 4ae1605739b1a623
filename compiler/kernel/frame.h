// One GPU function under construction: a thread IR builder that also knows the kernel's tensors.
#pragma once

#include "compiler/kernel/elements.h"
#include "compiler/plan/case.h"

namespace kgen {

/// A place in a tensor. All dimensions but the last count as its rows.
struct Index {
  Value row;
  Value column;
  int first = 0;  ///< Within the vector that an epilogue is finishing.
};

/// Vectors: wherever `count` elements are read or written, `count` is a power of two that divides both the index's
/// column and the tensor's last dimension.
class Frame : public Builder {
 public:
  Frame(const Case& c, std::string name, int threads);

  const Case& facts() const { return case_; }
  const Node& node(NodeId id) const { return case_.kernel()[id]; }

  /// A value that the plan computes on the host.
  Value argument(const Expr& expr, Type type, ThreadParameter::Kind kind = ThreadParameter::kValue);
  /// One that the case proves to be below 2^31.
  Value narrow(const Expr& expr) { return argument(expr, Type::kU32); }
  Address pointer(const Expr& address, bool constant = false);
  Value tensor_map(const Expr& address, bool constant, TensorMap map);
  /// As u32 where `bound` proves that it fits, else as u64.
  Value count(const Expr& expr, int64_t bound);
  Value dim(const Dim& dim) { return count(dim, case_.bound(dim)); }

  /// Lets the next launch start early, where the target can.
  void release_next();
  /// Comes before any write, and any read of what is not const, on every path.
  void await_previous();
  /// For the profiler: the prologue ends here. In the block's first thread `condition` must hold once, after its wait.
  void mark_stream(const Value& condition = true);
  /// The same where the epilogue begins. It may be passed for each tile, and the last time counts.
  void mark_epilogue();

  /// Shares items out among the blocks, however many there are, and returns the grid that `launch` needs.
  Expr for_each_block(const Expr& items, int64_t bound, const std::function<void(Value)>& body);
  /// A loop whose body is repeated `factor` times, so that its loads overlap.
  void unrolled_loop(const Value& from, const Value& to, int step, int factor, const std::function<void(Value)>& body);
  void launch(const Expr& grid, const Expr& reserved_bytes = 0);

  /// The prologue: elements of any value, loaded if it is stored and computed otherwise.
  Values read(NodeId id, const Index& at, int count);
  Value read(NodeId id, const Index& at) { return read(id, at, 1)[0]; }
  /// The same in another register type.
  Values read(NodeId id, const Index& at, int count, Type type);
  /// An element by its position in the whole tensor.
  Value read_flat(NodeId id, const Value& position) { return read(id, index_of(node(id).shape, position)); }
  /// Elements of a value that is broadcast to `shape`, at a place in that shape.
  Values read_broadcast(const Shape& shape, NodeId id, const Index& at, int count);
  /// An optional scalar operand.
  Value setting(NodeId id, Type type, double fallback);

  /// While `body` runs, elements that are read twice at the same place, in the same region, are computed once.
  void share_reads(const Body& body);
  /// Within `share_reads`: these elements are already in registers.
  void provide(NodeId id, const Index& at, const Values& values);
  /// While `body` runs, `elements` stands for a value.
  void with_value(NodeId id, const std::function<Values(const Index&, int)>& elements, const Body& body);
  /// The same for one that is read at one place only, such as the statistic of a row.
  void with_value(NodeId id, const Value& element, const Body& body);

  /// The epilogue: computes and writes the group's root from its anchors' elements at `at`, one list for each anchor.
  void finish(const Group& group, const Index& at, const std::vector<Values>& anchors);
  /// Its two halves, for a schedule that overlaps the loads of many vectors or writes them in its own way.
  Values epilogue(const Group& group, const Index& at, const std::vector<Values>& anchors);
  void deliver(const Group& group, const Index& at, const Values& values);
  /// Computes and writes a root whose anchors, if it has any, are given by `with_value`.
  void finish(NodeId root, const Index& at, int count);
  /// What that would write.
  Values root_values(NodeId root, const Index& at, int count);

  /// Whether a value depends on nothing that work in flight writes.
  bool is_constant(NodeId id) const;

  /// Casts and writes to a stored value, or a view of one.
  void write(NodeId id, const Index& at, const Values& values);

  /// Of an element of a stored value or a view of one, whose column is a multiple of `multiple`. For a block type the
  /// element must start a block.
  Address address(NodeId id, const Index& at, int multiple);
  /// Starts fetching the small constants that a step reads into L2, ahead of the wait.
  void prefetch_constants(const Step& step);

  /// An index, in the type that `bound` needs.
  Value widened(const Value& value, int64_t bound) const;
  Index index_of(const Shape& shape, const Value& position);
  Value position_of(const Shape& shape, const Index& at);
  /// From a place in the shape `from` to that of the same element in `to`.
  Index reshaped(const Shape& from, const Shape& to, const Index& at);
  /// From a place in `from` to that of the element which an operand with the shape `to` gives there.
  Index broadcast(const Shape& from, const Shape& to, const Index& at);

 private:
  using Piece = std::function<void(NodeId, const Index&, int)>;
  /// A value, a region, the registers or constants of a place, and a count.
  using ReadKey = std::tuple<NodeId, int, int, uint64_t, int, uint64_t, int>;

  ReadKey key_of(NodeId id, const Index& at, int count) const;
  void through_view(NodeId id, const Index& at, int count, const Piece& piece);
  Address row_address(NodeId id, const Value& row);
  Values load_stored(NodeId id, const Index& at, int count);
  Values compute(NodeId id, const Index& at, int count);
  Values compute_view(NodeId id, const Index& at, int count);
  Values compute_pointwise(const Node& op, const Index& at, int count);

  Case case_;
  std::vector<Expr> arguments_;
  std::vector<TensorMap> maps_;
  std::map<NodeId, Values> anchor_values_;
  std::map<NodeId, std::function<Values(const Index&, int)>> given_values_;
  std::map<ReadKey, Values>* shared_reads_ = nullptr;
};

}  // namespace kgen
