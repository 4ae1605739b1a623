// The short convolution along each sequence. A thread owns a vector of channels for a run of tokens.
//
// Runs are counted from their sequence's first token, and are no shorter than the state. So only the first run reads
// the state, and it also writes the new one, which may go to the same slot.
#include "compiler/schedules/scan/recurrence.h"

namespace kgen {
namespace {

using enum ConvOperand::Index;

constexpr int kThreads = 128;

class Convolution {
 public:
  Convolution(const Case& c, const Group& group)
      : group_(group),
        op_(c.kernel()[group.anchors[0]]),
        k_(c, "causal_conv", kThreads),
        sequences_(k_, op_),
        type_(register_type(op_.type)),
        kept_(static_cast<int>(k_.node(op_.operands[kState]).shape[1].number)),
        width_(c.vector(op_.shape[1], is_wide(type_) || kept_ > 3 ? 1 : 4)),
        run_(sequences_.is_packed() ? std::max(c.choose("conv.tokens", 16), kept_) : 1) {}

  void build() {
    // Sequence b's runs are numbered from first / run + b on, which leaves room for all of them and for one at least.
    const Dim runs =
        sequences_.is_packed() ? floor_divide(op_.shape[0], run_).value() + sequences_.batch() : op_.shape[0];
    const int span = kThreads * width_;
    sequences_.launch(
        runs, floor_divide(op_.shape[1] + (span - 1), span).value(), [&](const Value& item, const Value& part) {
          const Value wanted = part.to(k_.dim(op_.shape[1]).type()) * span + k_.thread() * width_;
          const Value live = wanted < k_.dim(op_.shape[1]);
          channel_ = select(live, wanted, 0);
          if (!sequences_.is_packed()) {
            take_run(sequences_.span_of(item), Value::u32(0), live);
            return;
          }
          const auto first_run = [&](const Value& sequence, const Value& first) { return first / run_ + sequence; };
          const Recurrence::Span own =
              sequences_.last_span([&](const Value& b, const Value& first) { return first_run(b, first) <= item; });
          take_run(own, item - first_run(own.sequence, own.first), live);
        });
  }

 private:
  Values input(const Value& token) { return k_.read(op_.operands[kX], {token, channel_}, width_, type_); }

  Values input_if(const Value& condition, const Value& token) {
    return k_.guarded(condition, Value::of(type_, 0), width_, [&] { return input(token); });
  }

  Index in_state(const Recurrence::Slot& slot, int row) {
    return {sequences_.row_of(op_.operands[kState], slot.id, kept_, row), channel_};
  }

  /// For each of the thread's channels. Constant taps and the state are fetched while the launch before still runs.
  std::vector<Values> await_with_taps(const Recurrence::Slot& from) {
    const NodeId id = op_.operands[kTaps];
    const int count = k_.facts().vector(kept_ + 1, is_wide(type_) ? 2 : 4);
    k_.when(from.valid, [&] {
      for (int i = 0; i < kept_; i++)
        k_.run("prefetch", {k_.address(op_.operands[kState], in_state(from, i), 1).value});
    });
    if (!k_.is_constant(id)) k_.await_previous();
    std::vector<Values> taps(width_);
    for (int i = 0; i < width_; i++)
      for (int first = 0; first <= kept_; first += count)
        for (const Value& tap : k_.read(id, {channel_ + i, Value::u32(first)}, count, type_))
          taps[i].push_back(is_wide(type_) ? tap : k_.op("pin", {tap}));
    k_.await_previous();
    return taps;
  }

  /// The inputs before the run: those of the state for the first run, and otherwise earlier tokens.
  std::vector<Values> earlier_inputs(const Recurrence::Slot& from, const Value& is_first, const Value& begin) {
    std::vector<Values> inputs;
    for (int i = 0; i < kept_; i++) {
      Values values = k_.guarded(from.valid, Value::of(type_, 0), width_,
                                 [&] { return k_.read(op_.operands[kState], in_state(from, i), width_, type_); });
      const Values tokens = input_if(!is_first, begin + i - kept_);
      for (int j = 0; j < width_; j++) values[j] = select(is_first, values[j], tokens[j]);
      inputs.push_back(values);
    }
    return inputs;
  }

  /// The last inputs of a whole sequence. One that is shorter than the state keeps the end of the old state.
  std::vector<Values> last_inputs(const Recurrence::Span& span, const std::vector<Values>& inputs) {
    if (!sequences_.is_packed()) return {inputs.begin() + 1, inputs.end()};
    std::vector<Values> last;
    for (int i = 0; i < kept_; i++) {
      const Value position = span.end - span.first + i;
      Values values = input_if(position >= kept_, span.end + i - kept_);
      for (int old = i; old < kept_; old++)
        for (int j = 0; j < width_; j++) values[j] = select(position == old, inputs[old][j], values[j]);
      last.push_back(values);
    }
    return last;
  }

  void take_run(const Recurrence::Span& span, const Value& run, const Value& live) {
    const Value is_first = run == 0;
    const Value begin = span.first + run * run_;
    const auto has_token = [&](int i) { return sequences_.is_packed() ? begin + i < span.end : Value(true); };
    Recurrence::Slot from = sequences_.slot_of("from", span.sequence);
    from.valid = from.valid & is_first;
    const Recurrence::Slot to = sequences_.slot_of("to", span.sequence);
    const std::vector<Values> taps = await_with_taps(from);
    k_.when(live & (is_first | has_token(0)), [&] {
      std::vector<Values> inputs = earlier_inputs(from, is_first, begin);
      for (int i = 0; i < run_; i++) inputs.push_back(input_if(has_token(i), begin + i));
      k_.when(to.valid & is_first, [&] {
        const std::vector<Values> last = last_inputs(span, inputs);
        for (int i = 0; i < kept_; i++) k_.write(op_.operands[kState], in_state(to, i), last[i]);
      });
      for (int i = 0; i < run_; i++) {
        Values sums(width_, Value::of(type_, 0));
        for (int j = 0; j < width_; j++)
          for (int tap = 0; tap <= kept_; tap++) sums[j] = fma(taps[j][tap], inputs[i + tap][j], sums[j]);
        k_.when(has_token(i), [&] { k_.finish(group_, {begin + i, channel_}, {sums}); });
      }
    });
  }

  const Group& group_;
  const Node& op_;
  Frame k_;
  Recurrence sequences_;
  Type type_;
  int kept_;  ///< Inputs that the state holds.
  int width_;
  int run_;
  Value channel_;
};

}  // namespace

Offer causal_conv(const Case& c, const Step& step) {
  return Offer::take([group = step[0], channels = c.kernel()[step[0].anchors[0]].shape[1]](const Case& calls) {
    if (channels == Dim(0)) return;
    for (const Case& variant : calls.by_alignment({channels})) Convolution(variant, group).build();
  });
}

}  // namespace kgen
