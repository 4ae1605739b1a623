// A warp's lanes each have a program counter. Those with the lowest run together, which reconverges them.
#include <algorithm>
#include <utility>

#include "sim/machine.h"
#include "support/hash.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

Size3 coordinates(uint64_t number, const Size3& size) {
  return {static_cast<uint32_t>(number % size[0]), static_cast<uint32_t>(number / size[0] % size[1]),
          static_cast<uint32_t>(number / size[0] / size[1])};
}

uint32_t special_value(Special which, const Warp& warp, int lane) {
  const Launch& launch = warp.block.launch;
  const int axis = static_cast<int>(which) % 3;
  if (which < Special::kBlockSize) return coordinates(warp.index * kWarpSize + lane, launch.block)[axis];
  if (which < Special::kBlock) return launch.block[axis];
  if (which < Special::kGridSize) return warp.block.position[axis];
  if (which < Special::kLane) return launch.grid[axis];
  switch (which) {
    case Special::kLane: return lane;
    case Special::kWarp: return warp.index;
    case Special::kLanesBelow: return (1U << lane) - 1;
    case Special::kLanesUpTo: return (2U << lane) - 1;
    default: return launch.dynamic_shared_bytes;
  }
}

}  // namespace

Warp::Warp(Block& owner, int number)
    : block(owner),
      index(number),
      registers_(owner.launch.function->register_bytes / 8 + 1),
      local_(size_t{owner.launch.function->local_bytes} * kWarpSize) {
  for (const auto& [r, value] : block.launch.function->constants)
    for (int lane = 0; lane < kWarpSize; lane++) set(r, lane, value);
}

void Warp::start() {
  const Size3& size = block.launch.block;
  const uint32_t threads = size[0] * size[1] * size[2] - index * kWarpSize;
  live = threads >= kWarpSize ? kAllLanes : (1U << threads) - 1;
  waited = block.launch.dependent && block.setting.checks ? 0 : kAllLanes;
  at_barrier = gathering_ = 0;
  polls_ = 0, steps_ = 0;
  next_.fill(0);
  copies.clear();
  products.clear(), copies_out.clear();
  cluster_arrivals = 0;
  for (const auto& [r, which] : block.launch.function->specials)
    for (int lane = 0; lane < kWarpSize; lane++) set(r, lane, special_value(which, *this, lane));
}

void Warp::fault(cu::Result result, int lane, const std::string& what) const {
  const Function& function = *block.launch.function;
  throw Failure(result,
                strf("kernel {}, block ({}), thread ({}), PTX line {}: {}", function.name, join(block.position),
                     join(coordinates(index * kWarpSize + lane, block.launch.block)), function.ops[pc].line, what));
}

void Warp::place(Mask lanes, uint32_t at) {
  for (int lane = 0; lane < kWarpSize; lane++) next_[lane] = (lanes >> lane & 1) != 0 ? at : next_[lane];
}

void Warp::retry_later(Mask lanes) {
  place(lanes, pc);
  resting_ |= lanes;
}

void Warp::exit(Mask lanes) {
  live &= ~lanes;
  if (live == 0 && !copies_out.empty())
    fault(cu::kLaunchFailed, 0, "the warp ends while a copy still reads shared memory; wait for it first");
  gathering_ = 0;
  block.note_exit(*this);
}

/// Also finds where the next lanes wait to rejoin these.
Mask Warp::select_lanes(uint32_t& rejoin) {
  const Mask present = live & ~at_barrier & ~resting_;
  pc = rejoin = UINT32_MAX;
  for_each_lane(present & ~gathering_, [&](int lane) { pc = std::min(pc, next_[lane]); });
  Mask active = 0;
  for_each_lane(present, [&](int lane) {
    if (next_[lane] == pc) active |= 1U << lane;
    if (next_[lane] > pc) rejoin = std::min(rejoin, next_[lane]);
  });
  gathering_ &= ~active;
  return active;
}

/// True if a polling loop has come round with every register as it was.
bool Warp::is_spinning() {
  constexpr uint32_t kPatience = 64;  // Hashing the registers is slow, and most loops with an atomic are not waiting.
  if (++polls_ < kPatience) return false;
  const uint64_t state = checksum({reinterpret_cast<const char*>(registers_.data()), registers_.size() * 8});
  if (polls_ > kPatience && state != last_state_) polls_ = 0;
  return std::exchange(last_state_, state) == state;
}

/// Runs the lanes until they part, stop or meet others. False if that changed nothing.
bool Warp::run_lanes(Mask active, uint32_t rejoin, int& budget) {
  const Op* const ops = block.launch.function->ops.data();
  const uint32_t first = pc;
  for (; budget > 0 && pc != rejoin; budget--) {
    const Op& op = ops[pc];
    const Mask mask = !op.guarded ? active : active & (op.guard_negated ? ~predicate(op.guard) : predicate(op.guard));
    if (mask == 0 || op.flow == Op::kPlain) {
      if (mask != 0) op.run(*this, mask);
      pc++;
    } else if (op.flow == Op::kBranch) {
      const bool yields = op.target <= pc && std::exchange(polled_, false);
      if (mask == live && !yields) {
        pc = op.target;
        continue;
      }
      place(active, pc + 1);
      place(mask, op.target);
      budget--;
      if (yields) resting_ |= mask;
      return !yields || mask != active || !is_spinning();
    } else if (op.flow == Op::kCollective) {
      Mask members = 0;
      if (active != live) for_each_lane(mask, [&](int lane) { members |= lanes<Mask>(op.members)[lane]; });
      if ((members & live & ~active) != 0) {
        gathering_ |= active;
        place(active, pc);
        return pc != first;
      }
      op.run(*this, mask);
      pc++;
    } else {
      place(active, pc + 1);
      op.run(*this, mask);
      budget--;
      return pc != first || (active & ~resting_) != 0;
    }
  }
  place(active, pc);
  return true;
}

bool Warp::run(int budget) {
  const int granted = budget;
  bool changed = false;
  resting_ = 0;
  uint32_t rejoin = 0;
  for (Mask active = 0; budget > 0 && (active = select_lanes(rejoin)) != 0;)
    changed |= run_lanes(active, rejoin, budget);
  if (changed && (steps_ += granted - budget) > block.setting.step_limit) {
    pc = next_[std::countr_zero(live) % kWarpSize] % block.launch.function->ops.size();
    fault(cu::kTimeout, 0,
          strf("the warp is still running after {} instructions; if the kernel does end, raise the simulator's option "
               "steps",
               steps_));
  }
  return changed;
}

std::string Warp::describe_wait() const {
  const int lane = std::countr_zero(live);
  const bool parked = (at_barrier >> lane & 1) != 0;
  const char* what = parked                          ? "at a barrier"
                     : (gathering_ >> lane & 1) != 0 ? "for the rest of its warp"
                                                     : "for a value that never comes";
  return strf("thread {} waits {} at PTX line {}", index * kWarpSize + lane, what,
              block.launch.function->ops[next_[lane] - (parked ? 1 : 0)].line);
}

}  // namespace kgen::sim
